"""Measuring tool calls: their validity, their accuracy, and what the constraint does to both."""
