"""A support agent's traffic, with faults planted in it and counted as they are planted."""

import json
import random
from collections import Counter

ID = {"order_id": {"type": "string", "description": "The order, as the customer knows it."}}
REFUND = {
    **ID,
    "amount": {"type": "number", "maximum": 100},
    "reason": {"enum": ["damaged", "late"]},
}
MODELS = ("large", "small")
# Each is a change to a right refund, the keyword that it breaks, and what Toolrail does about it.
INVALID = [
    (lambda right: ("refund", {**right, "amount": "19.99"}), "type", "repaired"),
    (lambda right: ("refund", {**right, "reason": "Late"}), "enum", "repaired"),
    (lambda right: ("refund", {**right, "amount": 250}), "maximum", "told"),
    (lambda right: ("refund", {"order_id": right["order_id"]}), "required", "told"),
    (lambda right: ("refund", {**right, "dry_run": True}), "additionalProperties", "told"),
    (lambda right: ("cancel_order", right), "unknown_tool", "told"),
    (lambda right: ("refund", json.dumps(right)[:-1]), "invalid_json", "redrawn"),
]


def tool(name, properties, *required):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


class Traffic:
    """`counts` has totals by name, and invalid calls by ("keyword" | "tool" | "model", name)."""

    def __init__(self, *, other_tools=0, result_words=0):
        self.counts = Counter()
        self._chance = random.Random(0)
        self._padding = " ".join(f"word{n}" for n in range(result_words))
        self._tools = [
            tool("get_order", ID, "order_id"),
            tool("refund", REFUND, "order_id", "amount"),
            *(tool(f"other_{n}", REFUND, "order_id") for n in range(other_tools)),
        ]

    def conversation(self, orders=1):
        """A recording's rows, each of which repeats the history."""
        model = self._chance.choice(MODELS)
        messages = [{"role": "system", "content": f"You handle refunds. {self._padding}"}]
        for _ in range(orders):
            id = f"ORD-{self._chance.randrange(10**9)}"
            messages.append({"role": "user", "content": f"My parcel {id} came late."})
            for name, given, result in self._run(id, model):
                text = given if isinstance(given, str) else json.dumps(given)
                function = {"name": name, "arguments": text}
                call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
                said = {"role": "assistant", "content": None, "tool_calls": [call]}
                yield self._row(model, messages, said, "tool_calls")
                content = f"{result} {self._padding}"
                messages += [said, {"role": "tool", "tool_call_id": call["id"], "content": content}]
                self.counts["calls"] += 1
            said = {"role": "assistant", "content": "That is settled."}
            yield self._row(model, messages, said, "stop")
            messages.append(said)

    def _run(self, id, model):
        look = ("get_order", {"order_id": id}, "Paid.")
        right = {"order_id": id, "amount": 19.99, "reason": "late"}
        roll = self._chance.random()
        if roll < 0.04:  # A loop. The rule allows two.
            self.counts.update(repeated_calls=3, stopped=2)
            return [look] * 4
        if roll < 0.08:
            self.counts.update(ids_from_nowhere=1, stopped=1)
            return [("get_order", {"order_id": f"{id}7"}, "Error: no such order.")]
        if roll < 0.12:
            self.counts.update(stopped=1)
            return [("refund", right, "Error: look the order up first.")]
        if roll < 0.4:
            spoil, keyword, treatment = self._chance.choice(INVALID)
            name, given = spoil(right)
            parts = ("keyword", keyword), ("tool", name), ("model", model)
            self.counts.update(["invalid_calls", treatment, *parts])
            return [look, (name, given, "Error: bad call.")]
        return [look, ("refund", right, "Refunded.")]

    def _row(self, model, messages, said, reason):
        return {
            "version": 1,
            "route": "/v1/chat/completions",
            "request": {"model": model, "messages": list(messages), "tools": self._tools},
            "status": 200,
            "response": {"choices": [{"index": 0, "message": said, "finish_reason": reason}]},
        }


def in_api(row, api):
    """A row of `Traffic`, as a client of that API would have had it."""
    request, said = row["request"], row["response"]["choices"][0]["message"]
    if api == "chat":
        return row
    (system, *history), tools = request["messages"], [t["function"] for t in request["tools"]]
    if api == "responses":
        asked = {"instructions": system["content"], "input": [*map(_item, history)]}
        asked["tools"] = [{"type": "function", **each} for each in tools]
        answered = {"output": [_item(said)]}
    else:
        asked = {"system": system["content"], "messages": [*map(_message, history)]}
        asked["tools"] = [{"name": t["name"], "input_schema": t["parameters"]} for t in tools]
        asked["max_tokens"], answered = 500, _message(said)
    asked["model"] = request["model"]
    return {**row, "route": f"/v1/{api}", "request": asked, "response": answered}


def _item(message):
    match message:
        case {"tool_calls": [call]}:
            return {"type": "function_call", "call_id": call["id"], **call["function"]}
        case {"tool_call_id": id, "content": output}:
            return {"type": "function_call_output", "call_id": id, "output": output}
    return message


def _message(message):
    match message:
        case {"tool_calls": [{"id": id, "function": {"name": name, "arguments": text}}]}:
            given = json.loads(text.removesuffix("}") + "}")  # This API has no broken JSON.
            use = {"type": "tool_use", "id": id, "name": name, "input": given}
            return {"role": "assistant", "content": [use]}
        case {"tool_call_id": id, "content": content}:
            result = {"type": "tool_result", "tool_use_id": id, "content": content}
            return {"role": "user", "content": [result]}
    return message


def counts_in(summary):
    """An audit's summary, in the form of `Traffic.counts`."""
    names = ("calls", "invalid_calls", "repeated_calls", "ids_from_nowhere")
    counts = Counter({name: summary[name] for name in names} | summary["toolrail_would_have"])
    counts.update({("keyword", name): count for name, count in summary["by_keyword"].items()})
    for kind in ("tool", "model"):
        parts = summary[f"by_{kind}"].items()
        counts.update({(kind, name): part["invalid_calls"] for name, part in parts})
    return +counts
