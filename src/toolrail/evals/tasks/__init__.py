"""Whole tasks of several turns, played against simulated tools."""
