"""A real `vllm serve`, with or without our plugins."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx

from tests.runtimes.engines import VLLM
from toolrail.server.launch import claim_port

KEYS = ("secret", "other")


@contextmanager
def vllm_serve(folder, log, *flags, plugin="toolrail", **environment):
    """Starts it, and yields a function that waits for it and gives a client with the first key."""
    with claim_port("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
    command = [
        *(sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", folder, *VLLM, *flags),
        *("--host", "127.0.0.1", "--port", str(port), "--api-key", *KEYS),
        *("--served-model-name", "tiny"),
    ]
    environment["VLLM_PLUGINS"] = f"{plugin},cpu_repairs"  # Only the CPU build has the second.
    headers = {"authorization": f"Bearer {KEYS[0]}"}
    with (
        log.open("w") as out,
        subprocess.Popen(command, env=os.environ | environment, stdout=out, stderr=out) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120) as client,
    ):
        try:
            yield lambda: wait_for(client, server, log)
        finally:
            server.terminate()


def wait_for(client, server, log):
    while not _is_up(client):
        assert server.poll() is None, log.read_text()[-4000:]
        time.sleep(1)
    return client


def _is_up(client):
    try:
        return client.get("/health").is_success
    except httpx.TransportError:
        return False
