name: Store 16
vars:
  shop: store-16
  shopify_token: ${STORE_16_SHOPIFY_TOKEN}
  brevo_key: ${STORE_16_BREVO_KEY}
