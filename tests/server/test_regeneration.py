"""Schemas that masks can't enforce: the call is held, validated and written again."""

import json

import pytest

from tests.server.chatting import (
    FORCE,
    LAMP,
    Chat,
    body,
    calls_of,
    message_of,
    reason_of,
    reassemble,
    tool,
)
from tests.server.harness import call_text

ECHO = tool("echo", {"word": {"type": "string", "pattern": r"^(\w+)-\1$"}})  # Not regular.
GOOD, BAD = call_text("echo", {"word": "ab-ab"}), call_text("echo", {"word": "ab-zz"})
LAMP_ON = call_text("lamp", {"on": True})


def test_only_the_failed_call_is_written_again():
    turns = [f"Here.\n{LAMP_ON}\n{call}\n{LAMP_ON}" for call in (BAD, BAD, GOOD)]
    chat = Chat(turns)
    response = chat.whole(body(tools=[LAMP, ECHO], temperature=0, toolrail=FORCE))
    assert [name for name, _ in calls_of(response)] == ["lamp", "echo", "lamp"]
    assert calls_of(response)[1][1] == {"word": "ab-ab"}
    assert message_of(response)["content"] == "Here."
    assert response["toolrail"]["retries"] == 2
    assert [note["kind"] for note in response["toolrail"]["notes"]] == ["unenforced"]
    first, second, _, third, rest = chat.runtime.jobs
    assert LAMP_ON in chat.runtime.text(second.prompt) and "zz" not in chat.runtime.prompt
    assert first.sampling.temperature == rest.sampling.temperature == 0
    assert 0 < second.sampling.temperature < third.sampling.temperature
    assert len({None, second.sampling.seed, third.sampling.seed}) == 3


def test_a_stream_never_shows_the_failed_attempt():
    chunks = Chat([BAD, GOOD]).chunks(body(tools=[ECHO], logprobs=True))
    assert reassemble(chunks)["calls"] == [{"name": "echo", "arguments": '{"word": "ab-ab"}'}]
    assert "z" not in json.dumps([chunk["choices"] for chunk in chunks])


def test_running_out_of_attempts_is_an_error_and_never_a_call():
    response = Chat(BAD).post(body(tools=[ECHO], toolrail=FORCE))
    assert response.status_code == 422
    assert response.json()["error"]["code"] == "regeneration_exhausted"
    *chunks, last = Chat(f"Here.\n{BAD}").chunks(body(tools=[ECHO], toolrail=FORCE))
    assert reassemble(chunks)["content"] == "Here." and not reassemble(chunks)["calls"]
    assert "echo" in last["error"]["message"]


def test_a_held_call_that_is_cut_is_never_shown():
    chat = Chat(call_text("echo", {"word": "z" * 200}))
    request = body(tools=[ECHO], max_tokens=60)
    assert reason_of(chat.both(request)) == "length"
    assert not reassemble(chat.chunks(request))["calls"]


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_is_held_and_written_again(stream):
    schema = {"name": "echo", "schema": ECHO["function"]["parameters"]}
    request = body(response_format={"type": "json_schema", "json_schema": schema})
    chat = Chat(['{"word": "ab-zz"}', '{"word": "ab-ab"}'])
    turn = reassemble(chat.chunks(request)) if stream else message_of(chat.whole(request))
    assert turn["content"] == '{"word": "ab-ab"}'
