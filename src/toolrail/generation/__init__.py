"""A conversation in, a valid turn out."""
