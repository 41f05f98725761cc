name: Store 06
vars:
  shop: store-06
  shopify_token: ${STORE_06_SHOPIFY_TOKEN}
  brevo_key: ${STORE_06_BREVO_KEY}
