"""Several gateways on one port, each a process.

A conversation's next turn may reach any of them, so what they remember is kept by their parent.
"""

from __future__ import annotations

import logging
import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import wait
from multiprocessing.managers import BaseManager
from tempfile import TemporaryDirectory
from typing import Any

from toolrail.gateway.memory import CallMemory
from toolrail.generation.interface import Generator
from toolrail.server import launch
from toolrail.server.service import Settings
from toolrail.server.store import Shelves

log = logging.getLogger("toolrail")

Load = Callable[[CallMemory], Generator]

_shelves, _memory = Shelves(), CallMemory()


class _Sharing(BaseManager):
    shelves: Callable[[], Shelves]
    memory: Callable[[], CallMemory]


_Sharing.register("shelves", lambda: _shelves)
_Sharing.register("memory", lambda: _memory)


def serve_workers(count: int, load: Load, listener: socket.socket, settings: Settings) -> bool:
    """Serve until SIGINT or SIGTERM. If a worker dies, stop the others and return False.

    Each worker calls `load`, which must survive pickling.
    """
    listener.listen()
    server = _Sharing().get_server()
    threading.Thread(target=server.serve_forever, name="toolrail-sharing", daemon=True).start()
    # A fresh interpreter, as the metrics' library reads its variable only when it is imported.
    context = multiprocessing.get_context("spawn")
    # Each gets a part of the queue, so that the limit and every key's share of it still hold.
    part = replace(settings, max_queue=settings.max_queue // count)
    arguments = (load, listener, part, server.address)
    workers = [context.Process(target=_work, args=arguments) for _ in range(count)]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(prefix="toolrail-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        try:
            for worker in workers:
                worker.start()
            listener.close()  # Or it would queue connections while the workers finish.
            wait([worker.sentinel for worker in workers])
            log.error("A worker has stopped, so the server stops")
            return False
        except KeyboardInterrupt:
            return True
        finally:
            started = [worker for worker in workers if worker.pid]
            for worker in started:
                worker.terminate()
            for worker in started:
                worker.join()


def _work(load: Load, listener: socket.socket, settings: Settings, address: Any) -> None:
    launch.start_logging()
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    with suppress(KeyboardInterrupt):  # A terminal sends it to every process.
        sharing = _Sharing(address)
        sharing.connect()
        settings = replace(settings, shelves=sharing.shelves())
        launch.serve(load(sharing.memory()), listener, settings)


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
