# Customers who have ordered, from Shopify to a Brevo list. See docs/cli.md.
#
#   syncward plan examples/sync.yaml
#   syncward apply examples/sync.yaml
name: Buyers
rule:
  source:
    connection: Shop # A name or id from `syncward connections`
    stream: customers
  destination:
    connection: Brevo
    object: contacts
    list_id: 2 # Your list's id in Brevo
  filter: orders_count > 0
  mapping:
    email: email
    FIRSTNAME: first_name | trim
    LASTNAME: last_name | trim
  limits:
    max_writes: 50000
schedule:
  every_seconds: 900
policy:
  pause_after_failures: 5
