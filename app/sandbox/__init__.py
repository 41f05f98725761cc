"""Simulated Shopify, Brevo, Klaviyo and HTTP receivers, for the demo, the tests and the benchmarks."""
