"""In-process clients of Responses and Messages that hold every reply to the vendors' own types."""

import json

from anthropic.types import Message, RawMessageStreamEvent
from fastapi.testclient import TestClient
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.server.harness import scripted_generator
from toolrail.server.app import create_app

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
SWITCH = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}


def read_events(text):
    events = []
    for frame in filter(None, text.split("\n\n")):
        name, data = frame.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events


class Client:
    def __init__(self, script, **options):
        generator = scripted_generator(script, **options)
        self.runtime = generator.runtime
        self.http = TestClient(create_app(generator))

    def post(self, **request):
        return self.http.post(self.route, json={**self.defaults, **request})

    def whole(self, **request):
        response = self.post(**request)
        assert response.status_code == 200, response.text
        self.whole_type.model_validate(response.json())
        return response.json()

    def events(self, **request):
        response = self.post(**request, stream=True)
        assert response.status_code == 200, response.text
        events = read_events(response.text)
        for event in events:
            self.event_type.validate_python(event)
        return events

    def refusal(self, **request):
        responses = [self.post(**request, stream=stream) for stream in (False, True)]
        assert [response.status_code for response in responses] == [400, 400], responses[0].text
        return responses[0].json()


class Responses(Client):
    route = "/v1/responses"
    whole_type = Response
    event_type = TypeAdapter(ResponseStreamEvent)

    @property
    def defaults(self):
        return {"model": "any", "input": "Hello."}

    def both(self, **request):
        """The unstreamed response, once the streamed one is seen to say the same."""
        whole, events = self.whole(**request), self.events(**request)
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        assert events[0]["type"] == "response.created"
        assert events[-1]["type"] == f"response.{whole['status']}"
        done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        assert done == events[-1]["response"]["output"]
        assert without_ids(done) == without_ids(whole["output"])
        for item in done:
            own = [event for event in events if event.get("item_id") == item["id"]]
            summary = "".join(e.get("delta", "") for e in own if "summary_index" in e)
            assert summary == "".join(part["text"] for part in item.get("summary", ()))
            own = [event for event in own if "summary_index" not in event]
            text = said(item["content"][0]) if "content" in item else item.get("input")
            if not item["type"].startswith("tool_search"):
                assert "".join(e.get("delta", "") for e in own) == item.get("arguments", text)
        return whole


class Messages(Client):
    route = "/v1/messages"
    whole_type = Message
    event_type = TypeAdapter(RawMessageStreamEvent)

    @property
    def defaults(self):
        return {"model": "any", "max_tokens": 200, "messages": [user("Hello.")]}

    def both(self, **request):
        """The unstreamed response, once the streamed one is seen to say the same."""
        whole, events = self.whole(**request), self.events(**request)
        assert (events[0]["type"], events[-1]["type"]) == ("message_start", "message_stop")
        assert without_ids(closed_blocks(events)) == without_ids(whole["content"])
        assert events[-2]["delta"] == {key: whole[key] for key in ("stop_reason", "stop_sequence")}
        assert events[-2]["usage"]["output_tokens"] == whole["usage"]["output_tokens"]
        return whole


def said(part):
    return part["refusal" if part["type"] == "refusal" else "text"]


def closed_blocks(events):
    closed = []
    for event in events:
        if event["type"] == "content_block_start":
            assert event["index"] == len(closed)
            block = event["content_block"]
        elif event["type"] == "content_block_delta":
            (field,) = event["delta"].keys() - {"type"}
            block[field] = block.get(field, "") + event["delta"][field]
        elif event["type"] == "content_block_stop":
            if "partial_json" in block:
                block["input"] = json.loads(block.pop("partial_json"))
            closed.append(block)
    return closed


def without_ids(items):
    ids = ("id", "call_id", "tool_use_id")
    return [{k: v for k, v in item.items() if k not in ids} for item in items]


def user(content):
    return {"role": "user", "content": content}
