"""Starting a vLLM of our own."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Sequence
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

from toolrail.runtimes.interface import Runtime, TextTools
from toolrail.runtimes.remote.thread import EngineThread
from toolrail.runtimes.vllm import PLUGIN
from toolrail.runtimes.vllm.tokenizer import tokenizer_of
from toolrail.vocabulary import Vocabulary

# Engine flags that only vLLM's own front end acts on, and the values that ask for nothing.
FRONT_END_FLAGS: dict[str, tuple[Any, ...]] = {
    "served_model_name": (None,),
    "enable_lora": (None, False),
}


def read_flags(model: str, flags: Sequence[str]) -> Any:
    """vLLM's `AsyncEngineArgs`, by its own parser."""
    _prepare_environment()
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    def refuse(message: str) -> NoReturn:
        raise ValueError(f"{message}. The vllm runtime takes vLLM's engine flags")

    parser = FlexibleArgumentParser(prog="toolrail serve MODEL --")
    try:
        AsyncEngineArgs.add_cli_args(parser)
    except RuntimeError as error:  # Its defaults depend on the device, and it may find none.
        raise ValueError(f"vLLM can't run on this machine: {error}") from error
    parser.error = refuse
    parser.set_defaults(model=model)
    arguments = AsyncEngineArgs.from_cli_args(parser.parse_args(list(flags)))
    if arguments.skip_tokenizer_init:
        raise ValueError("vLLM applies no masks under --skip-tokenizer-init")
    if idle := idle_flags(arguments):
        raise ValueError(f"leave out {' and '.join(idle)}, which only vLLM's own server acts on")
    return arguments


def idle_flags(arguments: Any) -> list[str]:
    given = (name for name, idle in FRONT_END_FLAGS.items() if getattr(arguments, name) not in idle)
    flags = ["--" + name.replace("_", "-") for name in given]
    caps_tokens = "max_new_tokens" in arguments.override_generation_config
    return flags + ["max_new_tokens in --override-generation-config"] * caps_tokens


def _prepare_environment() -> None:
    """The engine core inherits this. vLLM reads it once, so it comes before any import of vLLM."""
    if "VLLM_PLUGINS" in os.environ:
        wanted = os.environ["VLLM_PLUGINS"].split(",")
    else:  # Unset, it means all of them.
        found = entry_points()
        groups = [group for group in found.groups if group.startswith("vllm.")]
        wanted = [name for group in groups for name in found.select(group=group).names]
    os.environ["VLLM_PLUGINS"] = ",".join(dict.fromkeys(filter(None, [*wanted, PLUGIN])))
    os.environ.pop("VLLM_USE_RUST_FRONTEND", None)  # We are the front end.
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")  # We have threads by now.


def read_text_tools(model: str, chat_template: Path | None, flags: Sequence[str]) -> TextTools:
    tokenizer = tokenizer_of(read_flags(model, flags), chat_template)
    return TextTools(tokenizer, Vocabulary.from_tokenizer(tokenizer))


def load(model: str, text: TextTools, flags: Sequence[str]) -> Runtime:
    arguments = read_flags(model, flags)
    from vllm.usage.usage_lib import UsageContext
    from vllm.v1.engine.async_llm import AsyncLLM

    from toolrail.runtimes.vllm.runtime import VllmRuntime

    try:  # The context decides the batch sizes.
        engine = AsyncLLM.from_engine_args(arguments, usage_context=UsageContext.OPENAI_API_SERVER)
    except (RuntimeError, OSError) as error:
        raise ValueError(f"vLLM failed to start: {error}") from error
    thread = EngineThread(lambda: engine.errored, engine.shutdown)
    generate = partial(thread.relay, engine.generate)
    client = SimpleNamespace(vllm_config=engine.vllm_config, generate=generate)
    runtime = VllmRuntime(client, text.vocabulary, thread.close)
    try:
        asyncio.run(runtime.check_masks())
    except BaseException:
        thread.close()
        raise
    return runtime
