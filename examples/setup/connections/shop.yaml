# Every workspace gets the files of connections/, channels/ and syncs/, filled in with its own `vars`.
name: Shop
kind: shopify
config:
  shop: ${shop}
secret:
  access_token: ${shopify_token}
