"""Requests and oracles for tests of Chat Completions."""

import json
from pathlib import Path

import jsonschema
from fastapi.testclient import TestClient

from tests.server.harness import scripted_generator
from toolrail.server.app import create_app

ROUTE = "/v1/chat/completions"
CASES_FILE = Path(__file__).parents[1] / "cases" / "requests.jsonl"
CASES = [json.loads(line) for line in CASES_FILE.read_text().splitlines()]


def tool(name, properties, **function):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": parameters, **function}}


LAMP = tool("lamp", {"on": {"type": "boolean"}})
FORCE = {"on_conflict": "force"}
WEATHER = tool("weather", {"city": {"type": "string"}})


def body(text="Hello.", **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


class Chat:
    """A client of an in-process server whose model follows `script`."""

    def __init__(self, script, settings=None, **options):
        generator = scripted_generator(script, **options)
        self.runtime = generator.runtime
        self.http = TestClient(create_app(generator, settings))

    def post(self, request):
        return self.http.post(ROUTE, json=request)

    def whole(self, request):
        response = self.post(request)
        assert response.status_code == 200, response.text
        return response.json()

    def chunks(self, request):
        options = {"stream": True, "stream_options": {"include_usage": True}}
        response = self.post({**request, **options})
        assert response.status_code == 200, response.text
        return read_stream(response.text)

    def both(self, request):
        """The unstreamed response, once the streamed one is seen to say the same."""
        whole, chunks = self.whole(request), self.chunks(request)
        choice, streamed = whole["choices"][0], reassemble(chunks)
        assert streamed["content"] == (choice["message"]["content"] or "")
        assert streamed["reasoning"] == choice["message"].get("reasoning", "")
        assert streamed["finish_reason"] == choice["finish_reason"]
        delivered = [call[call["type"]] for call in choice["message"].get("tool_calls", [])]
        assert streamed["calls"] == delivered
        assert chunks[-1]["usage"]["total_tokens"] == whole["usage"]["total_tokens"]
        return whole


def read_stream(text):
    *events, done = [line[6:] for line in text.splitlines() if line.startswith("data: ")]
    assert done == "[DONE]"
    return [json.loads(event) for event in events]


def reassemble(chunks, index=0):
    turn = {"content": "", "reasoning": "", "refusal": "", "calls": [], "finish_reason": None}
    for choice in (c for chunk in chunks for c in chunk.get("choices", []) if c["index"] == index):
        assert turn["finish_reason"] is None
        turn["finish_reason"] = choice["finish_reason"]
        turn["content"] += choice["delta"].get("content", "")
        turn["reasoning"] += choice["delta"].get("reasoning", "")
        turn["refusal"] += choice["delta"].get("refusal", "")
        for delta in choice["delta"].get("tool_calls", []):
            part = delta.get("function") or delta["custom"]
            if delta["index"] == len(turn["calls"]):
                assert delta["id"] and delta["type"] and part["name"]
                turn["calls"].append(dict(part))
            else:
                ((field, text),) = part.items()
                assert "id" not in delta and field != "name"
                turn["calls"][delta["index"]][field] += text
    return turn


def message_of(response):
    return response["choices"][0]["message"]


def reason_of(response):
    return response["choices"][0]["finish_reason"]


def calls_of(response):
    functions = [call["function"] for call in message_of(response).get("tool_calls", [])]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def check_case(case, response):
    """Hold an HTTP response to a row of cases/requests.jsonl."""
    request, expect = case["request"], case["expect"]
    assert response.status_code == expect["status"], response.text
    if expect["status"] != 200:
        assert expect["error_mentions"] in response.json()["error"]["message"]
        return
    if request.get("stream"):
        turn = reassemble(read_stream(response.text))
        text, calls = (
            turn["content"],
            [(c["name"], json.loads(c["arguments"])) for c in turn["calls"]],
        )
    else:
        text, calls = message_of(response.json())["content"] or "", calls_of(response.json())
    assert {"none": not calls, "one": len(calls) == 1, "some": bool(calls)}[expect["calls"]]
    assert "<tool_call>" not in text
    offered = [t for holder in (request, *request["messages"]) for t in holder.get("tools", [])]
    schemas = {entry["function"]["name"]: entry["function"]["parameters"] for entry in offered}
    for name, arguments in calls:
        jsonschema.validate(arguments, schemas[name])
