"""Starting an SGLang of our own."""

from __future__ import annotations

import argparse
import asyncio
import os
import secrets
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from toolrail.runtimes.interface import Runtime, TextTools
from toolrail.runtimes.remote.thread import EngineThread
from toolrail.runtimes.remote.tokenizer import tokenizer_at
from toolrail.runtimes.sglang import PLUGIN
from toolrail.runtimes.sglang.runtime import SglangRuntime
from toolrail.runtimes.sglang.tag import KEY_VARIABLE
from toolrail.vocabulary import Vocabulary

# Only SGLang's own server acts on these, or under the last no grammar would.
IDLE_FLAGS = (
    *("api_key", "served_model_name", "chat_template", "tool_call_parser", "reasoning_parser"),
    *("enable_lora", "lora_paths", "preferred_sampling_params", "skip_tokenizer_init"),
)


def read_flags(model: str, flags: Sequence[str]) -> argparse.Namespace:
    """By SGLang's own parser."""
    if allowed := os.environ.get("SGLANG_PLUGINS"):
        os.environ["SGLANG_PLUGINS"] = f"{allowed},{PLUGIN}"
    from sglang.srt.plugins import load_plugins
    from sglang.srt.server_args import ServerArgs

    def refuse(message: str) -> NoReturn:
        raise ValueError(f"{message}. The sglang runtime takes SGLang's engine flags")

    load_plugins()
    parser = argparse.ArgumentParser(prog="toolrail serve MODEL --")
    ServerArgs.add_cli_args(parser)
    parser.error = refuse  # type: ignore[method-assign]
    ours = ["--model-path", model, "--grammar-backend", PLUGIN, "--incremental-streaming-output"]
    arguments = parser.parse_args([*ours, *flags])
    idle = [name for name in IDLE_FLAGS if getattr(arguments, name)]
    idle += ["grammar_backend"] * (arguments.grammar_backend != PLUGIN)
    if idle:
        named = " and ".join("--" + name.replace("_", "-") for name in idle)
        raise ValueError(f"leave out {named}, which can't go with the sglang runtime")
    return arguments


def read_text_tools(model: str, chat_template: Path | None, flags: Sequence[str]) -> TextTools:
    arguments = read_flags(model, flags)
    tokenizer = tokenizer_at(arguments.tokenizer_path or model, arguments.revision, chat_template)
    return TextTools(tokenizer, Vocabulary.from_tokenizer(tokenizer))


def load(model: str, text: TextTools, flags: Sequence[str]) -> Runtime:
    arguments = read_flags(model, flags)
    from sglang.srt.entrypoints.engine import Engine
    from sglang.srt.server_args import ServerArgs

    os.environ.setdefault(KEY_VARIABLE, secrets.token_hex())
    try:
        engine = Engine(server_args=ServerArgs.from_cli_args(arguments))
    except (RuntimeError, OSError) as error:
        raise ValueError(f"SGLang failed to start: {error}") from error

    async def generate(**request: Any) -> AsyncGenerator[Any, None]:
        async with aclosing(await engine.async_generate(stream=True, **request)) as outputs:
            async for output in outputs:
                yield output

    thread = EngineThread(lambda: False, engine.shutdown)  # If it dies, SGLang kills us itself.
    manager = engine.tokenizer_manager
    limits = manager.max_req_input_len, manager.model_config.vocab_size
    runtime = SglangRuntime(partial(thread.relay, generate), text.vocabulary, *limits, thread.close)
    try:
        if fault := asyncio.run(runtime.fault_in_masks()):
            raise ValueError(
                f"SGLang doesn't apply Toolrail's masks: {fault}. "
                f"Every node needs Toolrail installed and the same {KEY_VARIABLE}"
            )
    except BaseException:
        thread.close()
        raise
    return runtime
