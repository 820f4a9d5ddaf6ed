"""Merging experts by SLERP, one tensor at a time."""
