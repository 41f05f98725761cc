name: Store 14
vars:
  shop: store-14
  shopify_token: ${STORE_14_SHOPIFY_TOKEN}
  brevo_key: ${STORE_14_BREVO_KEY}
