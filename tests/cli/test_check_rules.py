"""`toolrail check --rules`."""

import json

import pytest
from typer.testing import CliRunner

from tests.logs.planted import ID, tool
from toolrail.cli import app

TOOLS = [tool("get_order", ID), tool("refund", ID)]
RULES = """
[[rule]]
tool = "*"
argument = "order_id"
from = ["user", "results"]

[[rule]]
tool = "refund"
after = "get_order"
same = ["order_id"]
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(rows, *flags, rules=RULES):
        (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
        (tmp_path / "rules.toml").write_text(rules)
        return CliRunner().invoke(app, ["check", "log.jsonl", "--rules", "rules.toml", *flags])

    return run


def recording(*turns, tools=TOOLS):
    """One conversation about order A-1. A turn is a list of (tool, order)."""
    messages = [{"role": "user", "content": "Refund A-1."}]
    for turn in turns:
        functions = [{"name": n, "arguments": json.dumps({"order_id": o})} for n, o in turn]
        calls = [
            {"id": f"c{len(messages) + at}", "type": "function", "function": function}
            for at, function in enumerate(functions)
        ]
        said = {"role": "assistant", "tool_calls": calls}
        yield {
            "route": "/v1/chat/completions",
            "request": {"messages": messages, "tools": tools},
            "response": {"choices": [{"message": said}]},
        }
        results = [{"role": "tool", "tool_call_id": c["id"], "content": "ok"} for c in calls]
        messages = [*messages, said, *results]


TURNS = (
    [("refund", "A-1")],
    [("get_order", "A-1")],
    [("refund", "A-1"), ("refund", "Z-9")],
)


def stops(result):
    stopped = json.loads(result.stdout)["rules"]["stopped"]
    return [(each["row"], each["call_id"], each["rule"]) for each in stopped]


def test_each_stopped_call_has_its_row_and_its_rule(check):
    result = check(recording(*TURNS), "--json")
    assert result.exit_code == 0
    expected = [("log.jsonl:1", "c1", 2), ("log.jsonl:3", "c6", 1), ("log.jsonl:3", "c6", 2)]
    assert stops(result) == expected
    output = check(recording(*TURNS)).stdout
    assert 'log.jsonl:1: refund: get_order with order_id="A-1" must succeed first' in output
    assert "2 of 4 calls would have been stopped" in output


def test_a_call_that_later_requests_repeat_is_judged_once(check):
    requests = [row["request"] for row in recording(*TURNS)]
    assert stops(check(requests, "--json")) == [("log.jsonl:2", "c1", 2)]


def test_a_row_whose_history_is_stored_elsewhere_is_not_judged(check):
    call = {"type": "function_call", "call_id": "c", "name": "refund", "arguments": "{}"}
    request = {"input": "Go on.", "tools": [{"type": "function", **TOOLS[1]["function"]}]}
    rows = [
        {"route": "/v1/responses", "request": request | more, "response": {"output": [call]}}
        for more in ({"previous_response_id": "resp_1"}, {})
    ]
    result = check(rows, "--json")
    assert stops(result) == [("log.jsonl:2", "c", 2)]
    assert "refers to stored items, skipped: 1" in result.stderr


@pytest.mark.parametrize(
    ("wrong", "right", "said"),
    [
        ('"get_odrer"', '"get_order"', "In rule 2, no tool is named get_odrer."),
        ('= "id"', '= "order_id"', "In rule 1, * has no argument named id."),
    ],
)
def test_a_rule_that_guards_nothing_fails_the_check(check, wrong, right, said):
    assert check([TOOLS]).exit_code == 0
    result = check([TOOLS], rules=RULES.replace(right, wrong))
    assert result.exit_code == 1 and said in result.stdout
    assert "stopped" not in result.stdout


def test_an_argument_of_any_version_of_a_tool_fits(check):
    older = [TOOLS[0], tool("refund", {"number": {}})]
    assert check([*recording([]), *recording([], tools=older)]).exit_code == 0


def test_a_bad_rule_names_its_file_and_place(check):
    result = check([TOOLS], rules=RULES.replace("same", "sane"))
    assert result.exit_code == 2 and "rules.toml: rule 2: sane" in result.stderr
