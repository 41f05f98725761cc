"""Syncs and faults with a story of their own: shared accounts, approvals and checkouts."""
