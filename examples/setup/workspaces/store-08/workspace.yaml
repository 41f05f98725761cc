name: Store 08
vars:
  shop: store-08
  shopify_token: ${STORE_08_SHOPIFY_TOKEN}
  brevo_key: ${STORE_08_BREVO_KEY}
