name: Store 07
vars:
  shop: store-07
  shopify_token: ${STORE_07_SHOPIFY_TOKEN}
  brevo_key: ${STORE_07_BREVO_KEY}
