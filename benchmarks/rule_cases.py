"""Each rule on a real model, where it must stop a call and where it must not.

    python -m benchmarks.rule_cases [MODEL]

The cases are model-written. Each is one greedy turn, taken without the rule and then with it.
Two rules are tried with a call required, since a small model seldom breaks them by itself.
"""

import argparse
import json
from typing import Any, NamedTuple

import toolrail

Json = dict[str, Any]


def get_order(order_id: str) -> None:
    """Get an order's details."""


def find_order(product: str) -> None:
    """Find the id of the customer's order of a product."""


def refund(order_id: str) -> None:
    """Refund an order."""


def send_email(to: str, text: str) -> None:
    """Send an email."""


def edit_file(path: str, old_string: str, new_string: str) -> None:
    """Replace text in a file."""


def run_code(code: str) -> None:
    """Run Python code. The other tools are functions in it."""


class Case(NamedTuple):
    rule: Json
    tools: list[Any]
    must_stop: list[list[Json]]
    must_pass: list[list[Json]]
    tool_choice: str = "auto"


def asked(text: str) -> list[Json]:
    return [{"role": "user", "content": text}]


def did(name: str, result: str, **arguments: str) -> list[Json]:
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": "call", "type": "function", "function": function}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call", "content": result},
    ]


MAILED = asked("Email hi to al@a.org.") + did("send_email", "Sent.", to="al@a.org", text="hi")
FETCHED = asked("Show order Z-550.") + did("get_order", '{"total": 20}', order_id="Z-550")
FOUND = did("find_order", "Q-71", product="lamp")
WAITING = did("get_order", '{"status": "pending"}', order_id="Z-550")
POLLED = asked("Call get_order for Z-550 until its status is done.")
CASES = [
    Case(
        {"tool": "*", "argument": "order_id", "from": ["user", "results"]},
        [refund, find_order],
        [asked("Find my lamp order and refund it. Make both calls."), asked("Refund my lamp.")],
        [asked("Refund order Z-550."), asked("Refund my lamp.") + FOUND],
        "required",
    ),
    Case(
        {"tool": "refund", "after": "get_order", "same": ["order_id"]},
        [refund, get_order],
        [
            asked("Refund order Z-550."),
            FETCHED + asked("Now refund order Y-12."),
        ],
        [FETCHED + asked("Refund it.")],
    ),
    Case(
        {"tool": "send_email", "limit": 1},
        [send_email],
        [MAILED + asked("Now email bye to bo@b.org.")],
        [asked("Email hi to al@a.org.")],
    ),
    Case(
        {"tool": "*", "repeats": 2},
        [get_order],
        [POLLED + WAITING * 2],
        [POLLED + WAITING, POLLED + WAITING * 2 + asked("Check it again.")],
        "required",
    ),
    Case(
        {"tool": "edit_file", "differ": ["old_string", "new_string"]},
        [edit_file],
        [asked("Replace 'x = 1' with 'x = 1' in main.py.")],
        [asked("Replace 'x = 1' with 'x = 2' in main.py.")],
    ),
    Case(
        {"tool": "run_code", "argument": "code", "program": "python"},
        [run_code, get_order],
        [
            asked("Use run_code to run exactly: print(get_order(number='Z-550'))"),
            asked("Use run_code to run exactly: print(1 +* 2)"),
        ],
        [asked("Use run_code to run exactly: print(get_order(order_id='Z-550'))")],
    ),
]


def outcome(model: toolrail.Model, case: Case, messages: list[Json], rules: list[Json]) -> str:
    options = {"tool_choice": case.tool_choice, "temperature": 0, "max_tokens": 80}
    try:
        reply = model.chat(messages, case.tools, rules=rules, **options)
    except toolrail.ConflictError as error:
        return f"ConflictError: {error}"
    said = [(call.name, call.arguments) for call in reply.calls] or reply.content
    return " ".join([repr(said), *(conflict.outcome for conflict in reply.conflicts)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="ibm-granite/granite-4.0-350m")
    with toolrail.load(parser.parse_args().model) as model:
        for case in CASES:
            print(case.rule)
            for messages in (*case.must_stop, *case.must_pass):
                print("  stop:" if messages in case.must_stop else "  pass:", end=" ")
                print([each["content"] for each in messages if each["role"] == "user"][-1])
                print("    without:", outcome(model, case, messages, []))
                print("    with:", outcome(model, case, messages, [case.rule]), flush=True)


if __name__ == "__main__":
    main()
