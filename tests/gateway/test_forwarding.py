"""What the upstream is sent, and the command that starts a gateway."""

import pytest
from typer.testing import CliRunner

from tests.apis.clients import user
from tests.gateway.faulty import Say, raw_stream, refuse
from tests.server.chatting import LAMP, WEATHER, body
from toolrail.cli import app
from toolrail.server import launch


def old_call(id, arguments):
    return {"id": id, "type": "function", "function": {"name": "lamp", "arguments": arguments}}


def test_the_upstream_gets_its_own_key_and_model(front, upstream):
    upstream.follow(Say("Hi."))
    headers = {"authorization": "Bearer client-secret", "x-api-key": "client-secret"}
    front.http.post("/chat/completions", json=body(model="other"), headers=headers)
    assert upstream.bodies == [{"model": "faulty", "messages": [user("Hello.")]}]
    assert upstream.headers[0]["authorization"] == "Bearer upstream-secret"
    assert "client-secret" not in str(upstream.headers)


def test_the_upstream_gets_no_clutter_and_every_keyword_that_it_may_enforce(front, upstream):
    upstream.follow(Say("Hi."))
    room = {"anyOf": [{"type": "string"}, {"type": "null"}]}
    needed = {"type": "object", "properties": {"room": room}, "additionalProperties": False}
    given = needed | {"properties": {"room": room | {"title": "Room"}}, "$defs": {"Unused": {}}}
    front.ask(False, tools=[{"type": "function", "function": {"name": "f", "parameters": given}}])
    assert upstream.bodies[0]["tools"][0]["function"]["parameters"] == needed


def test_history_is_made_fit_for_a_strict_server(front, upstream):
    upstream.follow(Say("Hi."))
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": "Be kind."},
        user("Hello."),
        {"role": "assistant", "tool_calls": [old_call("a", "{on"), old_call("a", "")]},
        {"role": "system", "tools": [WEATHER]},
        {"role": "system", "content": "Hurry."},
        {"role": "tool", "tool_call_id": "a", "content": "Done."},
    ]
    front.ask(False, messages=messages, tools=[LAMP])
    system, _, assistant, *results, late = upstream.bodies[0]["messages"]
    assert (system["content"], late) == ("Be brief.\n\nBe kind.", user("Hurry."))
    calls = {call["id"]: call["function"]["arguments"] for call in assistant["tool_calls"]}
    assert [*calls.values()] == ['{"invalid_arguments": "{on"}', "{}"]
    assert [result["tool_call_id"] for result in results] == [*calls]
    assert upstream.bodies[0]["tools"] == [LAMP, WEATHER]


def test_stop_strings_cut_text_but_not_calls(front, upstream, stream):
    call = ("weather", {"city": "END"})
    upstream.follow(Say("Well.", [call]), Say("One END two."))
    assert front.ask(stream, stop="END").calls == [call]
    assert front.ask(stream, stop="END").text == "One "
    assert "stop" not in upstream.bodies[0]


def test_fields_that_the_upstream_disputes_are_left_out(front, upstream):
    upstream.follow(
        refuse(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        refuse(400, '"small" does not support thinking'),
        Say("Hi."),
    )
    outcome = front.ask(False, tools=[], max_tokens=9, reasoning_effort="high")
    assert upstream.bodies[2].keys() == {"model", "messages", "max_completion_tokens"}
    assert [note["keyword"] for note in outcome.report["notes"]] == ["reasoning_effort"]


def test_reasoning_and_logprobs_come_through(front, upstream):
    token = {"token": "Hi", "logprob": -0.5, "bytes": [72, 105], "top_logprobs": []}
    choice = {"delta": {"reasoning_content": "Hm.", "content": "Hi"}, "finish_reason": "stop"}
    upstream.follow(raw_stream({"choices": [{**choice, "logprobs": {"content": [token]}}]}))
    (got,) = front.http.post("/chat/completions", json=body(logprobs=True)).json()["choices"]
    assert (got["message"]["reasoning"], got["logprobs"]["content"]) == ("Hm.", [token])
    assert upstream.bodies[0]["logprobs"] is True


def test_tokens_are_counted_by_the_upstream(front, upstream):
    upstream.follow(refuse(429), Say(calls=[("la", "")], finish="length"))
    assert front.http.post("/messages/count_tokens", json=body()).json() == {"input_tokens": 10}
    assert upstream.bodies[-1]["max_tokens"] == 1


@pytest.mark.parametrize(("arguments", "model"), [([], "faulty"), (["mine"], "mine")])
def test_the_command_serves_a_gateway(upstream, monkeypatch, arguments, model):
    served = []
    monkeypatch.setattr(launch, "serve", lambda gateway, *_: served.append(gateway.model))
    command = ["serve", *arguments, "--port", "0", "--upstream", upstream.url.removesuffix("v1")]
    assert CliRunner().invoke(app, command).exit_code == 0
    assert served == [model]


@pytest.mark.parametrize(
    ("suffix", "arguments", "words"),
    [
        ("/nowhere", [], "lists no model (HTTP 404)"),
        ("", ["--upstream", "no-scheme"], "must start with http"),
        ("", ["--tool-strict-level", "off"], "--tool-strict-level is for a local model"),
        ("", ["--", "--threads", "1"], "are for a local model"),
    ],
)
def test_the_command_says_what_is_wrong(upstream, suffix, arguments, words):
    command = ["serve", "--port", "0", "--upstream", upstream.url + suffix, *arguments]
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 1 and words in result.output
