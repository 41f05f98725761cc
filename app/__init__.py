"""Syncward: data syncs that prove they lost nothing, doubled nothing and mailed nobody unasked."""

__version__ = "0.2.0"
