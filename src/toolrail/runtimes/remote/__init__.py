"""What the runtimes share whose engine, and so whose masks, run in another process.

front end:  thread.py gives the engine's client a loop; runtime.py turns jobs into its requests
between:    envelope.py; tokenizer.py, which both sides must read alike
engine:     matcher.py masks them; drafts.py guesses their next tokens
"""
