name: Store 13
vars:
  shop: store-13
  shopify_token: ${STORE_13_SHOPIFY_TOKEN}
  brevo_key: ${STORE_13_BREVO_KEY}
