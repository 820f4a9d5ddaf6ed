"""The turn loop: attempts come from a generator, and are reviewed before a client sees a call."""
