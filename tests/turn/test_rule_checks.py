"""Each rule against a plain oracle, on random conversations, and on the cases that trap one."""

import json
import random
from decimal import Decimal

import jsonschema
import pytest

from toolrail import exact_json
from toolrail.chat.conversation import Assistant, CustomTool, System, ToolCall, ToolResult, User
from toolrail.chat.rules import read_rules
from toolrail.schema import Tool
from toolrail.turn.rules.breaches import Judge
from toolrail.turn.rules.past import Past

NAMES = ["get_order", "get_user", "refund"]
IDS = ["Z-5", "Z-55", "Z-550", "AZ-55", "Zoë", 'a"b', 5, 55, 550, 5.5]


def call(name, id="c", **arguments):
    return ToolCall(id, name, exact_json.dumps(arguments))


def breaches(rule, messages, *calls, tools=()):
    judge = Judge(read_rules([rule]), Past(messages), {tool.name: tool for tool in tools})
    return judge.breaches(calls)


def random_call(chance, id):
    pairs = [(key, chance.choice(IDS[:3] + IDS[4:7])) for key in "ab" if chance.random() < 0.8]
    chance.shuffle(pairs)
    spelled = json.dumps(
        dict(pairs), ensure_ascii=chance.random() < 0.5, indent=chance.randint(0, 1)
    )
    return ToolCall(id, chance.choice(NAMES), spelled)


def random_history(chance):
    """The messages, and a record of them: (kind, values said) or (call, whether it succeeded)."""
    messages, record = [], []
    for _ in range(chance.randrange(12)):
        said = chance.sample(IDS, 2)
        if (kind := chance.choice(["user", "system", "call", "call", "call"])) != "call":
            text = chance.choice(["Take {}, then ({}).", "{}\n#{}!", "'{}' or {}?"]).format(*said)
            messages.append((User if kind == "user" else System)(text))
            record.append((kind, said))
            continue
        calls = [random_call(chance, f"c{i}") for i in range(chance.choice([1, 1, 2, 20]))]
        results = []
        for each in calls:
            fate = chance.choice(["fine", "fine", "flagged", "worded"])
            texts = {"fine": json.dumps(said), "flagged": "No.", "worded": "Error: no."}
            results.append(ToolResult(each.id, texts[fate], fate == "flagged"))
            record += [(each, fate == "fine"), ("results", said if fate == "fine" else [])]
        chance.shuffle(results)
        messages += [Assistant(calls=tuple(calls)), *results]
    return messages, record


def oracle(rule, record, turn):
    passed = []
    for new in turn:
        values = json.loads(new.arguments)
        old = [(c, ok) for c, ok in record if isinstance(c, ToolCall)]
        if not new.name.startswith(rule["tool"].rstrip("*")):
            passes = True
        elif "from" in rule:
            said = [value for kind, values in record if kind in rule["from"] for value in values]
            passes = "a" not in values or values["a"] in said
        elif "after" in rule:
            wanted = {key: values[key] for key in rule.get("same", ()) if key in values}
            done = [json.loads(c.arguments) for c, ok in old if ok and c.name == rule["after"]]
            passes = new.name == rule["after"] or any(wanted.items() <= d.items() for d in done)
        elif "limit" in rule:
            passes = (
                sum(c.name == new.name for c in [*(c for c, _ in old), *passed]) < rule["limit"]
            )
        elif "repeats" in rule:
            start = max((i for i, entry in enumerate(record) if entry[0] == "user"), default=0)
            recent = [c for c, _ in record[start:] if isinstance(c, ToolCall)] + passed
            same = [c for c in recent if (c.name, json.loads(c.arguments)) == (new.name, values)]
            passes = len(same) < rule["repeats"]
        else:
            passes = len(values) < 2 or values["a"] != values["b"]
        passed += [new] * passes
    return [each for each in turn if each not in passed]


@pytest.mark.parametrize(
    "check",
    [
        {"argument": "a", "from": ["user"]},
        {"argument": "a", "from": ["system", "results"]},
        {"after": "get_order"},
        {"after": "get_order", "same": ["a"]},
        {"after": "get_order", "same": ["a", "b"]},
        {"limit": 2},
        {"repeats": 1},
        {"differ": ["a", "b"]},
    ],
    ids=str,
)
def test_a_rule_stops_what_its_oracle_stops(check):
    chance, stopped, total = random.Random(7), 0, 0
    for _ in range(250):
        rule = {"tool": chance.choice(["*", "get_*", "refund"]), **check}
        messages, record = random_history(chance)
        turn = [random_call(chance, f"new{i}") for i in range(chance.randint(1, 3))]
        expected = oracle(rule, record, turn)
        assert [each.call for each in breaches(rule, messages, *turn)] == expected, messages
        stopped, total = stopped + len(expected), total + len(turn)
    assert 0.03 < stopped / total < 0.8


FROM = {"tool": "*", "argument": "id", "from": ["user", "results"]}


@pytest.mark.parametrize(
    ("text", "there", "not_there"),
    [
        ("Order z-550.", ["Z-550", "order"], ["Z-55", "550", 550, -550, "Z", ""]),
        ("Pay $1,250.50 now", [Decimal("1250.5"), "1250.50"], [250, 1, 1250, 50, Decimal("250.5")]),
        ('{"ids":[101,102,103],"at":-4}', [101, 102, 103, "102", -4], [4, 10, 2]),
        ("rooms 7,12 and 30kg, A99", [7, 12, 30, Decimal("30.0")], [712, 99, 3, "30"]),
        ("mail jim.bob@example.com", ["jim.bob@example.com"], ["bob@example.com", "example.com"]),
        ("/srv/app/a.txt", ["/srv/app/a.txt", "a.txt"], ["/srv/app", "app/a.txt", "a"]),
        ('"Zo\\u00eb\\nZ-1 \\ud83d\\ude00"', ["Zoë", "Z-1", "😀"], ["nZ"]),
        ("请查询订单Z-550的状态", ["Z-550", "订单"], ["Z-55"]),
        ("v1.10 of 12345678901234567891", [12345678901234567891], [12345678901234567890, "1.1"]),
        ("a and b", [["a", "b"], {"k": "a"}, None, True, []], [["a", "c"], Decimal("1e999999")]),
    ],
)
def test_a_value_must_be_a_whole_word_or_number(text, there, not_there):
    for value in there:
        assert not breaches(FROM, [User(text)], ToolCall("c", "f", wrap(value))), value
    for value in not_there:
        assert breaches(FROM, [User(text)], ToolCall("c", "f", wrap(value))), value


def wrap(value):
    return exact_json.dumps({"id": value})


def test_the_models_own_words_and_their_echo_are_no_source():
    invented, offered = ToolCall("c", "f", wrap("Z-9")), ToolCall("c", "f", wrap("Z-8"))
    history = [Assistant("It is Z-9.", "Z-9", (invented,)), ToolResult("c", "Error: no Z-9. Z-8?")]
    assert breaches(FROM, history, invented)
    assert not breaches(FROM, history, offered)


def test_dotted_names_reach_into_objects_and_lists():
    rule = {"tool": "*", "argument": "items.sku", "from": "user"}
    items = [{"sku": "A1"}, {"sku": "B2"}]
    (found,) = breaches(rule, [User("A1")], call("f", items=items))
    assert found.violation.pointer == "/items/1/sku"
    rule = {"tool": "*", "differ": ["edits.old", "edits.new"]}
    edits = [{"old": "a", "new": "b"}, {"old": "b", "new": "c"}]
    assert not breaches(rule, [], call("f", edits=edits))
    assert breaches(rule, [], call("f", edits=[*edits, {"old": "c", "new": "c"}]))
    for names in (["edits.old", "keep"], ["keep", "edits.old"]):
        assert breaches({"tool": "*", "differ": names}, [], call("f", edits=edits, keep="b"))
    rule = {"tool": "refund", "after": "get_order", "same": ["order.id"]}
    history = [Assistant(calls=(call("get_order", order={"id": 5}),)), ToolResult("c", "Fine.")]
    assert not breaches(rule, history, call("refund", order={"id": "5", "sum": 1}))
    assert breaches(rule, history, call("refund", order={"id": 6}))


FAILURES = [
    *("Error - no such order", "ERROR 404", "MCP error -32602: bad id", "Failed to load it"),
    *("Tool execution failed: timeout", "{'error': 'no'}", '{"status": "error", "message": "no"}'),
    *('{\n "data": null,\n "error": {"code": 4}}', '{"code": 4, "success": false}'),
    json.dumps({"content": [{"type": "text", "text": "No. " * 99}], "isError": True}),
]
SUCCESSES = [
    *("", "Error rate: 2%", "Error-free", "Failed logins: 3", "2 failed, 9 passed"),
    *('{"id": 1, "error": null}', "{'error': None}", '{"status": "failed"}', '{"ok": true}'),
    *('{"jobs": [{"id": 1, "error": "no"}]}', json.dumps({"log": 'a, "error": "no"'})),
    '{"content": [], "isError": false}',
]


def test_a_failure_is_known_by_how_it_starts():
    rule, first = {"tool": "refund", "after": "get_order"}, Assistant(calls=(call("get_order"),))
    texts = FAILURES + SUCCESSES
    assert [
        t for t in texts if breaches(rule, [first, ToolResult("c", t)], call("refund"))
    ] == FAILURES


def test_values_are_compared_as_json():
    rule = {"tool": "*", "differ": ["a", "b"]}
    assert breaches(rule, [], call("f", a={"x": 1, "y": 2}, b={"y": 2.0, "x": 1}))
    assert not breaches(rule, [], call("f", a=1, b=True))
    assert not breaches(rule, [], call("f", a=10**30, b=10**30 + 1))


def test_a_call_without_a_result_satisfies_nothing():
    rule, first = {"tool": "refund", "after": "get_order"}, call("get_order")
    assert breaches(rule, [Assistant(calls=(first,))], call("refund"))
    assert breaches(rule, [], first, call("refund", id="d"))


PAY = {
    "type": "object",
    "properties": {
        "amount": {"type": "number", "maximum": 100},
        "to": {"type": "string", "maxLength": 3},
        "tags": {"type": "array", "items": {"enum": ["a", None, True]}, "uniqueItems": True},
    },
    "required": ["amount", "to"],
    "additionalProperties": False,
}
SHAPE = {
    "type": "object",
    "properties": {
        "shape": {
            "anyOf": [
                {"properties": {"kind": {"const": "dot"}, "size": {"maximum": 1}}},
                {"properties": {"kind": {"const": "box"}, "size": {"minimum": 5}}},
            ]
        },
        "count": {"type": "integer"},
    },
}
TOOLS = [Tool("pay", None, PAY), Tool("draw-it", None, SHAPE), CustomTool("exec")]
VALUES = [
    0,
    -3,
    100,
    100.5,
    250,
    "é\n😀",
    "long",
    None,
    False,
    [],
    ["a", True],
    ["a", "a"],
    {},
]


def faults_in(code, language):
    rule = {"tool": "exec", "argument": "input", "program": language}
    return breaches(rule, [], ToolCall("c", "exec", code, custom=True), tools=TOOLS)


@pytest.mark.parametrize("language", ["python", "javascript"])
def test_a_program_fails_where_a_validator_fails_its_calls(language):
    chance, validator, verdicts = random.Random(3), jsonschema.Draft202012Validator(PAY), []
    for _ in range(300):
        arguments = {"amount": 1, "to": "x"}
        for key in chance.sample(["amount", "to", "tags", "other"], chance.randint(0, 2)):
            arguments[key] = chance.choice(VALUES)
        arguments.pop(chance.choice(["to", *"123456789"]), None)
        # An unknown value passes wherever some value would.
        hidden = chance.choice([*arguments, None, None])
        best = {"amount": 1, "to": "x", "tags": []}.get(hidden)
        spell = repr if language == "python" else json.dumps
        pairs = [(key, "x" if key == hidden else spell(each)) for key, each in arguments.items()]
        if language == "python":
            code = f"for x in xs:\n  print(pay({', '.join(map('='.join, pairs))}))"
        else:
            code = f"xs.map(async x => await tools.pay({{{', '.join(map(':'.join, pairs))}}}))"
        verdicts.append(validator.is_valid({**arguments, hidden: best} if hidden else arguments))
        assert (not faults_in(code, language)) == verdicts[-1], code
    assert 60 < sum(verdicts) < 240


@pytest.mark.parametrize(
    ("language", "code", "fault"),
    [
        ("python", "pay(1, 'x')\nr = await pay({'amount': 1, 'to': f'{x}'})", None),
        ("python", "pay(**rest); pay(*rest); pay(rest); pay({'amount': 250, **rest})", None),
        ("python", "# pay(250)\nbank.pay(250); 'pay(250)'; pay(1, 'x', [a, b])", None),
        ("python", "def pay(x): ...\npay(250)", None),
        ("python", "draw_it(shape={'kind': kind, 'size': 9})", None),
        ("python", "draw_it(shape={'kind': kind, 'size': 9}, count='two')", "count must be of"),
        ("python", "from tools import pay\n\npay(250, to)", "line 3, where amount must be at most"),
        ("python", "pay(amount=250, **rest)", "250 was given"),
        ("python", "pay(1, 'x', [a, 'b'])", "tags.1 must be one of"),
        ("python", "tools['pay'](1, 'x', [], 4)", "1 more arguments"),
        ("python", "from app import pay as p\np(250, 'x')", "250 was given"),
        ("python", "import app.tools as t\np = t.pay\np(250, 'x')", "250 was given"),
        ("python", "pay = await pay(250, 'x')", "250 was given"),
        ("python", "p = pay\np = print\np(250)\na = b\nb = a.c\na(250)", None),
        ("python", "pay(**{'amount': 250}, to='x')", "250 was given"),
        ("python", "pay(**{'amount': 1})", "to is required"),
        ("python", "pay(amount=1,", "is not valid python (line 1"),
        ("python", "\0", "is not valid python"),
        ("python", "-" * 100_000 + "1", "is not valid python"),
        ("javascript", "pay({amount, to}); pay({...rest}); pay(...rest); pay({[k]: 1})", None),
        ("javascript", "pay({amount: 0x10, /* c */ 'to': `\\u{1F600}\\x41\\n`,})", None),
        ("javascript", "const pay = x => x; pay(250); return pay`250`", None),
        ("javascript", "const {pay} = tools; pay({amount: 1_000, to: `${x}`})", "1000 was given"),
        ("javascript", "pay({...rest, amount: 250})", "250 was given"),
        ("javascript", "tools['draw-it']({count: 1.5})", "count must be of type integer"),
        ("javascript", "const pay = tools.pay; pay(250, 'x')", "250 was given"),
        ("javascript", "const {pay: p} = tools; p(250, 'x')", "250 was given"),
        ("javascript", "import {pay as p} from './t'; p(250, 'x')", "250 was given"),
        ("javascript", "import * as t from './t'; t?.pay(250, 'x')", "250 was given"),
        ("javascript", "import {pay} from 'node:fs'; pay(250)", None),
        ("javascript", "const {pay} = require('fs/promises'); pay(250)", None),
        ("javascript", "let p = pay; p = other; p(250)", None),
        ("javascript", f"pay(0x{'f' * 5000}, 'x'); pay(0250, 'x')", None),
        ("javascript", "1;\npay({amount: 1", "is not valid javascript (line 2"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_programs(language, code, fault):
    said = [str(each) for each in faults_in(code, language)]
    assert (fault in said[0]) if fault else not said


def test_a_program_is_never_run(tmp_path):
    assert faults_in(f"pay(open({str(tmp_path / 'ran')!r}, 'w'), to='long')", "python")
    assert not list(tmp_path.iterdir())
