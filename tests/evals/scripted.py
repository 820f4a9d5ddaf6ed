"""A Chat Completions endpoint that answers from a script, and ways to run commands against it."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from typer.testing import CliRunner

from toolrail.cli import app


@dataclass
class Raw:
    """A response that is sent as it stands."""

    status: int
    text: str = ""
    headers: dict = field(default_factory=dict)


def completion(*calls, content=None, finish=None, tokens=10):
    """Each call is a name and its arguments: a value, or a string that is sent as it is."""
    functions = [
        {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)}
        for name, given in calls
    ]
    message = {"role": "assistant", "content": content}
    if calls:
        message["tool_calls"] = [
            {"id": f"c{n}", "type": "function", "function": f} for n, f in enumerate(functions)
        ]
    reason = finish or ("tool_calls" if calls else "stop")
    choice = {"index": 0, "message": message, "finish_reason": reason}
    return {"choices": [choice], "usage": {"completion_tokens": tokens}}


def as_stream(whole):
    (choice,) = whole["choices"]
    deltas = [{"role": "assistant"}, *({"content": c} for c in choice["message"]["content"] or "")]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        name, text = call["function"].values()
        pieces = [{**call, "function": {"name": name}}]
        pieces += [{"function": {"arguments": text[i : i + 3]}} for i in range(0, len(text), 3)]
        deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in pieces]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append(
        {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    )
    chunks.append({"choices": [], "usage": whole["usage"]})
    frames = [f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n" for chunk in chunks]
    text = "".join([": keep-alive\n\n", *frames, "data: [DONE]\n\n"])
    return Raw(200, text, {"content-type": "text/event-stream"})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        models = json.dumps({"data": [{"id": "first"}, {"id": "second"}]})
        self.send(Raw(200, models) if self.path.startswith("/v1/models") else Raw(404))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.received.append(body)
        self.server.keys.add(self.headers["authorization"])
        answer = self.server.script(body)
        if isinstance(answer, dict):
            answer = as_stream(answer) if body.get("stream") else Raw(200, json.dumps(answer))
        if answer:  # None hangs up.
            self.send(answer)

    def send(self, raw):
        self.send_response(raw.status)
        for name, value in raw.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(raw.text.encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        pass  # Clients that time out or are killed leave broken pipes.


@contextmanager
def endpoint(script):
    """`script` takes a request's body. The server has its `url`, and what it `received`."""
    with Server(("127.0.0.1", 0), Handler) as server:
        server.script, server.received, server.keys = script, [], set()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def toolrail(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def tool(name, parameters):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


SEARCH = tool(
    "web_search",
    {
        "type": "object",
        "properties": {
            "query": {"type": "string"},
            "max_results": {"type": "integer", "maximum": 10},
            "mode": {"enum": ["news", "web"]},
            "since": {"type": "string", "format": "date"},
        },
        "required": ["query"],
        "additionalProperties": False,
    },
)
GOOD = completion(("web_search", {"query": "x"}))


def request(text, **fields):
    return {"messages": [{"role": "user", "content": str(text)}], "tools": [SEARCH], **fields}


def asked(body):
    return body["messages"][-1]["content"]


def write_lines(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(value) + "\n" for value in values))
    return path


def summary_in(out):
    return json.loads((out / "summary.json").read_bytes())


def results_in(out):
    return [json.loads(line) for line in (out / "results.jsonl").read_bytes().splitlines()]


def verify(out, answers, *options):
    """Run request number i against answer number i. Odd ones are streamed."""
    requests = [request(i, stream=i % 2 == 1, max_tokens=64) for i in range(len(answers))]
    path = write_lines(out.parent / "requests.jsonl", requests)
    with endpoint(lambda body: answers[int(asked(body))]) as server:
        return toolrail("verify", server.url, path, "--out", out, *options)
