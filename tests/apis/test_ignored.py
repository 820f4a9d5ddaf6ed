"""A field that has no effect is named, however deep it lies. What SDKs echo back is not."""

from toolrail.apis.chat_request import ChatRequest
from toolrail.apis.messages_request import MessagesRequest
from toolrail.apis.responses_request import ResponsesRequest
from toolrail.apis.wire import read

SCHEMA = {"type": "object"}


def test_messages():
    tool = {"name": "a", "input_schema": SCHEMA, "defer_loading": False, "weight": 1}
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "abc"}
    use = {"type": "tool_use", "id": "1", "name": "a", "input": {}}
    text = {"type": "text", "text": "ok", "weight": 2, "cache_control": {"type": "ephemeral"}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [text, text]}
    body = {
        "max_tokens": 9,
        "tools": [tool],
        "tool_choice": {"type": "auto", "limit": 2},
        "messages": [
            {"role": "user", "content": "Go.", "name": "Ada"},
            {"role": "assistant", "content": [thought, use]},
            {"role": "user", "content": [result]},
        ],
    }
    assert set(read(MessagesRequest, body).reading().ignored) == {
        *("tools.weight", "tool_choice.limit"),
        *("messages.0.name", "messages.content.content.weight"),
    }


def test_responses():
    tool = {"type": "function", "name": "a", "parameters": SCHEMA, "output_schema": SCHEMA}
    said = {"type": "output_text", "text": "Hi.", "annotations": [], "logprobs": []}
    wanted = {"type": "json_schema", "name": "n", "schema": SCHEMA, "strict": True, "mode": "x"}
    body = {
        "tools": [{"type": "namespace", "name": "n", "tools": [tool]}],
        "text": {"format": wanted},
        "input": [
            {"role": "assistant", "id": "m", "status": "completed", "content": [said]},
            {"role": "user", "content": [{"type": "input_text", "text": "Go.", "weight": 2}]},
        ],
    }
    assert set(read(ResponsesRequest, body).reading().ignored) == {
        "tools.tools.output_schema",
        "text.format.mode",
        "input.content.weight",
    }


def test_a_top_k_that_is_off_still_overrides_a_default():
    body = {"max_tokens": 9, "messages": [{"role": "user", "content": "Go."}]}
    assert read(MessagesRequest, body).reading().turn.sampling == {}
    assert read(MessagesRequest, body | {"top_k": 0}).reading().turn.sampling == {"top_k": None}
    (turn,) = read(ChatRequest, body | {"top_k": -1}).turn_requests()
    assert turn.sampling == {"top_k": None}
