"""An engine's client belongs to the first event loop that uses it, so it gets one of its own."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import sys
import threading
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

log = logging.getLogger("toolrail")


class EngineThread:
    def __init__(self, has_died: Callable[[], bool], shut_down: Callable[[], None]) -> None:
        self._has_died = has_died
        self._shut_down = shut_down
        self._loop = asyncio.new_event_loop()
        self._closed = asyncio.Event()
        self._died = False
        if threading.current_thread() is threading.main_thread():
            self._usual_handler = signal.signal(signal.SIGTERM, self._on_sigterm)
        self._thread = threading.Thread(target=self._run, name="toolrail-engine", daemon=True)
        self._thread.start()

    async def relay(
        self, generate: Callable[..., AsyncGenerator[Any, None]], /, *args: Any, **kwargs: Any
    ) -> AsyncGenerator[Any, None]:
        """What `generate` yields on the engine's loop."""
        caller = asyncio.get_running_loop()
        inbox: asyncio.Queue[Any] = asyncio.Queue()

        async def pass_on() -> None:
            async with aclosing(generate(*args, **kwargs)) as outputs:
                async for output in outputs:
                    caller.call_soon_threadsafe(inbox.put_nowait, output)

        relaying = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(pass_on(), self._loop))
        relaying.add_done_callback(lambda _: inbox.put_nowait(None))
        try:
            while (output := await inbox.get()) is not None:
                yield output
            relaying.result()
        finally:
            relaying.cancel()  # An engine aborts a request whose reader is cancelled.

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
        self._shut_down()

    async def _watch(self) -> None:
        """A server whose engine has died must exit, so that its supervisor restarts it."""
        while not self._has_died():
            await asyncio.sleep(1)
        log.error("The engine has died, so the server is stopping.")
        self._died = True
        os.kill(os.getpid(), signal.SIGTERM)

    def _on_sigterm(self, number: int, _: object) -> None:
        """uvicorn passes the signal on once it has stopped. systemd calls that a clean exit."""
        if self._died:
            sys.exit(1)
        signal.signal(number, self._usual_handler or signal.SIG_DFL)
        signal.raise_signal(number)
