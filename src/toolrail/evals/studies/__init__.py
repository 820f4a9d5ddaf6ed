"""Paired comparisons of ways to decode, over the same items, prompts and seeds."""
