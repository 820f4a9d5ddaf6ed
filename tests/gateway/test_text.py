"""Text beside calls: leaked markup, stop strings and answers."""

import pytest

from tests.apis.clients import user
from tests.gateway.faulty import Say
from tests.server.harness import call_text
from toolrail.formats import FORMATS

ON = ("lamp", {"on": True})
JSON = '{"name": "lamp", "arguments": {"on": true}}'
MARKED = [f for f in FORMATS.values() if f.name not in ("llama3_json", "llama4_pythonic")]


def test_no_formats_markup_reaches_the_client(front, upstream):
    for format in MARKED:
        upstream.follow(Say(format.render_calls([(*ON, 1)])))
        outcome = front.ask(True)
        assert (outcome.text, outcome.calls) == ("", [ON]), format.name
        assert [note["keyword"] for note in outcome.report["notes"]] == ["markup"]
        upstream.follow(Say(format.render_calls([("fan", {"on": True}, 1)])), Say("Fine."))
        assert front.ask(False).text == "Fine.", format.name


def test_markup_is_watched_for_under_none_and_after_an_old_leak(front, upstream, stream):
    upstream.follow(Say(call_text(*ON)), Say("Fine."))
    assert front.ask(stream, tool_choice="none").text == "Fine."
    upstream.follow(Say(call_text(*ON)))
    messages = [{"role": "assistant", "content": call_text(*ON)}, user("On.")]
    outcome = front.ask(stream, messages=messages)
    assert (outcome.text, outcome.calls) == ("", [ON])


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (JSON, ""),
        (f"```json\n{JSON}\n```", ""),
        ("[lamp(on=True)]", ""),
        (f"Well.\n{JSON}\n</tool_call>", "Well.\n"),
        (f"Well. {call_text(*ON)}", "Well. "),
    ],
)
def test_no_part_of_a_recovered_call_streams_as_text(front, upstream, stream, text, shown):
    upstream.follow(Say(text))
    outcome = front.ask(stream)
    assert (outcome.text, outcome.calls) == (shown, [ON])


def test_a_call_both_parsed_and_leaked_is_delivered_once(front, upstream, stream):
    upstream.follow(Say(call_text(*ON), [ON]))
    outcome = front.ask(stream)
    assert (outcome.text, outcome.calls) == ("", [ON])


@pytest.mark.parametrize(
    "text",
    [
        "Calls stand between <tool_call> and </tool_call> tags.",
        "They open with <tool_call>",
        "Use <function=name> or [TOOL_CALLS].",
        f"Like so:\n```\n{call_text(*ON)}\n```\nShall I?",
        f"I would send {JSON}",
        '{"name": "Ada", "arguments": {}}',
        f"<think>{call_text(*ON)}</think>Better not.",
    ],
)
def test_a_mention_or_an_example_is_delivered_whole(front, upstream, stream, text):
    upstream.follow(Say(text))
    outcome = front.ask(stream)
    assert (outcome.text, outcome.calls, len(upstream.bodies)) == (text, [], 1)


@pytest.mark.parametrize("text", [call_text(*ON), JSON])
def test_a_call_that_is_quoted_from_a_result_is_never_made(front, upstream, stream, text):
    upstream.follow(Say(text))
    outcome = front.ask(stream, messages=[{"role": "tool", "tool_call_id": "a", "content": text}])
    assert (outcome.text, outcome.calls) == (text, [])


def test_a_cut_marker_is_dropped(front, upstream, stream):
    upstream.follow(Say("Hi <tool_ca", finish="length"))
    assert front.ask(stream).text == "Hi "


@pytest.mark.parametrize("text", ["\n\n", "Here.\n"])
def test_a_stop_string_in_the_spacing_before_a_call_spares_it(front, upstream, stream, text):
    upstream.follow(Say(text, [ON]))
    outcome = front.ask(stream, stop="\n")
    assert (outcome.text or "", outcome.calls) == (text.strip(), [ON])


def test_an_option_keeps_its_edge_whitespace(front, upstream):
    upstream.follow(Say("b "))
    assert front.ask(False, structured_outputs={"choice": ["a", "b "]}).text == "b "


@pytest.mark.parametrize(("pattern", "status"), [(r"(a+)+\1", 422), ("a)|(b", 400)])
def test_a_pattern_that_cannot_be_checked(upstream, gateway_before, pattern, status):
    upstream.follow(Say("a" * 60 + "!"))
    with gateway_before(upstream.url, retries=0) as front:
        front.ask(False, structured_outputs={"regex": pattern})
        assert front.status == status
