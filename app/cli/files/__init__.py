"""Syncs, connections and channels that are kept as YAML files."""
