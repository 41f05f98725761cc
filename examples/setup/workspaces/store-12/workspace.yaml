name: Store 12
vars:
  shop: store-12
  shopify_token: ${STORE_12_SHOPIFY_TOKEN}
  brevo_key: ${STORE_12_BREVO_KEY}
