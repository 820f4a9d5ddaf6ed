"""The tokenizer that an engine's flags name."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from toolrail.chat.tokenizer import load_tokenizer

TOKENIZER_FILES = ["*.json", "*.jinja", "*.model", "*.txt"]


def tokenizer_at(
    source: str, revision: str | None, chat_template: Path | None, token: str | bool | None = None
) -> Any:
    if (revision or token) and not Path(source).is_dir():
        source = _download(source, revision, token)
    return load_tokenizer(source, chat_template)


def _download(repository: str, revision: str | None, token: str | bool | None) -> str:
    from huggingface_hub import snapshot_download

    try:
        return snapshot_download(
            repository, revision=revision, token=token, allow_patterns=TOKENIZER_FILES
        )
    except Exception as error:  # The hub client has many errors of its own.
        # Offline, an engine's cache has the tokenizer, but not all that the patterns match.
        if partial := getattr(error, "snapshot_path", None):
            return str(partial)
        raise ValueError(f"its tokenizer can't be downloaded: {error}") from error
