"""Runtimes: tokens in, tokens out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from toolrail.runtimes.interface import Runtime

if TYPE_CHECKING:
    from toolrail.vocabulary import Vocabulary

RUNTIMES = ("transformers",)


def load_runtime(
    name: str,
    model: str,
    *,
    tokenizer: Any,
    vocabulary: Vocabulary,
    engine_args: Sequence[str] = (),
) -> Runtime:
    """Load `model`, a hub id or a folder. A bad name, flag or model raises ValueError."""
    if name not in RUNTIMES:
        raise ValueError(f"unknown runtime {name!r}; choose from {', '.join(RUNTIMES)}")
    from toolrail.runtimes import transformers

    return transformers.load(model, tokenizer, vocabulary, engine_args)
