"""The crash lab: real processes under seeded faults, judged from outside. See docs/promises.md."""
