"""One neutral conversation and turn, and the prompt that a model reads them as."""
