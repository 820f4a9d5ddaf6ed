"""What clients get when a rule is broken, and how rules reach a turn."""

import json

import pytest

import toolrail
from tests.gateway.faulty import Say
from tests.server.chatting import ROUTE, Chat, body, calls_of, read_stream, reassemble, tool
from tests.server.harness import call_text
from toolrail.chat.rules import read_rules
from toolrail.errors import FileError
from toolrail.server.service import Settings

TEXT = {"type": "string"}
TOOLS = [
    tool("get_order", {"order_id": TEXT}),
    tool("list_orders", {}),
    tool("refund", {"order_id": TEXT, "amount": {"type": "number", "maximum": 300}}),
    tool("wipe", {}),
    tool("peek", {}, annotations={"readOnlyHint": True}),
    tool("edit", {"path": TEXT, "old": TEXT, "new": TEXT}),
    tool("run", {"code": TEXT}),
]
ASK = "Refund 250 on order Z-550."
GET, LIST = ("get_order", {"order_id": "Z-550"}), ("list_orders", {})
WIPE, PEEK = ("wipe", {}), ("peek", {})
AFTER = {"tool": "refund", "after": "get_order", "same": ["order_id"]}
FROM = {"tool": "*", "argument": "order_id", "from": ["user", "results"]}


def refund(order_id="Z-550", amount=250):
    return "refund", {"order_id": order_id, "amount": amount}


@pytest.fixture
def tools():
    return TOOLS


def ruled(*rules, **options):
    return {"toolrail": {"rules": list(rules), **options}}


def history(*calls, result="Done."):
    messages = body(ASK)["messages"]
    for name, arguments in calls:
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": "c", "type": "function", "function": function}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": "c", "content": result})
    return messages


def outcomes(outcome):
    conflicts = outcome.report.get("conflicts", ())
    return [(c["tool"], c["rule"].partition(":")[0], c["outcome"]) for c in conflicts]


def test_a_call_that_passes_costs_one_attempt(model):
    outcome = model.ask(ASK, refund(), messages=history(GET), **ruled(AFTER, FROM))
    assert (outcome.calls, outcomes(outcome), len(model.prompts)) == ([refund()], [], 1)


@pytest.mark.parametrize("policy", ["tell", "force"])
def test_the_model_is_told_what_to_call_first(model, policy):
    outcome = model.ask(ASK, refund(), GET, **ruled(AFTER, on_conflict=policy))
    assert (outcome.calls, outcome.reason) == ([GET], "tool_calls")
    assert outcomes(outcome) == [("refund", "after", "corrected")]
    assert "Call get_order with order_id=" in model.prompts[1]
    assert outcome.report["retries"] == 1 and outcome.report["discarded"]["completion_tokens"]


def test_a_chain_of_rules_is_followed(model):
    rules = ruled(AFTER, {"tool": "get_order", "after": "list_*"})
    assert model.ask(ASK, refund(), GET, LIST, **rules).calls == [LIST]


@pytest.mark.parametrize("then", [refund(), WIPE, refund(amount=999), "Shall I?"], ids=str)
def test_nothing_else_takes_the_calls_place(model, then):
    outcome = model.ask(ASK, refund(), then, **ruled(AFTER))
    assert (outcome.calls, outcome.reason) == ([], "stop")
    assert outcome.text.startswith('I could not call refund: get_order with order_id="Z-550" must')
    assert outcome.text.endswith("Shall I?") == (then == "Shall I?")
    assert ("refund", "after", "declined") in outcomes(outcome)
    assert outcome.report["retries"] <= 4


@pytest.mark.parametrize(
    "fields",
    [{"tool_choice": "required", **ruled(AFTER)}, ruled(AFTER, on_conflict="error")],
    ids=["required", "error"],
)
def test_a_rule_is_never_forced(model, fields):
    outcome = model.ask(ASK, refund(), **fields)
    assert outcome.calls == [] and "must succeed first" in outcome.error["message"]


@pytest.mark.parametrize(("rule", "early"), [(AFTER, refund()), (FROM, refund("Q-1"))])
def test_a_call_that_needs_anothers_result_waits_for_the_next_turn(model, rule, early):
    outcome = model.ask(ASK, [GET, early, WIPE], **ruled(rule))
    assert (outcome.calls, len(model.prompts)) == ([GET], 1)
    assert [(name, outcome) for name, _, outcome in outcomes(outcome)] == [
        ("refund", "corrected"),
        ("wipe", "declined"),
    ]


def test_a_call_written_after_the_one_that_needs_it_goes_first(model):
    outcome = model.ask(ASK, [refund(), WIPE, GET], **ruled(AFTER))
    assert (outcome.calls, len(model.prompts)) == ([GET], 1)


def test_a_repeat_holds_up_no_other_call(model):
    outcome = model.ask(ASK, [GET, GET, refund()], "Done.", **ruled({"tool": "*", "repeats": 1}))
    assert (outcome.calls, len(model.prompts)) == ([GET, refund()], 1)


@pytest.mark.parametrize(
    ("ids", "is_dry", "is_delivered"),
    [(["Z-550"], True, True), ([], True, False), (["Z-550"], False, False)],
)
def test_an_invented_item_may_go_if_the_rest_stays(upstream, ids, is_dry, is_delivered):
    first = "close", {"order_id": ["Q-1", "Z-550"], "how": {"dry_run": True}}
    second = "close", {"order_id": ids, "how": {"dry_run": is_dry}}
    upstream.follow(Say(calls=[first]), Say(calls=[second]))
    tools = [tool("close", {"order_id": {"type": "array"}, "how": {"type": "object"}})]
    outcome = upstream.front.ask(False, text=ASK, tools=tools, **ruled(FROM))
    assert outcome.calls == [second] * is_delivered


@pytest.mark.parametrize("fate", [{}, {"status": "incomplete"}, {"is_error": True}], ids=str)
def test_rules_follow_a_stored_response_into_a_namespace(upstream, fate):
    functions = [{"type": "function", **each["function"]} for each in TOOLS[:3]]
    request = {"model": "faulty", **ruled(AFTER)}
    request["tools"] = [{"type": "namespace", "name": "shop", "tools": functions}]
    early, get = (Say(calls=[(f"shop__{name}", values)]) for name, values in (refund(), GET))
    upstream.follow(early, get, early)
    first = upstream.front.http.post("/responses", json={**request, "input": ASK}).json()
    (made,) = first["output"]
    assert made["name"] == "get_order"
    result = {"type": "function_call_output", "call_id": made["call_id"], "output": "?", **fate}
    request |= {"previous_response_id": first["id"], "input": [result]}
    (then,) = upstream.front.http.post("/responses", json=request).json()["output"]
    assert then.get("name") == (None if fate else "refund")


@pytest.mark.parametrize(
    ("then", "is_delivered"),
    [(refund(), True), (LIST, True), (PEEK, True), (refund(amount=100), False), (WIPE, False)],
    ids=str,
)
def test_an_invented_value_may_be_replaced_or_looked_up(model, then, is_delivered):
    outcome = model.ask(ASK, refund("Q-1"), then, **ruled(FROM))
    assert outcome.calls == ([then] if is_delivered else [LIST] * model.is_local)
    assert outcome.report["conflicts"][0]["pointer"] == "/order_id"
    assert outcome.report["conflicts"][0]["wanted"] == "Q-1"
    assert "Call list_orders first" in model.prompts[1]


def test_the_users_own_value_is_not_swapped_for_another(model):
    rules, messages = ruled({**FROM, "from": ["results"]}), history(LIST, result="Q-1")
    assert model.ask(ASK, refund(), refund("Q-1"), messages=messages, **rules).calls == []


def test_a_hint_is_no_source(model):
    assert model.ask(ASK, refund("Q-1"), **ruled(FROM)).calls == [LIST] * model.is_local


@pytest.mark.parametrize(
    ("first", "past", "is_made"),
    [
        (GET, [], True),
        (WIPE, [], False),
        (("get_order", {"order_id": "Q-1"}), [], False),
        (GET, [GET], False),
        (GET, [("get_order", {"order_id": id}) for id in "abc"], False),
    ],
    ids=["reads", "writes", "made up", "repeated", "tried thrice"],
)
def test_a_model_that_gives_up_is_held_to_a_harmless_lookup(first, past, is_made):
    chat = Chat([call_text(*refund()), "Sorry.", call_text(*first)])
    rules, messages = ruled({"tool": "refund", "after": first[0]}), history(*past, result="Error")
    response = chat.whole(body(tools=TOOLS, messages=messages, **rules))
    assert calls_of(response) == [first] * is_made
    assert ("Sorry." in str(response)) != is_made


@pytest.mark.parametrize(
    ("argument", "hint"), [("port", "Call find_harbour first"), ("fare", "Call get_ship first")]
)
def test_a_lookup_is_found_by_what_the_argument_is_about(model, argument, hint):
    port = {"type": "string", "description": "The code of a harbour."}
    tools = [tool("book", {"port": port, "ship": TEXT, "fare": {"type": "number"}})]
    tools += [tool("get_ship", {"ship": TEXT}), tool("find_harbour", {"city": TEXT}), TOOLS[1]]
    rules = ruled({**FROM, "argument": argument})
    model.ask(ASK, ("book", {"port": "OSL", "ship": "Ada", "fare": 7}), tools=tools, **rules)
    assert hint in model.prompts[1]


def test_a_repaired_name_is_ruled_too(model):
    outcome = model.ask(ASK, ("Wipe", {}), "No.", **ruled({"tool": "wipe", "limit": 0}))
    assert outcome.calls == [] and "it may not be called" in outcome.text


def test_a_loop_gives_way_to_the_next_step(model):
    rules = ruled({"tool": "*", "repeats": 2})
    outcome = model.ask(ASK, GET, refund(), messages=history(GET, GET), **rules)
    assert outcome.calls == [refund()]
    assert outcomes(outcome) == [("get_order", "repeats", "corrected")]


@pytest.mark.parametrize(("path", "is_delivered"), [("a.txt", True), ("b.txt", False)])
def test_an_edit_that_changes_nothing_is_mended_in_the_same_file(model, path, is_delivered):
    same = "edit", {"path": "a.txt", "old": "cat", "new": "cat"}
    mended = "edit", {"path": path, "old": "cat", "new": "dog"}
    rules = ruled({"tool": "edit", "differ": ["old", "new"]})
    outcome = model.ask("In a.txt, turn cat to dog.", [PEEK, same], mended, **rules)
    assert outcome.calls == [PEEK, mended] * is_delivered


@pytest.mark.parametrize(
    ("first", "second", "is_delivered"),
    [
        ("refund('Z-550', 900", "refund('Z-550', 9)", True),
        ("refund('Z-550', '200')", "refund('Z-550', 200)", True),
        ("refund('Z-550', 900)", "refund('Z-550', 300)", False),
        ("refund('Z-550', 900)", "n = 300\nrefund('Z-550', n)", False),
    ],
)
def test_a_program_is_not_bent_either(model, first, second, is_delivered):
    codes = [("run", {"code": code}) for code in (first, second)]
    rules = ruled({"tool": "run", "argument": "code", "program": "python"})
    assert (
        model.ask("Refund 900 or 200 on Z-550.", *codes, **rules).calls == codes[1:] * is_delivered
    )


def test_only_calls_that_no_rule_covers_are_streamed_eagerly():
    chat = Chat(["\n".join(call_text(*c) for c in (GET, refund(), LIST)), "I can't."])
    rules = ruled({"tool": "refund", "limit": 0}, stream_calls="eager")
    text = chat.post(body(ASK, tools=TOOLS, stream=True, **rules)).text
    turn = reassemble(read_stream(text))
    assert [call["name"] for call in turn["calls"]] == ["get_order"]
    assert text.count('"arguments"') > 3 and "I could not call refund" in turn["content"]


@pytest.mark.parametrize("route", [ROUTE, "/v1/messages", "/v1/responses"])
def test_a_requests_rules_add_to_the_servers_on_every_api(route):
    chat = Chat(call_text(*WIPE), Settings(rules=read_rules([{"tool": "w*", "limit": 0}])))
    schema = {"type": "object"}
    request = {
        ROUTE: body(tools=TOOLS),
        "/v1/messages": body(tools=[{"name": "wipe", "input_schema": schema}], max_tokens=99),
        "/v1/responses": {"input": "Hi", "tools": [{"type": "function", "name": "wipe"}]},
    }[route]
    rules = ruled({"tool": "wipe", "limit": 9}, {"tool": "wipe", "after": "peek"})
    response = chat.http.post(route, json={"model": "scripted", **request, **rules}).json()
    conflicts = response["toolrail"]["conflicts"]
    assert [(c["rule"][:5], c["outcome"]) for c in conflicts] == [
        ("limit", "declined"),
        ("after", "declined"),
    ]


def test_a_requests_rule_that_guards_nothing_is_noted():
    rules = ruled({**AFTER, "after": "getorder"}, {**FROM, "argument": "order"}, FROM)
    response = Chat(call_text(*GET)).whole(body(ASK, tools=TOOLS, **rules))
    assert calls_of(response) == [GET]
    assert [note["how"] for note in response["toolrail"]["notes"]] == [
        "in rule 1, no tool is named getorder",
        "in rule 2, * has no argument named order",
    ]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"tool": "a"}, "a rule needs"),
        ({"limit": 1}, "tool"),
        ({"tool": "a", "limt": 1}, "limt"),
        ({"tool": "a", "limit": -1}, "limit"),
        ({"tool": "a", "limit": True}, "limit"),
        ({"tool": "a", "from": ["user"]}, "from needs argument"),
        ({"tool": "a", "argument": "x", "from": ["model"]}, "'user', 'system' or 'results'"),
        ({"tool": "a", "argument": "x", "limit": 1}, "argument needs"),
        ({"tool": "a", "same": ["x"]}, "same needs after"),
        ({"tool": "a", "differ": ["x", "x"]}, "two or more"),
        ({"tool": "a", "argument": "x", "program": "ruby"}, "'python' or 'javascript'"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(rule, cause):
    response = Chat("Hi.").post(body(**ruled(rule)))
    assert response.status_code == 400 and cause in response.json()["error"]["message"]
    with pytest.raises(ValueError, match=f"rule 2: .*{cause}"):
        read_rules([AFTER, rule])


TOML = '[[rule]]\ntool = "refund"\nafter = "get_order"\nsame = ["order_id"]\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_it_was_saved(tmp_path, encoding):
    (path := tmp_path / "rules.toml").write_text(TOML, encoding, newline="\r\n")
    assert read_rules(path) == read_rules([AFTER])


@pytest.mark.parametrize(
    "text", ["", TOML.replace("rule", "rules"), TOML[1:].replace("]]", "]"), TOML.replace('"', "”")]
)
def test_a_file_that_would_guard_nothing_is_refused(tmp_path, text):
    (path := tmp_path / "rules.toml").write_text(text)
    with pytest.raises(FileError, match=r"rules.toml.*(\[\[rule\]\]|line 2)"):
        read_rules(path)


def test_a_loaded_model_keeps_its_rules(upstream):
    upstream.follow(Say(calls=[refund()]))
    with toolrail.load(upstream.url, rules=[AFTER]) as model:
        reply = model.chat(ASK, TOOLS, rules=[{"tool": "refund", "limit": 0}])
    assert not reply.calls and [c.rule[:5] for c in reply.conflicts] == ["after", "limit"]
