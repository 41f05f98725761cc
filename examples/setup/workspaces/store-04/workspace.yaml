name: Store 04
vars:
  shop: store-04
  shopify_token: ${STORE_04_SHOPIFY_TOKEN}
  brevo_key: ${STORE_04_BREVO_KEY}
