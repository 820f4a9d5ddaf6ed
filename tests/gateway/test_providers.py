"""The habits of real providers: what they refuse, want back, and do to a stream."""

import json
import re

import pytest
from starlette.responses import JSONResponse

from tests.apis.clients import read_events, user
from tests.constraint.walking import cases
from tests.gateway.faulty import Say, raw_stream, refuse
from tests.server.chatting import LAMP, WEATHER, body, tool

ON, OFF = ("lamp", {"on": True}), ("lamp", {"on": False})
TRUE, FALSE = '{"on": true}', '{"on": false}'
OLD_CALL = {"id": "toolu_" + "x" * 60, "function": {"name": "lamp", "arguments": TRUE}}
HISTORY = [
    {"role": "system", "content": "Be brief."},
    user("On."),
    {"role": "assistant", "tool_calls": [OLD_CALL], "reasoning": "Hm."},
    {"role": "tool", "tool_call_id": OLD_CALL["id"], "content": "Lit."},
    user("Thanks."),
]


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def canned(reply):
    if "chunks" in reply:
        return raw_stream(*reply["chunks"], "[DONE]")
    return lambda body: JSONResponse(reply["body"], reply.get("status", 200))


def picky(reply, refusal, when, unless="(?!)", part=lambda body: body):
    def answer(body):
        text = compact(part(body))
        return (refusal if re.search(when, text) and not re.search(unless, text) else reply)(body)

    return answer


def second_turn(front, request):
    """From a client that keeps only the standard fields."""
    message = front.http.post("/chat/completions", json=request).json()["choices"][0]["message"]
    calls = message["tool_calls"]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "done"} for call in calls]
    return [*request["messages"], {"role": "assistant", "tool_calls": calls}, *results]


@pytest.mark.parametrize("case", cases("upstreams.jsonl"), ids=lambda case: case["id"])
def test_reported_habits(front, upstream, case):
    replies, request, expect = [*map(canned, case["replies"])], {**case["request"]}, case["expect"]
    if rule := case.get("refusal"):
        patterns = rule["when"], rule.get("unless", "(?!)")
        replies = [picky(r, canned(rule), *patterns, lambda b: b["messages"]) for r in replies]
    upstream.follow(*replies)
    if "echo" in case:
        request["messages"] = second_turn(front, request)
    outcome = front.ask(**request)
    got = {
        "error": outcome.error and compact(outcome.error),
        "calls": [{"name": name, "arguments": value} for name, value in outcome.calls],
        "content": outcome.text or None,
        "reasoning": outcome.reasoning,
        "upstream_requests": len(upstream.bodies),
        "upstream_messages": compact(upstream.bodies[-1]["messages"]),
    }
    for key, wanted in expect.items():
        if key.endswith("_has"):
            assert all(part in got[key.removesuffix("_has")] for part in wanted)
        else:
            assert got[key] == wanted


@pytest.mark.parametrize(
    ("message", "when", "unless", "noted"),
    [
        ("property 'reasoning_content' is unsupported", '"reasoning_content"', "(?!)", None),
        ("messages.2.reasoning: Extra inputs are not permitted", '"reasoning"', "(?!)", None),
        ("Bad request.", '"Hm."', "(?!)", None),
        ("Function call is missing a thought_signature.", "", "skip_thought_sig", None),
        ("Invalid 'messages[2].tool_calls[0].id': string too long.", "x{41}", "(?!)", None),
        ("Tool call id was toolu_x but must have a length of 9.", "toolu_", "(?!)", None),
        ("function_response.name: Name cannot be empty.", "", '"Lit.","name":"lamp"', None),
        ("messages.2.content: expected a string, got null", '"content":null', "(?!)", None),
        ("Unexpected role 'user' after role 'tool'", '"Lit."},{"role":"user"', "(?!)", None),
        ("System role not supported", '"system"', "(?!)", None),
        ("`max_tokens` must be less than or equal to `8192`", "", ":8192", "max_tokens"),
        ("the valid range of max_tokens is [1, 4096]", "", ":4096", "max_tokens"),
        ("'max_tokens' is too large for the maximum context length", "max_t", "(?!)", "max_tokens"),
        ("Reasoning is mandatory for this endpoint", '"none"', "(?!)", "reasoning_effort"),
        ("Unrecognized request argument supplied: top_k", "top_k", "(?!)", "top_k"),
    ],
)
def test_a_refused_body_is_changed_as_the_refusal_asks(
    front, upstream, message, when, unless, noted
):
    upstream.follow(picky(Say("Hi."), refuse(400, message), when, unless))
    outcome = front.ask(False, messages=HISTORY, max_tokens=64000, reasoning_effort="none", top_k=5)
    assert (outcome.text, len(upstream.bodies)) == ("Hi.", 2)
    assert [note["keyword"] for note in outcome.report.get("notes", ())] == [noted] * bool(noted)


def test_contrary_refusals_come_to_an_end(front, upstream):
    upstream.follow(refuse(400, "reasoning_content is missing, and is not permitted."))
    assert front.ask(False, messages=HISTORY).error and len(upstream.bodies) < 10


def test_signed_reasoning_goes_back_whole(front, upstream):
    detail = {"type": "reasoning.text", "index": 0}
    pieces = [{"text": "H"}, {"text": "m."}, {"signature": "s"}]
    deltas = [{"reasoning_details": [detail | each]} for each in pieces]
    deltas.append({"tool_calls": [piece("lamp", TRUE, id="a")]})
    upstream.follow(streamed(deltas), Say("Hi."))
    front.ask(False, messages=second_turn(front, body(tools=[LAMP])))
    sent = upstream.bodies[-1]["messages"][1]
    assert sent["reasoning_details"] == [detail | {"text": "Hm.", "signature": "s"}]


def piece(name, arguments, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


def streamed(deltas):
    return raw_stream(*({"choices": [{"delta": delta}]} for delta in deltas), "[DONE]")


@pytest.mark.parametrize(
    ("pieces", "calls"),
    [
        ([piece("lamp", TRUE), piece("lamp", FALSE)], [ON, OFF]),
        ([piece("lamp", TRUE, index=0, id="a"), piece("lamp", FALSE, index=0, id="a")], [ON, OFF]),
        ([piece("lamp", TRUE, id="a"), piece("lamp", TRUE, id="b")], [ON, ON]),
        ([piece("lamp", TRUE, id="a"), piece("lamp", TRUE, id="a"), piece("lamp", "")], [ON]),
        ([piece("lamp", ""), piece(None, TRUE), piece("lamp", ""), piece(None, FALSE)], [ON, OFF]),
        ([piece("ping", ""), piece("lamp", TRUE)], [("ping", {}), ON]),
        ([piece("la", ""), piece("mp", TRUE)], [ON]),
        ([piece(None, '{"on"', id="a"), piece("lamp", ": true}")], [ON]),
        ([piece("lamp", '{"on"', id="a"), piece("lamp", ": true}", id="b")], [ON]),
        ([piece("lamp", '{"on"', index=0), piece(None, ": true}", index=1)], [ON]),
        ([piece("lamp", "{}"), piece("lamp", TRUE), piece(None, "{}")], [ON]),
        ([piece("lamp", '{"on"'), piece(None, ":true}"), piece(None, TRUE)], [ON]),
        ([piece("lamp", '{"o'), piece(None, 'n"'), piece(None, TRUE)], [ON]),
        ([piece("lamp", TRUE), *(piece(None, text) for text in ('{"on"', ": true}"))], [ON]),
        ([piece("functions.lamp:0", TRUE), piece("", "", index=5, id="z")], [ON]),
        ([piece("ping", "{}"), piece(None, "{}")], [("ping", {})]),
    ],
)
def test_calls_are_put_together_however_they_are_split(front, upstream, pieces, calls):
    upstream.follow(streamed([{"tool_calls": [each]} for each in pieces]))
    assert front.ask(True, tools=[LAMP, tool("ping", {})]).calls == calls
    assert len(upstream.bodies) == 1


@pytest.mark.parametrize(
    "pieces", [[piece("lamp", TRUE), piece(None, FALSE)], [piece("lamp", "")]], ids=str
)
def test_pieces_with_two_readings_are_asked_for_again(front, upstream, pieces):
    again = ("weather", {"city": "Oslo"})
    upstream.follow(streamed([{"tool_calls": [each]} for each in pieces]), Say(calls=[again]))
    assert front.ask(True, tools=[LAMP, WEATHER]).calls == [again]


@pytest.mark.parametrize(
    "fault",
    [
        refuse(500, "the request exceeds the available context size"),
        refuse(400, "prompt is too long: 9 tokens > 8 maximum"),
        raw_stream({"error": {"message": "The maximum context length is 8 tokens.", "code": 400}}),
    ],
)
def test_an_overflow_gets_its_code_at_once(front, upstream, fault):
    upstream.follow(fault)
    response = front.http.post("/responses", json={"input": "Hello.", "stream": True})
    last = read_events(response.text)[-1]["response"] if response.is_success else response.json()
    assert (last["error"]["code"], len(upstream.bodies)) == ("context_length_exceeded", 1)


def test_ollama_is_shown_the_limits_that_it_drops(upstream, gateway_before):
    choices = [{"message": {"content": "Hi."}}]
    upstream.follow(canned({"body": {"choices": choices, "system_fingerprint": "fp_ollama"}}))
    dial = tool("dial", {"to": {"type": "integer", "maximum": 10}})
    with gateway_before(upstream.url) as front:
        for _ in range(2):
            front.ask(False, tools=[dial])
    shown = upstream.bodies[-1]["tools"][0]["function"]["parameters"]["properties"]["to"]
    assert '"maximum": 10' in shown["description"]
