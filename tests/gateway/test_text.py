"""Text beside calls: leaked markup, stop strings and answers."""

import pytest

from tests.gateway.faulty import Say
from tests.server.harness import call_text
from toolrail.formats import FORMATS

ON = ("lamp", {"on": True})
MARKED = [f for f in FORMATS.values() if f.name not in ("llama3_json", "llama4_pythonic")]


def test_no_formats_markup_reaches_the_client(front, upstream):
    for format in MARKED:
        upstream.follow(Say(format.render_calls([(*ON, 1)])), Say("Fine."))
        assert front.ask(False).text == "Fine.", format.name


@pytest.mark.parametrize(
    "fields",
    [
        {"tool_choice": "none"},
        {
            "messages": [
                {"role": "assistant", "content": call_text(*ON)},
                {"role": "user", "content": "On."},
            ]
        },
    ],
)
def test_markup_is_watched_for_under_none_and_after_an_old_leak(front, upstream, stream, fields):
    upstream.follow(Say(call_text(*ON)), Say("Fine."))
    assert front.ask(stream, **fields).text == "Fine."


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
