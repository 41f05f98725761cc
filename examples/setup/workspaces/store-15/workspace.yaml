name: Store 15
vars:
  shop: store-15
  shopify_token: ${STORE_15_SHOPIFY_TOKEN}
  brevo_key: ${STORE_15_BREVO_KEY}
