"""What a log shows about its tool calls, with no model and no network."""
