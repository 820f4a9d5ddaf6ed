"""Runtimes: tokens in, tokens out. interface.py says what one does, and registry.py lists them."""
