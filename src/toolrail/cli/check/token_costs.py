"""How many tokens a tool's definition adds to a prompt."""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec

from toolrail import exact_json
from toolrail.chat.declarations import function_json
from toolrail.errors import FileError
from toolrail.schema.tools import Tool

BYTES_A_TOKEN = 4


def token_counter(model: str | None) -> Callable[[Tool], int]:
    """Counts the JSON that most templates print. Without a model's tokenizer, it estimates."""
    if model is None:
        return lambda tool: round(len(_printed(tool)) / BYTES_A_TOKEN)
    if find_spec("transformers") is None:
        raise FileError("--tokenizer needs transformers; run: pip install 'toolrail[serve]'")
    from toolrail.chat.tokenizer import load_tokenizer

    try:
        tokenizer = load_tokenizer(model).backend_tokenizer
    except ValueError as fault:
        raise FileError(f"--tokenizer {model}: {fault}") from None
    return lambda tool: len(tokenizer.encode(_printed(tool).decode(), add_special_tokens=False))


def _printed(tool: Tool) -> bytes:
    shown = {"type": "function", "function": function_json(tool)}
    return exact_json.dumps(shown, ensure_ascii=False).encode(errors="replace")
