import pytest

from toolrail.chat.conversation import Assistant, Conversation, System, ToolCall, ToolResult, User
from toolrail.chat.history import Round, arguments_of, in_rounds, without_failed_calls


def turn(*ids, arguments="{}"):
    return Assistant(calls=tuple(ToolCall(id, "lamp", arguments) for id in ids))


def test_results_find_their_calls_despite_order_reuse_and_interruptions():
    first, second, third, stray = (ToolResult(id, text) for id, text in ("a1", "b2", "a3", "c4"))
    messages = [turn("a", "b"), second, System("!"), first, turn("a"), third, stray]
    assert in_rounds(messages) == [
        Round(turn("a", "b"), {0: first, 1: second}),
        System("!"),
        Round(turn("a"), {0: third}),
        stray,
    ]


def test_the_parts_of_a_turn_are_joined():
    parts = [Assistant(reasoning="Hm."), Assistant("On it."), turn("a"), turn("b")]
    assert in_rounds(parts) == [Round(Assistant("On it.", "Hm.", turn("a", "b").calls))]


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ('{"on": true}', {"on": True}),
        ('"{\\"on\\": true}"', {"on": True}),
        (" ", {}),
        ("null", {}),
        ('{"on": tr', {"invalid_arguments": '{"on": tr'}),
        ("[1]", {"invalid_arguments": "[1]"}),
    ],
)
def test_old_arguments_always_become_an_object(text, arguments):
    assert arguments_of(ToolCall("a", "lamp", text)) == arguments


def cleaned(*messages):
    return without_failed_calls(Conversation(messages)).messages


@pytest.mark.parametrize(
    "text",
    [
        "Error: no lamp",
        "KeyError: 'on'",
        '{"error": "x"}',
        "<tool_use_error>x",
        "Invalid arguments",
        "1 validation error for X",
    ],
)
def test_a_failure_is_dropped_only_after_a_later_success(text):
    failure, success = (turn("a"), ToolResult("a", text)), (turn("b"), ToolResult("b", "ok"))
    assert cleaned(User("On."), *failure, *success) == (User("On."), *success)
    assert cleaned(User("On."), *success, *failure) == (User("On."), *success, *failure)


@pytest.mark.parametrize(
    "text", ["No errors.", '{"error": null}', "error_log.txt", "Error rates fell."]
)
def test_a_result_that_only_mentions_errors_stays(text):
    messages = (turn("a"), ToolResult("a", text), turn("b"), ToolResult("b", "ok"))
    assert cleaned(*messages) == messages


def test_a_turn_keeps_its_calls_that_worked():
    worked, later = ToolResult("b", "ok"), (turn("c"), ToolResult("c", "ok"))
    messages = (turn("a", "b"), ToolResult("a", "no", is_error=True), worked, *later)
    assert cleaned(*messages) == (turn("b"), worked, *later)
