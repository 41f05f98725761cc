name: Subscribers
rule:
  source:
    connection: Shop
    stream: customers
  destination:
    connection: Brevo
    list: ${list}
  mapping:
    email: email
    FIRSTNAME: first_name | trim
schedule:
  every_seconds: ${every_seconds}
