name: Store 17
vars:
  shop: store-17
  shopify_token: ${STORE_17_SHOPIFY_TOKEN}
  brevo_key: ${STORE_17_BREVO_KEY}
