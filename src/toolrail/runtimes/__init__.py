"""Runtimes: tokens in, tokens out."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolrail.runtimes.gguf import is_gguf
from toolrail.runtimes.interface import Runtime
from toolrail.vocabulary import Vocabulary

if TYPE_CHECKING:
    from toolrail.chat.controls import Encoder

RUNTIMES = ("transformers", "llama-cpp", "vllm", "diffusion")


def choose_runtime(name: str | None, model: str) -> str:
    """The runtime that was asked for, or else the usual one for the model."""
    if name is None:
        return "llama-cpp" if is_gguf(model) else "transformers"
    if (usual := name.lower().replace("_", "-").replace(".", "-")) not in RUNTIMES:
        raise ValueError(f"unknown runtime {name!r}; choose from {', '.join(RUNTIMES)}")
    return usual


def load_text_tools(
    name: str, model: str, chat_template: Path | None = None, engine_args: Sequence[str] = ()
) -> tuple[Any, Vocabulary, Encoder | None]:
    """The model's tokenizer and vocabulary, and an encoder if the tokenizer can't encode."""
    if name == "llama-cpp":
        from toolrail.runtimes.llama_cpp.tokenizer import read_gguf

        return read_gguf(model, chat_template)
    if name == "diffusion":
        from toolrail.runtimes.diffusion.options import read_options
        from toolrail.runtimes.diffusion.tokenizer import read_tokenizer

        read_options(engine_args)  # A bad flag shouldn't wait for a download.
        return *read_tokenizer(model, chat_template), None
    if name == "vllm":
        from toolrail.runtimes.vllm.engine import read_flags
        from toolrail.runtimes.vllm.tokenizer import tokenizer_of

        tokenizer = tokenizer_of(read_flags(model, engine_args), chat_template)
    else:
        from toolrail.chat.tokenizer import load_tokenizer

        tokenizer = load_tokenizer(model, chat_template)
    return tokenizer, Vocabulary.from_tokenizer(tokenizer), None


def load_runtime(
    name: str,
    model: str,
    *,
    tokenizer: Any,
    vocabulary: Vocabulary,
    engine_args: Sequence[str] = (),
) -> Runtime:
    """Load `model`, a hub id, a folder or a file. A bad name, flag or model raises ValueError."""
    match choose_runtime(name, model):
        case "llama-cpp":
            from toolrail.runtimes import llama_cpp

            return llama_cpp.load(model, vocabulary, engine_args)
        case "vllm":
            from toolrail.runtimes.vllm import engine

            return engine.load(model, vocabulary, engine_args)
        case "diffusion":
            from toolrail.runtimes.diffusion import runtime

            return runtime.load(model, tokenizer, vocabulary, engine_args)
    from toolrail.runtimes import transformers

    return transformers.load(model, tokenizer, vocabulary, engine_args)
