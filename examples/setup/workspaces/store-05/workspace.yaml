name: Store 05
vars:
  shop: store-05
  shopify_token: ${STORE_05_SHOPIFY_TOKEN}
  brevo_key: ${STORE_05_BREVO_KEY}
