"""Ten turns of an agent, through `toolrail serve` and `llama-server` on one GGUF file.

A session offers the tools of five held-back requests. The user makes each request in turn, calls
get a short result, and the model answers. Each server is sent back its own replies. Times are the
client's, so they include the first prompt and every later one.
"""

import json
import random
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from tempfile import TemporaryFile

import httpx
from drafts import unseen
from rich.progress import track

TURNS, REQUESTS, MAX_TOKENS, CONTEXT_LENGTH = 10, 5, 192, 8192
WARM_UP = {"messages": [{"role": "user", "content": "Hello."}], "max_tokens": 4}


def commands(gguf, llama_server, threads):
    """Each server's command, as a function of its port."""
    theirs = [llama_server, "--model", gguf, "--jinja", "--ctx-size", CONTEXT_LENGTH]
    theirs += ["--threads", threads]
    ours = [sys.executable, "-m", "toolrail.cli", "serve", gguf]
    flags = ["--", "--threads", threads, "--context-length", CONTEXT_LENGTH]
    # Its own drafts, and the attention settings that Toolrail chooses on a CPU.
    tuned = ["--spec-default", "--flash-attn", "off", "--ubatch-size", 128]
    return {
        "toolrail": lambda port: [*ours, "--port", port, *flags],
        "llama-server": lambda port: [*theirs, "--port", port],
        "llama-server, tuned": lambda port: [*theirs, "--port", port, *tuned],
    }


@contextmanager
def running(command):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with (
        TemporaryFile("w+") as log,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None) as client,
    ):
        server = subprocess.Popen(list(map(str, command(port))), stdout=log, stderr=log)
        try:
            while not is_healthy(client):
                if server.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(f"{server.args[0]} stopped:\n{log.read()[-2000:]}")
                time.sleep(0.5)
            client.post("/v1/chat/completions", json=WARM_UP | {"model": "any"}).raise_for_status()
            yield client
        finally:
            server.terminate()
            server.wait()


def is_healthy(client):
    with suppress(httpx.TransportError):
        return client.get("/health").is_success
    return False


def is_whole(call):
    """`llama-server` delivers a call that the token limit cut, and refuses to be sent it back."""
    try:
        json.loads(call["function"]["arguments"])
    except ValueError:
        return False
    return True


def session(client, requests):
    """Yields each turn's figures, as the first turn, a later one that calls, or an answer."""
    tools = {tool["function"]["name"]: tool for body in requests for tool in body["tools"]}
    fields = {"model": "any", "tools": list(tools.values()), "parallel_tool_calls": True}
    fields |= {"temperature": 0, "max_tokens": MAX_TOKENS}
    messages, asked = [], 0
    for turn in range(TURNS):
        if not messages or messages[-1]["role"] == "assistant":
            messages.append(requests[asked % len(requests)]["messages"][-1])
            asked += 1
        start = time.perf_counter()
        reply = client.post("/v1/chat/completions", json=fields | {"messages": messages})
        seconds, reply = time.perf_counter() - start, reply.raise_for_status().json()
        message = reply["choices"][0]["message"]
        calls = list(filter(is_whole, message.get("tool_calls") or []))
        messages.append({"role": "assistant", "content": message.get("content") or ""})
        messages[-1] |= {"tool_calls": calls} if calls else {}
        kind = "first" if not turn else "calls" if calls else "answers"
        usage = reply["usage"]
        cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
        yield {
            "seconds": seconds,
            f"{kind}: seconds": seconds,
            f"{kind}: turns": 1,
            f"{kind}: prompt tokens computed": usage["prompt_tokens"] - cached,
            f"{kind}: tokens written": usage["completion_tokens"],
        }
        for call in calls:
            result = json.dumps({"status": "done", "result": 17.5 * len(messages)})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def race(data, gguf, llama_server, threads, sessions):
    """Each server's totals. They alternate turn by turn, since the machine's speed drifts."""
    # From the end, as the other rows take theirs from the start.
    bodies = [item.request() for item in reversed(unseen(data))]
    with ExitStack() as stack:
        servers = commands(gguf, llama_server, threads)
        clients = {name: stack.enter_context(running(each)) for name, each in servers.items()}
        totals, rng = {name: Counter() for name in clients}, random.Random(0)
        for number in track(range(sessions), "Racing", auto_refresh=False):
            requests = bodies[number * REQUESTS :][:REQUESTS]
            turns = [(name, session(client, requests)) for name, client in clients.items()]
            for _ in range(TURNS):
                for name, each in rng.sample(turns, len(turns)):
                    totals[name].update(next(each))
    return totals
