"""The one place where masks reach into vLLM, which has no registry for them.

It relies on `StructuredOutputManager.grammar_init(request)`, which leaves a future in
`request.structured_output_request.grammar`. If a release changes that, the runtime's check of the
masks fails, and the server doesn't start.
"""

from __future__ import annotations

import functools
import threading
from typing import Any
from weakref import WeakKeyDictionary

from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from toolrail.constraint.tokens import index_of
from toolrail.runtimes.vllm.envelope import Rebuild, open_envelope, take_envelope
from toolrail.runtimes.vllm.grammar import Grammar, log
from toolrail.runtimes.vllm.tokenizer import tokenizer_of
from toolrail.vocabulary import Vocabulary

_vocabularies: WeakKeyDictionary[Any, Vocabulary] = WeakKeyDictionary()
_lock = threading.Lock()


def install(rebuild: Rebuild) -> None:
    """Give our grammar to the requests that carry an envelope, and leave the others alone."""
    original = StructuredOutputManager.grammar_init
    if original.__dict__.get("is_toolrail"):
        return

    @functools.wraps(original)
    def grammar_init(manager: Any, request: Any, *args: Any, **kwargs: Any) -> None:
        original(manager, request, *args, **kwargs)  # It also prepares vLLM's side of masking.
        if envelope := take_envelope(request.sampling_params.extra_args):
            future = manager.executor.submit(_compile, manager, envelope, rebuild)
            request.structured_output_request.grammar = future

    grammar_init.__dict__["is_toolrail"] = True
    StructuredOutputGrammar.register(Grammar)
    StructuredOutputManager.grammar_init = grammar_init


def _compile(manager: Any, envelope: bytes, rebuild: Rebuild) -> Grammar:
    try:
        vocabulary = _vocabulary(manager)
        return Grammar(open_envelope(envelope, vocabulary, rebuild), vocabulary)
    except Exception:  # vLLM fails the request, but doesn't say why.
        log.exception("A request's constraint could not be compiled")
        raise


def _vocabulary(manager: Any) -> Vocabulary:
    with _lock:
        if manager not in _vocabularies:
            tokenizer = tokenizer_of(manager.vllm_config.model_config)
            _vocabularies[manager] = Vocabulary.from_tokenizer(tokenizer)
            index_of(_vocabularies[manager])  # Builds the token trie ahead.
        return _vocabularies[manager]
