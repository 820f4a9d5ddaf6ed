"""From traffic to its errors, a benchmark, training sets and preference pairs."""
