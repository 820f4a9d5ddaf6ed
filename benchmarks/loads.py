"""Short requests beside each load that could starve them, and the growth of a gateway's reply.

    python -m benchmarks.loads [--seconds 8] [--only WORD]

The server has a process of its own, capped at 4 GB, with real prompts, masks, scheduler and
sockets. Its model is a script whose every pass takes 2 ms. Exits with 1 if a target is missed.
"""

import argparse
import asyncio
import itertools
import json
import multiprocessing
import resource
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import httpx
import numpy as np
import psutil
import uvicorn
from starlette.requests import Request
from starlette.responses import StreamingResponse

from tests.server.chatting import LAMP, ROUTE, body, read_stream, reassemble, tool
from tests.server.harness import call_text, default_model, wait_until
from toolrail.gateway import Endpoint, Gateway
from toolrail.generation.local import LocalGenerator
from toolrail.generation.plan import Planner
from toolrail.runtimes.scheduler import Limits, Scheduler
from toolrail.server import launch
from toolrail.server.service import Settings

MEMORY_CAP = 4 * 10**9
PASS_SECONDS = 0.002
CONTEXT_LENGTH = 131_072
MAX_SLOWDOWN, MAX_GROWTH = 3, 12
MAX_KEPT_MB = 150  # What was compiled stays in bounded caches, and so do prefixes.
SHORT = body("Turn the lamp on.", tools=[LAMP], temperature=0, stream=True)
PROCESSES = multiprocessing.get_context("fork")


class Cache:
    def __init__(self, tokens=()):
        self.tokens = list(tokens)

    @property
    def nbytes(self):
        return 100_000 * len(self.tokens)  # About a small model's.

    def resumable(self, length):
        return length

    def mark(self, length):
        pass

    def crop(self, length):
        del self.tokens[length:]

    def copy(self, length):
        return Cache(self.tokens[:length])


class Model:
    """Calls the lamp if it has tools, and otherwise says "a" for ever."""

    batches, new_cache = True, Cache

    def __init__(self):
        vocabulary, prompter = default_model()
        encode = prompter.encoder.encode
        self.call = [*encode(call_text("lamp", {"on": True})), vocabulary.end_tokens[0]]
        self.system, self.turn = encode("<|im_start|>system"), encode("<|im_start|>assistant\n")
        self.letter, self.rows = encode("a")[0], 50 * np.eye(len(vocabulary), dtype=np.float32)

    def forward(self, feeds):
        time.sleep(PASS_SECONDS)
        for feed in feeds:
            feed.cache.tokens += feed.tokens
        return [self.rows[[self.after(cache.tokens)] if n else []] for cache, _, n in feeds]

    def after(self, tokens):
        if tokens[: len(self.system)] != self.system:
            return self.letter
        said = tokens[:-200:-1].index(self.turn[0]) + 1 - len(self.turn)
        return self.call[min(said, len(self.call) - 1)]


def serve(listener, upstream_url=None):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    if upstream_url:
        generator = Gateway(Endpoint(upstream_url, timeout=2, retries=0), "scripted")
    else:
        vocabulary, prompter = default_model()
        limits = Limits(CONTEXT_LENGTH, len(vocabulary), len(vocabulary), 16, 256, 512, 2**31)
        planner = Planner(prompter, vocabulary, CONTEXT_LENGTH)
        generator = LocalGenerator("scripted", planner, Scheduler(Model(), limits, None))
    launch.serve(generator, listener, Settings())


def event(delta, finish_reason=None):
    choice = {"delta": delta, "finish_reason": finish_reason}
    return f"data: {json.dumps({'choices': [choice]})}\n\n"


async def upstream_events(asked):
    """`asked` is "drip", a kind of reply and its number of chunks, or anything for a short call."""
    kind, _, count = asked.partition(" ")
    opening = {"tool_calls": [{"index": 0, "id": "a", "function": {"name": "note"}}]}

    def arguments(text):
        return event({"tool_calls": [{"index": 0, "function": {"arguments": text}}]})

    while kind == "drip":
        yield event({})
        await asyncio.sleep(0.01)
    if kind in ("content", "reasoning", "arguments"):
        is_call = kind == "arguments"
        yield (event(opening) + arguments('{"text": "')) * is_call
        for _ in range(int(count) // 100):
            yield 100 * (arguments("word " * 40) if is_call else event({kind: "word " * 40}))
        yield arguments('"}') * is_call
    else:
        for _ in range(20):
            await asyncio.sleep(PASS_SECONDS)
            yield ""
        function = {"name": "lamp", "arguments": '{"on": true}'}
        yield event({"tool_calls": [{"index": 0, "id": "a", "function": function}]})
    yield event({}, "stop")


def serve_upstream(listener):
    async def app(scope, receive, send):
        asked = (await Request(scope, receive).json())["messages"][-1]["content"]
        response = StreamingResponse(upstream_events(asked), media_type="text/event-stream")
        await response(scope, receive, send)

    uvicorn.Server(uvicorn.Config(app, log_level="critical", lifespan="off")).run([listener])


@contextmanager
def process(target, *args):
    child = PROCESSES.Process(target=target, args=args, daemon=True)
    child.start()
    try:
        yield psutil.Process(child.pid)
    finally:
        child.kill()
        child.join()


@contextmanager
def listening(target, *args):
    with launch.claim_port("127.0.0.1", 0) as listener:
        listener.listen(1024)
        with process(target, listener, *args) as child:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", child


def repeat(url, make, clients=1):
    """Each client sends a request, reads all of the answer, and starts again."""

    def client(number):
        with httpx.Client(timeout=None) as http:
            for turn in itertools.count():
                sent = make(number * 10**6 + turn)
                content = sent if isinstance(sent, bytes) else json.dumps(sent)
                with http.stream("POST", url + ROUTE, content=content) as response:
                    for _ in response.iter_raw():
                        pass

    list(ThreadPoolExecutor(clients).map(client, range(clients)))


def repeat_same(url, request, clients=1):
    data = json.dumps(request).encode()
    repeat(url, lambda _: data, clients)


def hold(url, data, clients, missing=0):
    """Each client sends this, and then neither sends nor reads."""
    with ExitStack() as held:
        for _ in range(clients):
            address = ("127.0.0.1", httpx.URL(url).port)
            connection = held.enter_context(socket.create_connection(address))
            head = f"POST {ROUTE} HTTP/1.1\r\nhost: localhost\r\n"
            with suppress(OSError):
                connection.sendall(f"{head}content-length: {len(data) + missing}\r\n\r\n".encode())
                connection.sendall(data)
        time.sleep(3600)


def long_prompt(url):
    repeat_same(url, body("The weather is fine. " * 50_000, n=16, max_tokens=1))


def longest_prompt(url):
    repeat_same(url, body("The weather is fine. " * 750_000, n=16, max_tokens=1))


def stalled_streams(url):
    hold(url, json.dumps(body(n=128, stream=True)).encode(), clients=2)


def many_choices(url):
    repeat_same(url, body(n=128, stream=True))


def slow_schemas(url):
    def make(seed):
        patterns = (f"^[ab]*a[ab]{{13}}{seed}x{i}$" for i in range(50))
        return body(tools=[tool(f"t{i}", {"s": {"pattern": p}}) for i, p in enumerate(patterns)])

    repeat(url, lambda seed: make(seed) | {"n": 8}, clients=8)


def long_stops(url):
    repeat_same(url, body(stop=["a" * 200_000 + str(i) for i in range(64)], stream=True))


def tiny_values(url):
    data = b'{"messages": [' + b"[]," * 5_200_000 + b"[]]}"
    repeat(url, lambda _: data)


def unfinished_uploads(url):
    hold(url, b" " * 15_000_000, clients=64, missing=1)


def long_reply(url):
    repeat_same(url, body("content 20000", stream=True))


def empty_deltas(url):
    repeat_same(url, body("drip", stream=True), clients=8)


LOCAL_LOADS = {
    "A 1 MB prompt with `n: 16`": long_prompt,
    "A 16 MB prompt with `n: 16`": longest_prompt,
    "Two streams with `n: 128`, unread": stalled_streams,
    "One stream with `n: 128`, read": many_choices,
    "8 clients with slow schemas and `n: 8`": slow_schemas,
    "64 stop strings of 200 KB": long_stops,
    "15.6 MB of `[]`": tiny_values,
    "64 uploads of 15 MB that never finish": unfinished_uploads,
}
GATEWAY_LOADS = {
    "Gateway: slow schemas": slow_schemas,
    "Gateway: replies of 4 MB": long_reply,
    "Gateway: 8 drips of empty deltas": empty_deltas,
}


def latencies(ask, seconds, pause=0.0):
    """In milliseconds. A failure counts as infinite."""
    with httpx.Client(timeout=10) as http:
        found, end = [], time.monotonic() + seconds
        while (start := time.monotonic()) < end:
            try:
                found.append(1000 * (time.monotonic() - start) if ask(http) else np.inf)
            except httpx.HTTPError:
                found.append(np.inf)
            time.sleep(pause)
    return found


def probe(url, server, seconds):
    """The short requests' latencies, the slowest health check, and the most memory."""
    memory = []

    def short(http):
        return '"finish_reason":"tool_calls"' in http.post(url + ROUTE, json=SHORT).text

    def health(http):
        memory.append(megabytes(server))
        return http.get(url + "/health").is_success

    with ThreadPoolExecutor() as threads:
        checks = threads.submit(latencies, health, seconds, 0.05)
        return latencies(short, seconds), max(checks.result()), max(memory)


def megabytes(server):
    return server.memory_info().rss / 1e6


def p99(values):
    return np.quantile(values, 0.99, method="higher")


def measure(url, server, loads, seconds):
    """Prints a row for each load, and yields whether it met the targets."""
    httpx.post(url + ROUTE, json=SHORT, timeout=120).raise_for_status()
    idle = before = None
    for name, load in {"Idle": lambda url: None, **loads}.items():
        with process(load, url):
            times, health, peak = probe(url, server, seconds)
        wait_until(lambda: "turns_in_progress 0.0" in httpx.get(url + "/metrics").text)
        time.sleep(2)
        idle, after = idle or p99(times), megabytes(server)
        before = before or after
        print(
            f"| {name} | {len(times)} | {np.median(times):.0f} | {p99(times):.0f} "
            f"| {p99(times) / idle:.1f} | {health:.0f} | {peak:.0f} | {after:.0f} |",
            flush=True,
        )
        is_quick = p99(times) <= MAX_SLOWDOWN * idle and np.isfinite(health)
        yield is_quick and after <= before + MAX_KEPT_MB


def growth(url):
    """Prints the time for a reply and for one of ten times the size."""
    note = tool("note", {"text": {"type": "string"}})

    def seconds(kind, chunks):
        start = time.monotonic()
        request = body(f"{kind} {chunks}", tools=[note], stream=True)
        response = httpx.post(url + ROUTE, json=request, timeout=600)
        taken = time.monotonic() - start
        assert str(reassemble(read_stream(response.text))).count("word") == 40 * chunks
        return taken

    print("\n| Reply | 0.2 MB, s | 2 MB, s | Ratio |\n|---|---|---|---|")
    for kind in ("content", "reasoning", "arguments"):
        small, large = (min(seconds(kind, chunks) for _ in range(3)) for chunks in (1000, 10_000))
        print(f"| {kind} | {small:.2f} | {large:.2f} | {large / small:.1f} |", flush=True)
        yield large <= MAX_GROWTH * small


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="for each load")
    parser.add_argument("--only", default="", help="a word in the names of the loads to run")
    args = parser.parse_args()
    local, gateway = (
        {name: load for name, load in loads.items() if args.only in name}
        for loads in (LOCAL_LOADS, GATEWAY_LOADS)
    )
    run, met = partial(measure, seconds=args.seconds), []
    print(
        "| Load | Requests | Median | p99 | Times idle | Slowest `/health` | Peak MB | MB after |"
    )
    print("|---|---|---|---|---|---|---|---|")
    if local:
        with listening(serve) as (url, server):
            met += run(url, server, local)
    if gateway:
        with (
            listening(serve_upstream) as (upstream, _),
            listening(serve, upstream) as (url, server),
        ):
            met += [*run(url, server, gateway), *growth(url)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
