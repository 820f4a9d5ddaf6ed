"""A long conversation, then a crowd of good, bad and vanishing clients, against a scripted model.

    python -m benchmarks.soak [--calls 300] [--requests 10000] [--clients 64]

The server runs in a process of its own, with real prompts, masks and sockets. The model tries to
write an invalid call in one turn out of three. Exits with 1 if anything invalid, crossed or failed
gets through.
"""

import argparse
import json
import multiprocessing
import re
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import jsonschema
import psutil

from tests.server.chatting import body, message_of, read_stream, reassemble, tool
from tests.server.harness import call_text, scripted_generator, wait_until
from toolrail.server import launch
from toolrail.server.service import Settings

ROUTE = "/v1/chat/completions"
FAULTS = ("invalid", "crossed")


def echo_tool(n):
    """Each request has a schema of its own, so that caches fill and must evict."""
    size = {"type": "integer", "minimum": 1, "maximum": 9 + n}
    return tool("echo", {"ticket": {"type": "integer"}, "size": size})


def script(prompt):
    n = int(re.findall(r"#(\d+)#", prompt)[-1])
    return f"Ticket {n}.\n" + call_text("echo", {"ticket": n, "size": 5 if n % 3 else "large"})


def serve(port):
    listener = launch.claim_port("127.0.0.1", 0)
    listener.listen()
    port.put(listener.getsockname()[1])
    launch.serve(scripted_generator(script), listener, Settings())


def judge(n, text, functions):
    try:
        (function,) = functions
        arguments = json.loads(function["arguments"])
        jsonschema.validate(arguments, echo_tool(n)["function"]["parameters"])
    except (ValueError, jsonschema.ValidationError):
        return "invalid"
    return "valid" if (text, arguments["ticket"]) == (f"Ticket {n}.", n) else "crossed"


def converse(http, calls):
    messages, outcomes = [], Counter()
    for n in range(calls):
        messages.append({"role": "user", "content": f"#{n}#"})
        response = http.post(ROUTE, json={"messages": messages, "tools": [echo_tool(0)]})
        message = message_of(response.raise_for_status().json())
        (call,) = message["tool_calls"]
        outcomes[judge(n, message["content"], [call["function"]])] += 1
        messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": "ok"}]
    return outcomes


def visit(http, n):
    request = body(f"#{n}#", tools=[echo_tool(n)], stream=n % 2 == 1, seed=n)
    if n % 10 == 9:
        with http.stream("POST", ROUTE, json=request) as response:
            next(response.iter_raw())
        return "disconnected"
    if n % 10 == 8:
        unsatisfiable = {"tools": [tool("none", {"x": {"enum": []}})], "tool_choice": "required"}
        bad = [b"{", json.dumps(request | unsatisfiable), json.dumps(request | {"messages": [7]})]
        return f"status {http.post(ROUTE, content=bad[n % 3]).status_code}"
    response = http.post(ROUTE, json=request)
    if response.status_code != 200:
        return f"status {response.status_code}"
    if request["stream"]:
        turn = reassemble(read_stream(response.text))
        return judge(n, turn["content"], turn["calls"])
    message = message_of(response.json())
    return judge(n, message["content"], [call["function"] for call in message["tool_calls"]])


def crowd(url, server, requests, clients):
    def client(tickets):
        with httpx.Client(base_url=url, timeout=300) as http:
            return [visit(http, n) for n in tickets]

    outcomes, step = Counter(), max(requests // 10, 1)
    with ThreadPoolExecutor(clients) as threads:
        for start in range(0, requests, step):
            tickets = range(start, min(start + step, requests))
            for results in threads.map(client, (tickets[i::clients] for i in range(clients))):
                outcomes.update(results)
            print(
                f"{tickets.stop:>6} requests: {server.memory_info().rss / 2**20:.0f} MiB",
                flush=True,
            )
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=64)
    options = parser.parse_args()
    port = multiprocessing.Queue()
    server = multiprocessing.Process(target=serve, args=(port,), daemon=True)
    server.start()
    url = f"http://127.0.0.1:{port.get()}"
    with httpx.Client(base_url=url, timeout=300) as http:
        conversation = converse(http, options.calls)
        print("conversation:", dict(conversation), flush=True)
        outcomes = crowd(url, psutil.Process(server.pid), options.requests, options.clients)
        wait_until(lambda: "toolrail_turns_in_progress 0.0" in http.get("/metrics").text)
        print("crowd:", dict(outcomes))
        failed = 'status="500"' in http.get("/metrics").text  # Also counts streams that broke.
    sys.exit(failed or any((conversation + outcomes)[fault] for fault in FAULTS))


if __name__ == "__main__":
    main()
