"""HTTP routes, authentication, limits and metrics."""
