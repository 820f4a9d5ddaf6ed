"""The ways to decode a turn. The planner chooses one, and it supplies the reader and the notes."""
