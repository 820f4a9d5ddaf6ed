"""Judging a turn's calls by the rules, and helping the model to recover from a broken one."""
