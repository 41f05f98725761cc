name: Store 20
vars:
  shop: store-20
  shopify_token: ${STORE_20_SHOPIFY_TOKEN}
  brevo_key: ${STORE_20_BREVO_KEY}
