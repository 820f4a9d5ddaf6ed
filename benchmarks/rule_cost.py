"""What a rule check costs, by the length of the history.

    python -m benchmarks.rule_cost

Each check starts from the bare messages, as a request's does, and is timed in CPU time.
"""

import json
import statistics
import time
import timeit

from toolrail.chat.conversation import Assistant, Message, ToolCall, ToolResult, User
from toolrail.chat.rules import read_rules
from toolrail.schema import Tool
from toolrail.turn.rules.breaches import Judge
from toolrail.turn.rules.past import Past

LENGTHS = (30, 300, 3000)
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}}
TOOLS = {name: Tool(name, None, SCHEMA) for name in ("get_order", "refund")}
RULES = {
    "from": {"argument": "order_id", "from": ["user", "results"]},
    "after, same": {"after": "get_order", "same": ["order_id"]},
    "limit": {"limit": 10_000},
    "repeats": {"repeats": 2},
    "differ": {"differ": ["order_id", "code"]},
    "program": {"argument": "code", "program": "python"},
}


def history(calls: int) -> list[Message]:
    """One request, and then lookups and refunds in turn, each with a result of 200 characters."""
    messages: list[Message] = [User("Refund every order that was lost.")]
    for index in range(calls):
        order = {"order_id": f"Z-{index // 2}"}
        call = ToolCall(f"call_{index}", list(TOOLS)[index % 2], json.dumps(order))
        result = json.dumps({**order, "note": "lost in transit, " * 10})
        messages += [Assistant(calls=(call,)), ToolResult(call.id, result)]
    return messages


def milliseconds(checks: list[dict[str, object]], messages: list[Message]) -> float:
    """The median for the slowest of the oldest id, the newest and an invented one."""
    rules = read_rules({"tool": "refund", **check} for check in checks)

    def median(order: str) -> float:
        values = {"order_id": order, "code": f"print(get_order(order_id={order!r}))"}
        calls = [ToolCall("new", "refund", json.dumps(values))]
        timer = timeit.Timer(
            lambda: Judge(rules, Past(messages), TOOLS).breaches(calls), timer=time.thread_time
        )
        return 1000 * statistics.median(timer.repeat(repeat=31, number=1))

    return max(map(median, ("Z-0", f"Z-{len(messages) // 4 - 1}", "Q-1")))


def main() -> None:
    histories = [history(calls) for calls in LENGTHS]
    print("| Rule |", " | ".join(f"{calls:,} calls" for calls in LENGTHS), "|")
    print("|---" * (len(LENGTHS) + 1) + "|")
    rows = {name: [check] for name, check in RULES.items()} | {"all six": list(RULES.values())}
    for name, checks in rows.items():
        times = (f"{milliseconds(checks, messages):.2f} ms" for messages in histories)
        print(f"| {name} |", " | ".join(times), "|")


if __name__ == "__main__":
    main()
