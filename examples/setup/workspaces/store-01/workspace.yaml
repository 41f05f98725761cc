name: Store 01
vars:
  shop: store-01
  shopify_token: ${STORE_01_SHOPIFY_TOKEN}
  brevo_key: ${STORE_01_BREVO_KEY}
