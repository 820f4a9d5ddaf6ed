"""The tokenizer that vLLM's flags name, read alike by the front end and the engine core."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import Any

from cachetools import LRUCache, cached

from toolrail.constraint.tokens import index_of
from toolrail.runtimes.interface import TextTools
from toolrail.runtimes.remote.tokenizer import tokenizer_at
from toolrail.vocabulary import Vocabulary


def tokenizer_of(config: Any, chat_template: Path | None = None) -> Any:
    """`config` is vLLM's `ModelConfig` or its `EngineArgs`."""
    source = config.tokenizer or config.model
    revision = config.tokenizer_revision or config.revision
    return tokenizer_at(source, revision, chat_template, getattr(config, "hf_token", None))


@cached(LRUCache(1), key=lambda config: config.tokenizer, lock=threading.Lock())
def engine_text_tools(model_config: Any) -> TextTools:
    """Masks and drafts share these, and so their compiled constraints."""
    vocabulary = Vocabulary.from_tokenizer(tokenizer := tokenizer_of(model_config))
    index_of(vocabulary)  # Builds the token trie ahead.
    return TextTools(tokenizer, vocabulary)
