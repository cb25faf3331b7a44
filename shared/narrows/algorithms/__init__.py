"""Pure decisions, shared by the live system and its simulators. No I/O, clock or randomness."""
