"""vLLM as a runtime. Its engine core is another process, where a plugin makes our masks.

front end:    engine.py starts vLLM; runtime.py turns jobs into its requests
between:      extra_args.py
engine core:  hook.py catches our requests; grammar.py masks them
drafts:       speculator.py from vLLM 0.35, and proposer.py before it; drafts.py serves both
"""

PLUGIN = "toolrail"
"""The name of our entry points and speculative method, and our word in VLLM_PLUGINS."""

PROPOSER = "toolrail.runtimes.vllm.proposer.Proposer"

SUPPORTED_VERSIONS = "0.32 to 0.35"
