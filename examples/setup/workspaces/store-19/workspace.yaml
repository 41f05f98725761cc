name: Store 19
vars:
  shop: store-19
  shopify_token: ${STORE_19_SHOPIFY_TOKEN}
  brevo_key: ${STORE_19_BREVO_KEY}
