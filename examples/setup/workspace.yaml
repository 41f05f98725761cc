# An agency's 20 stores. These hold for every workspace that does not set its own. See docs/setup.md.
quotas:
  syncs: 10
vars:
  list: Newsletter
  every_seconds: 900
