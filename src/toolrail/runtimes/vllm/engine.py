"""Starting a vLLM of our own."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import sys
import threading
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NoReturn

from toolrail.runtimes.interface import Runtime, TextTools
from toolrail.runtimes.vllm import PLUGIN
from toolrail.runtimes.vllm.tokenizer import tokenizer_of
from toolrail.vocabulary import Vocabulary

log = logging.getLogger("toolrail")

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
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")  # We have threads by now.


def read_text_tools(model: str, chat_template: Path | None, flags: Sequence[str]) -> TextTools:
    tokenizer = tokenizer_of(read_flags(model, flags), chat_template)
    return TextTools(tokenizer, Vocabulary.from_tokenizer(tokenizer))


def load(model: str, text: TextTools, flags: Sequence[str]) -> Runtime:
    arguments = read_flags(model, flags)
    from vllm.v1.engine.async_llm import AsyncLLM

    from toolrail.runtimes.vllm.runtime import VllmRuntime

    try:
        engine = EngineThread(AsyncLLM.from_engine_args(arguments))
    except (RuntimeError, OSError) as error:
        raise ValueError(f"vLLM failed to start: {error}") from error
    runtime = VllmRuntime(engine, text.vocabulary, engine.close)
    try:
        asyncio.run(runtime.check_masks())
    except BaseException:
        engine.close()
        raise
    return runtime


class EngineThread:
    """An `AsyncLLM` belongs to the first event loop that uses it, so it gets one of its own."""

    def __init__(self, engine: Any) -> None:
        self.vllm_config = engine.vllm_config
        self._engine = engine
        self._loop = asyncio.new_event_loop()
        self._closed = asyncio.Event()
        self._died = False
        if threading.current_thread() is threading.main_thread():
            self._usual_handler = signal.signal(signal.SIGTERM, self._on_sigterm)
        self._thread = threading.Thread(target=self._run, name="toolrail-vllm", daemon=True)
        self._thread.start()

    async def generate(self, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        caller = asyncio.get_running_loop()
        inbox: asyncio.Queue[Any] = asyncio.Queue()

        async def relay() -> None:
            async with aclosing(self._engine.generate(*args, **kwargs)) as outputs:
                async for output in outputs:
                    caller.call_soon_threadsafe(inbox.put_nowait, output)

        relaying = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(relay(), self._loop))
        relaying.add_done_callback(lambda _: inbox.put_nowait(None))
        try:
            while (output := await inbox.get()) is not None:
                yield output
            relaying.result()
        finally:
            relaying.cancel()  # vLLM aborts a request whose reader is cancelled.

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closed.set)
            self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._until_closed())

    async def _until_closed(self) -> None:
        watch = asyncio.create_task(self._watch())
        await self._closed.wait()
        watch.cancel()
        self._engine.shutdown()

    async def _watch(self) -> None:
        """A server whose engine has died must exit, so that its supervisor restarts it."""
        while not self._engine.errored:
            await asyncio.sleep(1)
        log.error("vLLM's engine core has died, so the server is stopping.")
        self._died = True
        os.kill(os.getpid(), signal.SIGTERM)

    def _on_sigterm(self, number: int, _: object) -> None:
        """uvicorn passes the signal on once it has stopped. systemd calls that a clean exit."""
        if self._died:
            sys.exit(1)
        signal.signal(number, self._usual_handler or signal.SIG_DFL)
        signal.raise_signal(number)
