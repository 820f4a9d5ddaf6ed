"""The entry point that SGLang loads. Every SGLang runs this, so it must stay light."""

from __future__ import annotations

from typing import Any

from toolrail.runtimes.sglang import PLUGIN


def register() -> None:
    from sglang.srt.constrained.base_grammar_backend import register_grammar_backend
    from sglang.srt.server_args import add_grammar_backend_choices

    add_grammar_backend_choices([PLUGIN])
    register_grammar_backend(PLUGIN, _create_backend)


def _create_backend(*given: Any) -> Any:
    from toolrail.generation.sources import rebuild_matcher
    from toolrail.runtimes.sglang.backend import create_backend

    return create_backend(rebuild_matcher, *given)
