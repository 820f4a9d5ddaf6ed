"""Each conflict policy, on a local model and through the gateway, streamed and not."""

import json

import pytest

from tests.gateway.faulty import Say, refuse
from tests.server.chatting import FORCE, Chat, body, calls_of, tool
from tests.server.harness import call_text
from tests.turn.conftest import Model

AMOUNT = {"type": "number", "maximum": 100}
REFUND = tool("refund", {"order": {"type": "string"}, "amount": AMOUNT})
ORDER = tool("get_order", {"id": {"type": "string", "pattern": "^ORD-[0-9]{4}$"}})
TAGS = {"type": "array", "items": {"type": "string"}, "uniqueItems": True, "maxItems": 3}
SEARCH = tool(
    "web_search", {"city_name": {"enum": ["Oslo", "Bergen"]}, "top": AMOUNT, "tags": TAGS}
)
WIPE = tool("wipe", {"path": {"type": "string"}})
PEEK = tool("peek", {}, annotations={"readOnlyHint": True})
TOOLS = [REFUND, ORDER, SEARCH, WIPE, PEEK]
ASK = "Refund 250 on order A7."
TOO_MUCH, CAPPED = (("refund", {"order": "A7", "amount": amount}) for amount in (250, 100))


@pytest.fixture
def tools():
    return TOOLS


def outcomes(outcome):
    return [(c["pointer"], c["wanted"], c["outcome"]) for c in outcome.report.get("conflicts", ())]


def test_a_clean_call_takes_one_attempt_and_reports_nothing(model):
    outcome = model.ask(ASK, CAPPED)
    assert (outcome.calls, outcome.report, len(model.prompts)) == ([CAPPED], {}, 1)


def test_the_model_is_told_and_the_client_gets_the_rule_and_its_words(model):
    outcome = model.ask(ASK, TOO_MUCH, "Shall I refund less?")
    assert (outcome.calls, outcome.reason) == ([], "stop")
    assert "at most 100" in outcome.text and outcome.text.endswith("Shall I refund less?")
    assert "250" in model.prompts[-1].partition("Error: amount must be at most 100")[2]
    rule = "maximum: must be at most 100"
    conflict = {"tool": "refund", "pointer": "/amount", "wanted": 250, "rule": rule}
    assert outcome.report["conflicts"] == [{**conflict, "outcome": "declined"}]
    assert outcome.report["discarded"]["completion_tokens"] > 0


def search(**arguments):
    return "web_search", {"city_name": "Oslo", "top": 5, "tags": ["a"], **arguments}


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        (ASK, TOO_MUCH, CAPPED),
        (ASK, TOO_MUCH, [CAPPED, ("refund", {"order": "A7", "amount": 50})]),
        (ASK, TOO_MUCH, ("wipe", {"path": "A7"})),
        ("Refund two hundred and fifty.", TOO_MUCH, CAPPED),
        ("Order ORD-10023.", ("get_order", {"id": "ORD-10023"}), ("get_order", {"id": "ORD-1002"})),
        ("Search Paris.", search(city_name="Paris"), search()),
        ("Tags a, b, c, d.", search(tags=list("abcd")), search(tags=list("abc"))),
        ("Archive /a.", ("archive", {"path": "/a"}), ("wipe", {"path": "/a"})),
        ("Just pretend.", ("wipe", {"path": "/a", "dry_run": True}), ("wipe", {"path": "/a"})),
        ("Refund order A7.", ("refund", {"order": "A7"}), ("refund", {"order": "A7", "amount": 9})),
        ("Pretend.", ("wipe", {"path": "/a", "dry_run": "true"}), ("wipe", {"path": "/a"})),
    ],
)
def test_a_second_attempt_that_asks_for_something_else_is_declined(model, text, first, second):
    outcome = model.ask(text, first, second)
    assert not outcome.calls and outcome.text.startswith(f"I could not call {first[0]}")
    assert {each[2] for each in outcomes(outcome)} == {"declined"}


@pytest.mark.parametrize(
    "written",
    [
        ("search_web", search()[1]),
        ("web_search", {"cityName": "OSLO", "top": "5", "tags": ["a", "a"]}),
        ("web_search", {"city_name": "Oslo", "top": 5, "tags": '["a"]'}),
    ],
)
def test_a_respelling_is_repaired_without_asking(model, written):
    outcome = model.ask("Search.", written, "No.")
    assert outcome.calls == [search()] and "retries" not in outcome.report
    assert {each[2] for each in outcomes(outcome)} == {"repaired"}


@pytest.mark.parametrize(
    ("text", "first", "second", "hint"),
    [
        ("Order 1002.", {"id": "1002"}, {"id": "ORD-1002"}, "ORD-1002"),
        ("Order ord_1002.", {"id": "ord_1002"}, {"id": "ORD-1002"}, "ORD-1002"),
        (
            "ORD-1002",
            {"ref": "ORD-1002"},
            {"id": "ORD-1002"},
            "The argument is named id. Call again.",
        ),
        ("Any order.", {"id": "unknown"}, {"id": "ORD-0001"}, "must match"),
        ("ORD-1002", {"id": "ORD-1002", "note": None}, {"id": "ORD-1002"}, "note"),
        ("ORD-1002", {}, {"id": "ORD-1002"}, "id is required"),
    ],
)
def test_a_correction_is_delivered(model, text, first, second, hint):
    outcome = model.ask(text, ("get_order", first), ("get_order", second))
    assert (outcome.calls, outcome.text) == ([("get_order", second)], "")
    assert {each[2] for each in outcomes(outcome)} == {"corrected"}
    assert hint in model.prompts[-1].rpartition("tool")[2]


@pytest.mark.parametrize(
    ("text", "amount", "is_called"),
    [("A7, for 40.", 40, True), ("A7.", 40, False), ("A7.", 7, False)],
)
def test_masks_ask_for_a_forgotten_value_and_keep_only_one_that_was_given(text, amount, is_called):
    whole = call_text("refund", {"order": "A7", "amount": amount})
    chat = Chat([call_text("refund", {"order": "A7"})] * 2 + [whole, "How much?"])
    response = chat.whole(body(text, tools=[REFUND], temperature=0))
    assert calls_of(response) == [("refund", {"order": "A7", "amount": amount})] * is_called
    assert ("Error" in chat.runtime.prompt) != is_called


def test_a_correction_changes_only_what_was_refused(model):
    outcome = model.ask("Refund it.", TOO_MUCH, ("refund", {"order": "B8", "amount": 5}))
    assert outcome.calls == [("refund", {"order": "A7", "amount": 5})]


def test_a_switch_that_the_user_named_is_not_masked_away(model):
    fields = {"tools": [{**WIPE, "strict": True}], "tool_choice": "required"}
    call = ("wipe", {"path": "/a", "dry_run": True})
    assert not model.ask("Wipe /a as a dry run.", call, "No.", **fields).calls


def test_a_long_call_is_reviewed_to_its_end(model):
    order = " ".join(map(str, range(1000, 1400)))
    outcome = model.ask(ASK, ("refund", {"Order": order, "amount": 250}), "No.")
    assert outcomes(outcome) == [("/amount", 250, "declined")]


@pytest.mark.parametrize(
    "first",
    [
        [("refund", '{"order": "A7", "amount": 250 250}')],
        [TOO_MUCH, ("wipe", '{"path": oops')],
        '<tool_call>{"name": "refund", "arguments": {"order": A7, "amount": 250 250',
    ],
)
def test_a_redraw_for_a_slip_of_form_does_not_bend_a_value(upstream, first):
    upstream.follow(Say(first) if isinstance(first, str) else Say(calls=first), Say(calls=[CAPPED]))
    outcome = upstream.front.ask(False, text=ASK, tools=TOOLS)
    assert not outcome.calls and {each[2] for each in outcomes(outcome)} == {"declined"}


def test_a_deeply_nested_value_is_no_crash(upstream):
    upstream.follow(Say(calls=[("refund", '{"order": ' + "[" * 900 + "]" * 900 + "}")]))
    assert upstream.front.ask(False, tools=TOOLS).error["code"] == "regeneration_exhausted"


def test_a_read_only_tool_may_stand_in_for_an_unknown_one(model):
    assert model.ask("Look.", ("glance", {}), ("peek", {})).calls == [("peek", {})]


@pytest.mark.parametrize("repeats", [False, True])
def test_the_calls_beside_a_corrected_one_arrive_once_and_in_order(model, repeats):
    slip, right = (("get_order", {"id": id}) for id in ("1002", "ORD-1002"))
    second = [CAPPED, right] if repeats else right
    assert model.ask("1002", [slip, CAPPED], second).calls == [right, CAPPED]


def test_no_call_of_a_declined_turn_is_delivered(model):
    assert not model.ask(ASK, [("wipe", {"path": "/a"}), TOO_MUCH], "No.").calls


def test_the_model_is_told_twice_at_most(model):
    outcome = model.ask(ASK, TOO_MUCH)
    assert max(prompt.count("Error: ") for prompt in model.prompts) == 2
    assert not outcome.calls and "at most 100" in outcome.text


def test_the_error_policy_asks_nothing(model):
    outcome = model.ask(ASK, TOO_MUCH, toolrail={"on_conflict": "error"})
    assert outcome.error["code"] == "schema_conflict" and "at most 100" in outcome.error["message"]
    assert outcomes(outcome) == [("/amount", 250, "declined")]
    assert not any("Error: " in prompt for prompt in model.prompts)


@pytest.mark.parametrize("second", [TOO_MUCH, CAPPED, "No."])
@pytest.mark.parametrize("strict", [False, True])
def test_a_required_call_is_never_bent(model, second, strict):
    tools = [{**REFUND, "strict": strict}]
    outcome = model.ask(ASK, TOO_MUCH, second, tools=tools, tool_choice="required")
    assert not outcome.calls and "at most 100" in outcome.error["message"]


@pytest.mark.parametrize(
    ("second", "strict", "forced"),
    [(TOO_MUCH, False, True), ("No.", True, True), ("No.", False, False)],
)
def test_a_made_up_value_is_masked_where_a_call_is_required(model, second, strict, forced):
    tools = [{**REFUND, "strict": strict}]
    outcome = model.ask("Any refund.", TOO_MUCH, second, tools=tools, tool_choice="required")
    if forced and model.is_local:
        assert outcome.calls[0][1]["amount"] <= 100
        assert outcomes(outcome) == [("/amount", 250, "forced")]
    else:
        assert outcome.error["code"] == ("regeneration_exhausted" if forced else "schema_conflict")


@pytest.mark.parametrize("options", [FORCE, {"stream_calls": "eager"}])
@pytest.mark.parametrize("stream", [False, True])
def test_force_masks_at_once_and_says_so(options, stream):
    model = Model(None, stream, TOOLS)
    outcome = model.ask(ASK, [search(), TOO_MUCH], toolrail=options)
    assert outcome.calls == [search(), ("refund", {"order": "A7", "amount": 25})]
    assert outcomes(outcome) == [("/amount", 250, "forced")]
    assert not any("Error: " in prompt for prompt in model.prompts)


def test_a_model_that_is_made_to_call_is_held_to_the_offered_names():
    chat = Chat(["Hello.", call_text("hello", {})])
    response = chat.whole(body(tools=[PEEK], tool_choice="required", temperature=0))
    assert calls_of(response) == [("peek", {})]


@pytest.mark.parametrize(
    ("call", "is_forced"),
    [(("hello", {}), True), (("archive", {"it": "/a"}), False), (("zip", {"path": "x"}), False)],
)
def test_only_a_tool_that_stands_for_nothing_is_masked_into_a_required_call(call, is_forced):
    outcome = Model(None, False, [WIPE]).ask("Archive /a.", call, tool_choice="required")
    assert outcomes(outcome) == [("", call[0], "forced" if is_forced else "declined")]
    assert bool(outcome.calls) == is_forced


def test_eager_calls_cannot_be_taken_back(model):
    model.ask(ASK, CAPPED, toolrail={"stream_calls": "eager", "on_conflict": "tell"})
    assert model.front.status == 400


SHAPED = {
    "type": "json_schema",
    "json_schema": {"name": "a", "schema": REFUND["function"]["parameters"]},
}


@pytest.mark.parametrize("second", [TOO_MUCH, CAPPED])
def test_an_answer_is_refused_and_not_bent(model, second):
    replies = (json.dumps(call[1]) for call in (TOO_MUCH, second))
    outcome = model.ask(ASK, *replies, tools=[], response_format=SHAPED)
    assert (outcome.text, outcome.reason) == ("", "stop") and "at most 100" in outcome.refusal
    assert outcomes(outcome) == [("/amount", 250, "declined")]
    assert "maximum" in model.prompts[0]


def test_a_made_up_answer_is_corrected(model):
    replies = [json.dumps(call[1]) for call in (TOO_MUCH, CAPPED)]
    outcome = model.ask("Any refund.", *replies, tools=[], response_format=SHAPED)
    assert (outcome.text, outcomes(outcome)) == (replies[1], [("/amount", 250, "corrected")])


@pytest.mark.parametrize("wanted", [{"regex": "ORD-[0-9]{4}"}, {"choice": ["ORD-1002", "none"]}])
def test_a_text_answer_is_not_bent_either(model, wanted):
    outcome = model.ask("Which of ORD-10023?", "ORD-10023", tools=[], structured_outputs=wanted)
    assert not outcome.text and "ORD-10023" in outcome.refusal


def test_a_full_context_does_not_hide_the_conflict(upstream):
    upstream.follow(Say(calls=[TOO_MUCH]), refuse(400, code="context_length_exceeded"))
    assert "at most 100" in upstream.front.ask(False, text=ASK, tools=TOOLS).text


@pytest.mark.parametrize(("call", "conflicts"), [(CAPPED, []), (TOO_MUCH, ["declined"])])
def test_masks_unquote_arguments_at_once_and_their_values_are_still_watched(call, conflicts):
    botched = call_text("refund", '{"order": "A7",')
    answer = Chat([botched, call_text(*call)]).whole(body(ASK, tools=TOOLS, temperature=0))
    found = answer.get("toolrail", {}).get("conflicts", [])
    assert [(each["wanted"], each["outcome"]) for each in found] == [(250, c) for c in conflicts]
    assert calls_of(answer) == ([] if conflicts else [call])
