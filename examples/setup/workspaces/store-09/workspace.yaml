name: Store 09
vars:
  shop: store-09
  shopify_token: ${STORE_09_SHOPIFY_TOKEN}
  brevo_key: ${STORE_09_BREVO_KEY}
