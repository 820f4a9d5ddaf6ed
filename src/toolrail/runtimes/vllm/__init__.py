"""vLLM as a runtime. Its engine core is another process, where a plugin makes our masks.

front end:    engine.py starts vLLM; runtime.py turns jobs into its requests
between:      envelope.py
engine core:  hook.py catches our requests; grammar.py masks them
"""

PLUGIN = "toolrail"
"""The name of our entry points, and the word in VLLM_PLUGINS by which a vLLM asks for them."""

SUPPORTED_VERSIONS = "0.32 to 0.35"
