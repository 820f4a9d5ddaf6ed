"""Conflicts and rules, where the tools that they concern are deferred."""

import pytest

from tests.apis.clients import Messages, Responses
from tests.search.test_apis import BM25, HOSTED, TOOLS, types
from tests.server.chatting import FORCE, LAMP, Chat, body, calls_of, message_of, tool
from tests.server.harness import call_text
from toolrail.apis.habits import flat_tool

ORDER = {"order_id": {"type": "string", "pattern": "^Z-[0-9]+$"}}
REFUND = tool("refund", {"amount": {"type": "integer", "maximum": 100}})
DEFERRED = [
    {**each, "defer_loading": True}
    for each in (LAMP, REFUND, tool("get_order", ORDER), tool("cancel_order", ORDER))
]
GET, CANCEL = (call_text(name, {"order_id": "Z-5"}) for name in ("get_order", "cancel_order"))


def search(query):
    return call_text("tool_search", {"query": query})


def in_turn(*attempts):
    """A model that writes these, one for each result that it has been shown."""
    return lambda prompt: attempts[min(prompt.count("|>tool"), len(attempts) - 1)]


def outcomes(response):
    return [(c["tool"], c["outcome"]) for c in response.get("toolrail", {}).get("conflicts", ())]


def test_a_conflict_after_a_search_is_told_and_declined():
    chat = Chat(
        in_turn(search("refund"), *(call_text("refund", {"amount": n}) for n in (250, 100)))
    )
    response = chat.both(body("Pay me 250.", tools=DEFERRED))
    assert not calls_of(response) and outcomes(response) == [("refund", "declined")]
    assert "at most 100" in message_of(response)["content"]
    assert chat.runtime.prompt.index("Tools loaded") < chat.runtime.prompt.index("Error:")


def test_a_search_does_not_make_the_turn_forget_a_conflict():
    first, second = (call_text("refund", {"amount": n}) for n in (250, 100))
    chat = Chat(in_turn(first, search("lamp"), second))
    response = chat.both(body("Pay me 250.", tools=DEFERRED))
    assert not calls_of(response) and outcomes(response) == [("refund", "declined")]
    report, prompts = response["toolrail"], [list(job.prompt) for job in chat.runtime.jobs]
    fresh = {len(prompt) for prompt in prompts if prompt[-3:] == prompts[0][-3:]}
    assert [each["found"] for each in report["searches"]] == [["lamp"]]
    spent = report["discarded"]["prompt_tokens"] + response["usage"]["prompt_tokens"]
    assert len(fresh) == 3 and spent == sum(fresh)


def test_a_correction_may_follow_a_search_that_the_client_is_then_shown():
    slip, right = call_text("weather", {"town": "Oslo"}), call_text("weather", {"city": "Oslo"})
    client = Messages(in_turn(slip, call_text(BM25["name"], {"query": "weather"}), right))
    reply = client.both(tools=[BM25, *TOOLS], messages=[{"role": "user", "content": "Oslo?"}])
    assert types(reply["content"]) == ["server_tool_use", "tool_search_tool_result", "tool_use"]
    assert reply["content"][-1]["input"] == {"city": "Oslo"}
    assert set(outcomes(reply)) == {("weather", "corrected")}


def test_endless_searching_after_a_conflict_declines_it():
    response = Chat(in_turn(call_text("refund", {"amount": 250}), search("lamp"))).whole(
        body("Pay me 250.", tools=DEFERRED)
    )
    assert not calls_of(response) and outcomes(response) == [("refund", "declined")]


@pytest.mark.parametrize("options", [{}, FORCE, {"key_order": "declared"}])
@pytest.mark.parametrize("name", ["cancel_order", "cancelOrder"])
def test_masks_never_turn_a_call_to_an_unloaded_tool_into_another(name, options):
    chat = Chat(call_text(name, {"order_id": "Z-5"}))
    response = chat.whole(body("Z-5", tools=DEFERRED, toolrail=options))
    assert [name for name, _ in calls_of(response)] == ["cancel_order"]


@pytest.mark.parametrize(
    "rule",
    [{"after": "get_*", "same": ["order_id"]}, {"argument": "order_id", "from": ["results"]}],
)
def test_a_rules_hint_loads_the_tool_that_it_names(rule):
    step = GET if "after" in rule else call_text("list_orders", {})
    chat = Chat(in_turn(search("cancel"), CANCEL, step))
    tools = [*DEFERRED, {**tool("list_orders", {}), "defer_loading": True}]
    rules = [{"tool": "cancel_order", **rule}]
    response = chat.both(body("Stop Z-5.", tools=tools, toolrail={"rules": rules}))
    ((name, _),) = calls_of(response)
    assert name in step and outcomes(response) == [("cancel_order", "corrected")]
    assert f'"name": "{name}"' in chat.runtime.prompt and f"Call {name}" in chat.runtime.prompt
    assert "notes" not in response["toolrail"]


def test_rules_cover_a_call_by_name_and_never_the_search():
    rules = {"rules": [{"tool": "*", "limit": 0}]}
    for script in (in_turn(GET), in_turn(search("get"), GET)):
        response = Chat(script).whole(body(tools=DEFERRED, toolrail=rules))
        assert not calls_of(response) and outcomes(response) == [("get_order", "declined")]


@pytest.mark.parametrize("mark", [{"allowed_callers": ["programmatic"]}, {"defer_loading": True}])
@pytest.mark.parametrize(("amounts", "outcome"), [((50,), None), ((250, 100), "declined")])
def test_a_program_is_checked_against_tools_that_are_not_on_show(mark, amounts, outcome):
    script = in_turn(*(call_text("run", {"code": f"refund(amount={n})"}) for n in amounts))
    tools = [tool("run", {"code": {"type": "string"}}), REFUND | mark]
    rules = {"rules": [{"tool": "run", "argument": "code", "program": "python"}]}
    flat = [HOSTED, *map(flat_tool, tools)]
    for response in (
        Chat(script).whole(body("Pay me 250.", tools=tools, toolrail=rules)),
        Responses(script).whole(input="Pay me 250.", tools=flat, toolrail=rules),
    ):
        assert outcomes(response) == ([("run", outcome)] if outcome else [])


def test_a_program_that_calls_a_broken_tool_is_declined():
    broken = tool("broken", {"a": {"$ref": "#/nowhere"}}) | {"allowed_callers": ["programmatic"]}
    rules = {"rules": [{"tool": "run", "argument": "code", "program": "python"}]}
    tools = [tool("run", {"code": {"type": "string"}}), broken]
    chat = Chat(call_text("run", {"code": "broken(a=1)"}))
    assert outcomes(chat.whole(body(tools=tools, toolrail=rules))) == [("run", "declined")]
