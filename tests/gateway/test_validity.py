"""No invalid call gets through."""

import json
import random
from collections import Counter

import jsonschema
import pytest

from tests.apis.clients import closed_blocks, read_events, user
from tests.gateway.faulty import Say, raw_stream, refuse
from tests.server.chatting import FORCE, LAMP, WEATHER, tool
from tests.server.harness import call_text, scripted_generator, serving
from toolrail.server.app import create_app

ON = ("lamp", {"on": True})
GOOD = Say(calls=[ON])
INVALID_CALLS = [
    ("light", {"on": True}),
    ("", {"on": True}),
    ("lamp", {"on": "yes"}),
    ("lamp", {}),
    ("lamp", {"on": True, "watts": 40}),
    ("lamp", ""),
    ("lamp", [True]),
    ("lamp", '{"on": tr'),
    ("lamp", '{"on": true}}'),
    ("lamp", '{"on": 1, "on": true}'),
    ("lamp", '{"on": true, "watts": NaN}'),
    ("lamp", json.dumps('{"on": 2}')),
    ("weather", '{"city": "\\ud83d"}'),
]


@pytest.mark.parametrize("call", INVALID_CALLS, ids=str)
def test_under_force_an_invalid_call_is_drawn_again_from_the_same_context(
    front, upstream, stream, call
):
    upstream.follow(Say(calls=[ON, call]), GOOD)
    outcome = front.ask(stream, toolrail=FORCE)
    assert (outcome.calls, outcome.reason, outcome.report["retries"]) == ([ON], "tool_calls", 1)
    assert upstream.bodies[0] == upstream.bodies[1]
    assert (outcome.usage["prompt_tokens"], outcome.usage["completion_tokens"]) == (10, 3)
    assert outcome.report["discarded"] == {"prompt_tokens": 10, "completion_tokens": 3}
    assert outcome.usage["prompt_tokens_details"]["cached_tokens"] == 2


NAMED = {"type": "object", "properties": {"a": {}}}


@pytest.mark.parametrize(
    ("schema", "value", "passes"),
    [
        (NAMED, {"b": 1}, False),
        (NAMED, {"a": {"b": 1}}, True),
        ({"type": "array", "items": NAMED}, [{"a": 1}, {"b": 1}], False),
        ({**NAMED, "additionalProperties": True}, {"b": 1}, True),
        ({**NAMED, "patternProperties": {"^x": {}}}, {"x1": 1}, True),
        ({**NAMED, "patternProperties": {"^x": {}}}, {"y1": 1}, False),
        ({"anyOf": [NAMED, {"type": "object", "required": ["b"]}]}, {"b": 1}, True),
        ({"const": {"b": [{"c": 1}]}}, {"b": [{"c": 1}]}, True),
        ({"type": "object"}, {"b": 1}, True),
    ],
)
def test_only_an_object_that_lists_its_keys_is_closed(front, upstream, schema, value, passes):
    upstream.follow(Say(calls=[("put", {"value": value})]))
    assert bool(front.ask(False, tools=[tool("put", {"value": schema})]).calls) == passes


def test_retries_are_bounded(front, upstream, stream):
    upstream.follow(Say(calls=[("lamp", {"on": 1})]))
    outcome = front.ask(stream, temperature=0, seed=1, toolrail=FORCE)
    assert (outcome.calls, outcome.error["code"]) == ([], "regeneration_exhausted")
    assert "on must be of type boolean" in outcome.error["message"]
    assert len({body["seed"] for body in upstream.bodies}) == len(upstream.bodies) == 5
    assert upstream.bodies[0]["temperature"] == 0 < upstream.bodies[1]["temperature"]


@pytest.mark.parametrize(
    ("fields", "wrong"),
    [
        ({"tool_choice": "required"}, Say("I would rather not.")),
        (
            {"tool_choice": {"type": "function", "function": {"name": "lamp"}}},
            Say(calls=[("weather", {"city": "Paris"})]),
        ),
        ({}, Say('<tool_call>\n{"name": "lamp", "argu')),
        ({}, Say(finish="tool_calls")),
        ({}, refuse(400, code="tool_use_failed")),
    ],
)
def test_a_turn_that_lacks_the_right_call_is_retried(front, upstream, stream, fields, wrong):
    upstream.follow(wrong, GOOD)
    outcome = front.ask(stream, **fields)
    assert (outcome.text, outcome.calls) == ("", [ON])


def test_choices_that_the_upstream_ignores_still_hold(front, upstream, stream):
    upstream.follow(Say(calls=[ON, ON]), GOOD, Say("Hi."))
    outcome = front.ask(stream, parallel_tool_calls=False)
    (note,) = outcome.report["notes"]
    assert (outcome.calls, note["tool"], note["keyword"]) == ([ON], "lamp", "parallel_tool_calls")
    outcome = front.ask(stream, tool_choice="none")
    assert (outcome.text, outcome.calls) == ("Hi.", [])


def test_a_quoted_marker_is_just_text(front, upstream, stream):
    upstream.follow(Say("A <tool_call> opens a call."))
    assert front.ask(stream, text="What is <tool_call>?").text == "A <tool_call> opens a call."


@pytest.mark.parametrize(
    "cut",
    [
        Say(calls=[ON, ("weather", '{"city": "Pa')], finish="length"),
        Say(calls=[ON, ("ping", "")], finish="length"),
        Say('<tool_call>\n{"na', [ON], finish="length"),
    ],
)
def test_a_cut_call_is_dropped_and_not_retried(front, upstream, stream, cut):
    upstream.follow(cut)
    outcome = front.ask(stream, tools=[LAMP, WEATHER, tool("ping", {})])
    assert (outcome.text, outcome.calls, outcome.reason) == ("", [ON], "length")
    assert len(upstream.bodies) == 1


def test_sloppy_but_clear_calls_are_read(front, upstream):
    pieces = [
        {"index": 0, "id": "a", "function": {"name": "lamp", "arguments": {"on": True}}},
        {"index": 0, "id": "b", "function": {"name": "lamp", "arguments": '{"on": '}},
        {"function": {"name": "lamp", "arguments": "true}"}},
        {"id": "c", "function": {"name": "ping"}},
    ]
    chunks = [{"choices": [{"delta": {"tool_calls": [piece]}}]} for piece in pieces]
    upstream.follow(raw_stream(*chunks, {"choices": [{"finish_reason": "stop"}]}))
    outcome = front.ask(True, tools=[LAMP, tool("ping", {})])
    assert (outcome.calls, outcome.reason) == ([ON, ON, ("ping", {})], "tool_calls")


def test_a_broken_tool_fails_only_a_request_that_needs_it(front, upstream):
    broken = tool("broken", {"n": {"$ref": "https://example.com/n"}})
    upstream.follow(GOOD)
    outcome = front.ask(False, tools=[broken, LAMP], tool_choice="required")
    assert outcome.calls == [ON]
    assert [(n["tool"], n["kind"]) for n in outcome.report["notes"]] == [("broken", "uncallable")]
    assert upstream.bodies[0]["tools"] == [LAMP]
    assert front.ask(False, tools=[broken], tool_choice="required").error["param"] == "tools"


def test_a_custom_tools_grammar_is_checked(front, upstream, stream):
    format = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "[0-9]+"}}
    upstream.follow(*(Say(calls=[("dial", {"input": text})]) for text in ("one", "112")))
    tools = [{"type": "custom", "custom": {"name": "dial", "format": format}}]
    assert front.ask(stream, tools=tools).calls == [("dial", "112")]


@pytest.mark.parametrize(
    "constraint",
    [
        {"json": {"type": "integer"}},
        {"regex": "1|12"},
        {"choice": ["12"]},
        {"grammar": 'start: "12"'},
    ],
    ids=str,
)
def test_an_answer_is_held_until_it_passes(front, upstream, stream, constraint):
    upstream.follow(Say("12 or so"), Say("12\n"))
    assert front.ask(stream, structured_outputs=constraint).text == "12"


def delivered_calls(http, api, stream):
    """The calls that one request gets through, in any of the three APIs."""
    function, question = LAMP["function"], [user("Hello.")]
    if api == "responses":
        request = {"input": question, "tools": [{"type": "function", **function}]}
    else:
        tools = [{"name": "lamp", "input_schema": function["parameters"]}]
        request = {"messages": question, "tools": tools, "max_tokens": 200}
    response = http.post(f"/{api}", json={**request, "stream": stream})
    assert "The server failed" not in response.text
    if response.status_code != 200:
        return []
    if api == "messages":
        blocks = closed_blocks(read_events(response.text)) if stream else response.json()["content"]
        return [(block["name"], block["input"]) for block in blocks if "name" in block]
    items = response.json()["output"] if not stream else done_items(read_events(response.text))
    return [(item["name"], json.loads(item["arguments"])) for item in items if "name" in item]


def done_items(events):
    return [event["item"] for event in events if event["type"] == "response.output_item.done"]


def tally(front, rounds, prepare=lambda: None):
    counts = Counter()
    for _ in range(rounds):
        for api in ("chat", "responses", "messages"):
            for stream in (False, True):
                prepare()
                if api == "chat":
                    calls = front.ask(stream, tools=[LAMP]).calls
                else:
                    calls = delivered_calls(front.http, api, stream)
                schema = jsonschema.Draft202012Validator(LAMP["function"]["parameters"])
                counts.update(name == "lamp" and schema.is_valid(value) for name, value in calls)
    return counts[True], counts[False]


def test_random_faults_let_no_invalid_call_through(front, upstream):
    chance = random.Random(0)

    def reply():
        calls = chance.choices([*INVALID_CALLS, *[ON] * 24], k=chance.randint(1, 3))
        break_at = chance.choice([None, None, chance.randrange(12)])
        said = Say("One moment.", calls, chance.choice([None, "stop", "length"]), break_at)
        return chance.choice([said] * 6 + [refuse(429), refuse(500)])

    valid, invalid = tally(front, 25, lambda: upstream.follow(*(reply() for _ in range(5))))
    assert valid > 100 and invalid == 0


def test_our_own_server_without_masks_lets_no_invalid_call_through(gateway_before):
    chance = random.Random(0)
    turns = [call_text(*call) for call in (ON, ON, ("lamp", {"on": "yes"}), ("lamp", {}))]
    turns += [call_text("light", {}), '<tool_call>\n{"name": "lamp", "arguments": {on}}']
    unmasked = scripted_generator(lambda prompt: chance.choice(turns), strict_level="off")
    with serving(create_app(unmasked)) as url, gateway_before(url, on_conflict="force") as front:
        valid, invalid = tally(front, 6)
        assert valid > 24 and invalid == 0
        front.http.base_url = url
        assert tally(front, 3)[1] > 0
