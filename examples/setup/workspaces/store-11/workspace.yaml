name: Store 11
vars:
  shop: store-11
  shopify_token: ${STORE_11_SHOPIFY_TOKEN}
  brevo_key: ${STORE_11_BREVO_KEY}
