"""Finding the tokens behind a tokenizer object, a file, a folder or a hub id."""

from __future__ import annotations

import codecs
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from toolrail.vocabulary.huggingface import read_tokenizer_json
from toolrail.vocabulary.locations import Finder, in_folder, is_hub_id, on_hub
from toolrail.vocabulary.ranks import read_encoding, read_tekken, read_tiktoken
from toolrail.vocabulary.sentencepiece import read_sentencepiece
from toolrail.vocabulary.table import TokenTable, is_markup

_FILE_NAMES = ("tokenizer.json", "tekken.json", "tiktoken.model", "tokenizer.model")
_RARER_FILES = ("*.tiktoken", "tekken*.json", "tokenizer.model.v*", "sp*iece*.model")
_RANK_LINE = re.compile(rb"\s*[A-Za-z0-9+/]+=* [0-9]+\r?\n")


def read_source(source: object) -> TokenTable:
    table = _read_any(source)
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name_or_path", "")
    table.model_name = str(name)
    return table


def _read_any(source: object) -> TokenTable:
    if isinstance(source, os.PathLike):
        return _read_path(Path(source).expanduser())
    if not isinstance(source, str):
        return _read_object(source)
    if not source:
        raise ValueError("the tokenizer's name is empty")
    if is_hub_id(source) and not Path(source).exists():
        return _read_model(f"at {source!r}, neither on disk nor from the hub", on_hub(source))
    return _read_path(Path(source).expanduser())


def _read_object(tokenizer: Any) -> TokenTable:
    table = _read_backend(tokenizer)
    table.add_end_tokens(getattr(tokenizer, "eos_token_id", None))
    table.set_template(getattr(tokenizer, "chat_template", None))
    # A model's other end tokens are named only beside it.
    name = str(getattr(tokenizer, "name_or_path", ""))
    if name and Path(name).is_dir():
        _add_model_end_tokens(table, in_folder(Path(name)))
    elif is_hub_id(name):
        with suppress(OSError, ValueError):  # The name is a mere label if the hub doesn't know it.
            _add_model_end_tokens(table, on_hub(name, prefer_cache=True))
    return table


def _read_backend(tokenizer: Any) -> TokenTable:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if hasattr(backend, "to_str"):
        return read_tokenizer_json(json.loads(backend.to_str()))
    if path := getattr(tokenizer, "_tokenizer_path", None):  # transformers over mistral-common
        return _read_file(Path(path))
    # Slow tokenizers of transformers wrap one of the other two libraries.
    for attribute in ("sp_model", "model", "tokenizer", ""):
        backend = getattr(tokenizer, attribute, tokenizer)
        if hasattr(backend, "serialized_model_proto"):
            table = read_sentencepiece(backend.serialized_model_proto())
        elif hasattr(backend, "token_byte_values"):
            table = read_encoding(backend)
        else:
            continue
        for token, added in getattr(tokenizer, "added_tokens_decoder", {}).items():
            _add_token(table, token, added.content, special=added.special)
        return table
    raise TypeError(
        "expected a tokenizer of transformers, tokenizers, tiktoken or sentencepiece, a path or a "
        f"hub id, not {type(tokenizer).__name__}"
    )


def _read_path(path: Path) -> TokenTable:
    if path.is_file():
        return _configured(_read_file(path), in_folder(path.parent))
    if not path.is_dir():
        raise FileNotFoundError(f"no tokenizer file or folder at {path}")
    rarer = (found.name for pattern in _RARER_FILES for found in sorted(path.glob(pattern)))
    return _read_model(f"in {path}", in_folder(path), *rarer)


def _read_model(where: str, find: Finder, *more_file_names: str) -> TokenTable:
    for file_name in (*_FILE_NAMES, *more_file_names):
        if path := find(file_name):
            return _configured(_read_file(path), find)
    raise ValueError(f"found no tokenizer {where}; looked for {', '.join(_FILE_NAMES)}")


def _read_file(path: Path) -> TokenTable:
    """The content tells the format: `tokenizer.model` may be SentencePiece's or tiktoken's."""
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    with _reading(path):
        if content.startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer; run `git lfs pull`")
        if _RANK_LINE.match(content):
            return read_tiktoken(content)
        if content.lstrip().startswith(b"{"):
            description = json.loads(content)
            if "model" in description:
                return read_tokenizer_json(description)
            if "vocab" in description and "config" in description:
                return read_tekken(description)
        elif content.startswith(b"\n"):  # The tag of a model's first piece.
            return read_sentencepiece(content)
        raise ValueError("it isn't a tokenizer.json, Tekken, tiktoken or SentencePiece file")


def _configured(table: TokenTable, find: Finder) -> TokenTable:
    """Apply the configuration files that lie beside a tokenizer."""
    if path := find("tokenizer_config.json"):
        with _reading(path):
            config = json.loads(path.read_bytes())
            for token, added in (config.get("added_tokens_decoder") or {}).items():
                _add_token(table, int(token), added["content"], special=added.get("special"))
            table.add_end_tokens(config.get("eos_token"))
            table.set_template(config.get("chat_template"))
    if path := find("chat_template.jinja"):
        with _reading(path):
            table.set_template(path.read_text("utf-8-sig"))
    _add_model_end_tokens(table, find)
    return table


def _add_token(table: TokenTable, token: int, spelling: str, *, special: bool) -> None:
    is_fallback_byte = spelling.startswith("<0x") and len(table.tokens.get(token, b"")) == 1
    if (special or is_markup(spelling)) and not is_fallback_byte:
        table.add_control(token, spelling)
    else:
        table.tokens.setdefault(token, spelling.encode())


def _add_model_end_tokens(table: TokenTable, find: Finder) -> None:
    if path := find("generation_config.json") or find("config.json"):
        with _reading(path):
            table.add_end_tokens(json.loads(path.read_bytes()).get("eos_token_id"))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Whatever is wrong inside a file, say which file."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"can't read {path}: {error}") from error
    except (AttributeError, LookupError, RecursionError, TypeError) as error:
        raise ValueError(f"can't read {path}: it is malformed ({error!r})") from error
