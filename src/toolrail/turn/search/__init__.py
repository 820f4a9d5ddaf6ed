"""Tool search: deferred tools stay out of the prompt until they are found."""
