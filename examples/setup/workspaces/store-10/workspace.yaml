name: Store 10
vars:
  shop: store-10
  shopify_token: ${STORE_10_SHOPIFY_TOKEN}
  brevo_key: ${STORE_10_BREVO_KEY}
