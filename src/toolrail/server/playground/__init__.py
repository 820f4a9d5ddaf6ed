"""The page at `/`, which shows a model's own turn beside the one that Toolrail delivers."""
