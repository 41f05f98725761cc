"""Asks a real development store and a real Brevo account what their documents leave open."""
