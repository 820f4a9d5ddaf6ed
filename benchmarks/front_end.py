"""The server's own speed: tokens streamed for each second of its CPU, with a model that is free.

The peer is the front end of an earlier commit, on the present native module. The servers take
turns, and the clients read raw bytes, to leave the CPU to them.
"""

import asyncio
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from drafts import MODEL, answered, is_valid, unseen
from workloads import when2call

from toolrail import _native

EARLIER = "3a69f32"
CASES = (("prose", 64), ("prose", 256), ("calls", 64))
"""What is said, and in how many streams."""
REQUESTS, PROSE_TOKENS, BACKLOG = 32, 256, 1024
HERE = Path(__file__).parent


def check_out_earlier(folder):
    """Returns the folder to import it from."""
    archive = subprocess.check_output(["git", "archive", EARLIER, "src"], cwd=HERE.parent)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    shutil.copy(_native.__file__, folder / "src/toolrail")
    return folder / "src"


@contextmanager
def listening(source, outputs, workers=1):
    # Without -S, an editable install would win over the path.
    command = [sys.executable, "-S", HERE / "scripted_server.py", MODEL, outputs]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(source), *sys.path])}
    with socket.create_server(("127.0.0.1", 0), backlog=BACKLOG) as listener:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        command += [str(descriptor), str(workers)]
        server = psutil.Popen(command, env=environment, pass_fds=[descriptor])
    try:
        yield port, server
    finally:
        server.terminate()
        server.wait()


async def stream(port, requests, until):
    """How many tokens one client got."""
    tokens = 0
    for body, count in itertools.cycle(requests):
        # A connection for each request, since a kept one would stay with one worker.
        reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
        head = "POST /v1/chat/completions HTTP/1.1\r\nhost: 127.0.0.1\r\n"
        writer.write(f"{head}content-type: application/json\r\n".encode())
        writer.write(b"content-length: %d\r\n\r\n%s" % (len(body), body))
        if not (status := await reader.readline()).startswith(b"HTTP/1.1 200"):
            raise RuntimeError(status + await reader.read(2000))
        reply = await reader.readuntil(b"\r\n0\r\n\r\n")
        writer.close()
        if b"[DONE]" not in reply or b'"error":' in reply:
            raise RuntimeError(reply[-2000:])
        tokens += count
        if time.perf_counter() >= until:
            break
    return tokens


def cpu_seconds(server):
    return sum(sum(each.cpu_times()[:2]) for each in [server, *server.children()])


def load(server, requests, streams, seconds):
    """Tokens, seconds of the server's CPU, and seconds that passed."""
    port, process = server

    async def clients():
        orders = (requests[i % REQUESTS :] + requests[: i % REQUESTS] for i in range(streams))
        return await asyncio.gather(*(stream(port, order, start + seconds) for order in orders))

    cpu, start = cpu_seconds(process), time.perf_counter()
    tokens = sum(asyncio.run(clients()))
    return {
        "tokens": tokens,
        "cpu": cpu_seconds(process) - cpu,
        "wall": time.perf_counter() - start,
    }


def wait_until_idle(servers):
    """Every worker must have started, or its start would be timed."""
    before = None
    while before != (before := [round(cpu_seconds(server), 1) for server in servers]):
        time.sleep(1)


def workloads(text, data):
    """The outputs, and for prose and for calls the requests that ask for them."""
    turns = [(item, answered(text, item)) for item in unseen(data)[: 2 * REQUESTS]]
    turns = [(item, turn) for item, turn in turns if is_valid(turn)][:REQUESTS]
    words = text.encode(" ".join(said for *_, said in when2call(data) if said.isascii()))
    outputs, requests = [], {"prose": [], "calls": []}
    for number, (item, turn) in enumerate(turns):
        prose = [*words[number * PROSE_TOKENS :][: PROSE_TOKENS - 1], turn.output[-1]]
        for kind, output in (("prose", prose), ("calls", turn.output)):
            body = item.request() | {"model": MODEL, "stream": True, "seed": len(outputs)}
            requests[kind].append((json.dumps(body).encode(), len(output)))
            outputs.append(output)
    return outputs, requests


def measure(text, data, seconds, workers, rounds=2):
    """The sums of `load`, by kind of output, number of streams and server."""
    outputs, requests = workloads(text, data)
    totals = defaultdict(Counter)
    with TemporaryDirectory() as name, ExitStack() as stack:
        folder, now = Path(name), HERE.parent / "src"
        (script := folder / "outputs.json").write_text(json.dumps(outputs))
        sources = {"earlier": (check_out_earlier(folder), 1), "now": (now, 1)}
        sources |= {"workers": (now, workers)} if workers > 1 else {}
        servers = {
            name: stack.enter_context(listening(source, script, count))
            for name, (source, count) in sources.items()
        }
        wait_until_idle([process for _, process in servers.values()])
        for server, each in itertools.product(servers.values(), requests.values()):
            load(server, each, REQUESTS, 0)
        for _, (kind, streams), name in itertools.product(range(rounds), CASES, servers):
            totals[kind, streams, name].update(
                load(servers[name], requests[kind], streams, seconds)
            )
    return totals
