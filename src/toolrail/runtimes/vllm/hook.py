"""The one place where masks reach into vLLM, which has no registry for them.

It relies on `StructuredOutputManager.grammar_init(request)`, which leaves a future in
`request.structured_output_request.grammar`. If a release changes that, the runtime's check of the
masks fails, and the server doesn't start.
"""

from __future__ import annotations

import functools
from typing import Any

from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from toolrail.runtimes.remote.envelope import Rebuild, open_envelope
from toolrail.runtimes.vllm.extra_args import envelope_in
from toolrail.runtimes.vllm.grammar import Grammar, log
from toolrail.runtimes.vllm.tokenizer import engine_text_tools


def install(rebuild: Rebuild) -> None:
    """Give our grammar to the requests that carry an envelope, and leave the others alone."""
    original = StructuredOutputManager.grammar_init
    if original.__dict__.get("is_toolrail"):
        return

    @functools.wraps(original)
    def grammar_init(manager: Any, request: Any, *args: Any, **kwargs: Any) -> None:
        original(manager, request, *args, **kwargs)  # It also prepares vLLM's side of masking.
        if envelope := envelope_in(request.sampling_params):
            future = manager.executor.submit(_compile, manager, envelope, rebuild)
            request.structured_output_request.grammar = future

    grammar_init.__dict__["is_toolrail"] = True
    StructuredOutputGrammar.register(Grammar)
    StructuredOutputManager.grammar_init = grammar_init


def _compile(manager: Any, envelope: bytes, rebuild: Rebuild) -> Grammar:
    try:
        vocabulary = engine_text_tools(manager.vllm_config.model_config).vocabulary
        return Grammar(open_envelope(envelope, vocabulary, rebuild), vocabulary)
    except Exception:  # vLLM fails the request, but doesn't say why.
        log.exception("A request's constraint could not be compiled")
        raise
