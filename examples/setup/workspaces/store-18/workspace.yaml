name: Store 18
vars:
  shop: store-18
  shopify_token: ${STORE_18_SHOPIFY_TOKEN}
  brevo_key: ${STORE_18_BREVO_KEY}
