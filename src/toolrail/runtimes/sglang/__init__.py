"""SGLang as a runtime. Its scheduler is another process, where a grammar backend makes our masks.

front end:  engine.py starts SGLang; runtime.py turns jobs into its requests
between:    tag.py
scheduler:  backend.py compiles grammars; grammar.py masks a request
"""

PLUGIN = "toolrail"
"""The name of our entry point and of our grammar backend."""
