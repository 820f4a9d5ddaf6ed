"""The tokenizer that vLLM's flags name, read alike by the front end and the engine core."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from toolrail.chat.tokenizer import load_tokenizer

TOKENIZER_FILES = ["*.json", "*.jinja", "*.model", "*.txt"]


def tokenizer_of(config: Any, chat_template: Path | None = None) -> Any:
    """`config` is vLLM's `ModelConfig` or its `EngineArgs`."""
    source = config.tokenizer or config.model
    revision = config.tokenizer_revision or config.revision
    if revision and not Path(source).is_dir():
        from huggingface_hub import snapshot_download

        try:
            source = snapshot_download(source, revision=revision, allow_patterns=TOKENIZER_FILES)
        except Exception as error:  # The hub client has many errors of its own.
            raise ValueError(f"revision {revision} can't be had: {error}") from error
    return load_tokenizer(source, chat_template)
