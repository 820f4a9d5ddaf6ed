"""Listening on a port until told to stop."""

from __future__ import annotations

import gc
import logging
import os
import socket
import sys

import uvicorn

from toolrail.generation.interface import Generator
from toolrail.server.app import create_app
from toolrail.server.connections import HeaderTimeoutProtocol
from toolrail.server.service import Settings

log = logging.getLogger("toolrail")

GRACE_SECONDS = 30
GC_THRESHOLDS = (5000, 10, 100)
"""A full collection stops every request, and a compile would set off one after another."""
SWITCH_SECONDS = 0.0002
"""How long a busy thread keeps the event loop waiting, which it does after every system call."""


def claim_port(host: str, port: int) -> socket.socket:
    """Bind without listening, to learn of a busy port before a model takes minutes to load."""
    family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    listener = socket.socket(family, kind, protocol)
    try:
        if os.name == "posix":  # Elsewhere this would let us take a port that is in use.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError:
        listener.close()
        raise
    return listener


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    log.setLevel(logging.INFO)


def serve(generator: Generator, listener: socket.socket, settings: Settings) -> None:
    """Serve until SIGINT or SIGTERM, then give running requests `GRACE_SECONDS` to finish."""
    host, port = listener.getsockname()[:2]
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Or the system keeps what a stalled client never read.
        milliseconds = int(2000 * settings.client_timeout)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.set_threshold(*GC_THRESHOLDS)
    gc.freeze()  # A full collection would otherwise stop every request to walk through torch.
    config = uvicorn.Config(
        create_app(generator, settings),
        http=HeaderTimeoutProtocol,
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=GRACE_SECONDS,
        # Longer than clients keep an idle connection, so none is closed just as it is reused.
        timeout_keep_alive=120,
    )
    listener.listen(config.backlog)
    address = f"[{host}]" if ":" in host else host
    log.info("Serving %s at http://%s:%d/v1", generator.model, address, port)
    uvicorn.Server(config).run([listener])
