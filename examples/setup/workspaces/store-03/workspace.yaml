name: Store 03
vars:
  shop: store-03
  shopify_token: ${STORE_03_SHOPIFY_TOKEN}
  brevo_key: ${STORE_03_BREVO_KEY}
