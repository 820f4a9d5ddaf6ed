"""The one Chat Completions transport. The gateway and the verifier each read replies their way."""
