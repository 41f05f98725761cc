# Only this workspace has it.
name: Buyers
rule:
  source:
    connection: Shop
    stream: customers
  destination:
    connection: Brevo
    list: Buyers
  filter: orders_count > 0
