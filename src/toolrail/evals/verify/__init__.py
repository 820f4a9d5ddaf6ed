"""Whether an endpoint delivers valid tool calls."""
