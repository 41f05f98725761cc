"""What a rule says, and what it makes of a record. Nothing here does I/O."""
