"""Every runtime, by name. A new one is a module and a line in `RUNTIMES`.

The module is imported only when it is chosen. It has the first of these functions, and the second
if a Hugging Face tokenizer won't do. Both raise ValueError for a bad model or flag.

    def load(model: str, text: TextTools, flags: Sequence[str]) -> Runtime
    def read_text_tools(model: str, chat_template: Path | None, flags: Sequence[str]) -> TextTools
"""

from __future__ import annotations

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from toolrail.runtimes.gguf import is_gguf
from toolrail.runtimes.interface import Runtime, TextTools
from toolrail.vocabulary import Vocabulary


@dataclass(frozen=True, slots=True)
class RuntimeSpec:
    module: str
    extra: str = "serve"
    needs: str = "torch"
    """A module whose absence shows that the extra is not installed."""
    fills_canvas: bool = False
    """Its runtime `FillsCanvas`, which matters before the weights are loaded."""


RUNTIMES = {
    "transformers": RuntimeSpec("toolrail.runtimes.transformers"),
    "llama-cpp": RuntimeSpec("toolrail.runtimes.llama_cpp", extra="llama-cpp", needs="llama_cpp"),
    "mlx": RuntimeSpec("toolrail.runtimes.mlx", extra="mlx", needs="mlx_lm"),
    "vllm": RuntimeSpec("toolrail.runtimes.vllm.engine", extra="vllm", needs="vllm"),
    "sglang": RuntimeSpec("toolrail.runtimes.sglang.engine", extra="sglang", needs="sglang"),
    "diffusion": RuntimeSpec("toolrail.runtimes.diffusion.runtime", fills_canvas=True),
}
USUAL_RUNTIME = "llama-cpp for GGUF, mlx on Apple silicon, else transformers"


def choose_runtime(name: str | None, model: str) -> str:
    """The runtime that was asked for, or else the usual one for the model and the machine."""
    if name is None:
        return "llama-cpp" if is_gguf(model) else "mlx" if _suits_mlx(model) else "transformers"
    if (usual := name.lower().replace("_", "-").replace(".", "-")) not in RUNTIMES:
        raise ValueError(f"unknown runtime {name!r}; choose from {', '.join(RUNTIMES)}")
    return usual


def _suits_mlx(model: str) -> bool:
    mlx = RUNTIMES["mlx"]
    if (platform.system(), platform.machine()) != ("Darwin", "arm64") or not find_spec(mlx.needs):
        return False
    return bool(import_module(mlx.module).can_load(model))


def load_text_tools(
    name: str, model: str, chat_template: Path | None = None, flags: Sequence[str] = ()
) -> TextTools:
    from toolrail.chat.tokenizer import load_tokenizer

    if read := getattr(import_module(RUNTIMES[name].module), "read_text_tools", None):
        return TextTools(*read(model, chat_template, flags))
    tokenizer = load_tokenizer(model, chat_template)
    return TextTools(tokenizer, Vocabulary.from_tokenizer(tokenizer))


def load_runtime(name: str, model: str, text: TextTools, flags: Sequence[str] = ()) -> Runtime:
    """Load `model`, a hub id, a folder or a file. A bad name, flag or model raises ValueError."""
    module = import_module(RUNTIMES[choose_runtime(name, model)].module)
    runtime: Runtime = module.load(model, text, flags)
    return runtime
