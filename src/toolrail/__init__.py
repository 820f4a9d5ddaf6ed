"""Tool calls that are valid by construction."""
