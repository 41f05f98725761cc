name: Store 02
vars:
  shop: store-02
  shopify_token: ${STORE_02_SHOPIFY_TOKEN}
  brevo_key: ${STORE_02_BREVO_KEY}
  every_seconds: 300
