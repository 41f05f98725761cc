name: Brevo
kind: brevo
secret:
  api_key: ${brevo_key}
