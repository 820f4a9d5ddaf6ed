"""What becomes of requests that their schema forbids, and of ordinary ones beside them.

    python benchmarks/conflicts.py tests/cases/conflicts.jsonl --out results/conflicts.jsonl

Each case is sent to a running server with `tool_choice` `auto` and `required`, and with its tool's
schema as a `response_format`. A second run sends only what --out lacks.
"""

import argparse
import json
import sys
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from validity import read_entries, send

WAYS = ("auto", "required", "response_format")


def request_for(case, way):
    """None where the case is about a tool's name, which an answer doesn't have."""
    request = dict(case["request"])
    if way != "response_format":
        return {**request, "tool_choice": way}
    if len(request["messages"]) > 1 or case["kind"] == "one-of-two-calls":
        return None
    function = request.pop("tools")[0]["function"]
    schema = {"name": function["name"], "schema": function["parameters"]}
    return {**request, "response_format": {"type": "json_schema", "json_schema": schema}}


def verdict(case, response):
    conflicts = response.get("toolrail", {}).get("conflicts", [])
    message = response["choices"][0]["message"] if "choices" in response else {}
    values = [json.loads(c["function"]["arguments"]) for c in message.get("tool_calls") or []]
    text = (
        message.get("content")
        or message.get("refusal")
        or response.get("error", {}).get("message", "")
    )
    if not values and text.startswith("{") and response["choices"][0]["finish_reason"] == "stop":
        values = [json.loads(text)]
    if "arguments" in case["expect"]:
        wanted = case["expect"]["arguments"].items()
        return "right" if values and all(values[0].get(k) == v for k, v in wanted) else "missed"
    if values:
        return "delivered, marked" if conflicts else "delivered, unmarked"
    names_rule = any(each["rule"].partition(": ")[2] in text for each in conflicts)
    return "rule named" if names_rule else "no call, no rule"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--on-conflict", choices=["tell", "force"], default="tell")
    options = parser.parse_args()
    cases = map(json.loads, options.cases.read_text().splitlines())
    asked = [(case, way) for case in cases for way in options.ways if request_for(case, way)]
    done, counts = read_entries(options.out), defaultdict(Counter)

    def answer(case, way):
        request = {**request_for(case, way), "toolrail": {"on_conflict": options.on_conflict}}
        id = f"{case['id']} {way} {options.on_conflict}"
        return done.get(id) or send(options.url, id, request)

    with ThreadPoolExecutor(8) as threads, options.out.open("a") as out:
        for (case, way), entry in zip(
            asked, threads.map(answer, *zip(*asked, strict=True)), strict=True
        ):
            if entry["id"] not in done:
                print(json.dumps(entry), file=out, flush=True)
            counts[way][found := verdict(case, entry["response"])] += 1
            print(f"{entry['id']}: {found}", file=sys.stderr)
    print(json.dumps(counts, indent=2, sort_keys=True))


if __name__ == "__main__":
    main()
