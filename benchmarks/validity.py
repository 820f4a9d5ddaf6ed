"""How many of a running server's tool calls are valid, on requests from BFCL.

    python benchmarks/validity.py BFCL_FOLDER --out responses.jsonl

The folder holds the Berkeley Function Calling Leaderboard's BFCL_v4_*.json files. Responses are
appended to --out as they arrive, and a second run sends only what is missing. `jsonschema` is the
judge, and shares no code with the masks.
"""

import argparse
import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from decimal import Decimal
from pathlib import Path

import httpx
import jsonschema

from toolrail.evals.bfcl import read_items


def read_requests(folder, count):
    items = [item for item in read_items(folder) if item.wants_call][:count]
    return {item.id: {**item.request(), "seed": seed} for seed, item in enumerate(items)}


def is_valid(function, tools):
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    try:
        arguments = json.loads(function["arguments"], parse_float=exact_number)
        jsonschema.validate(arguments, schemas[function["name"]])
    except (ValueError, KeyError, jsonschema.ValidationError):
        return False
    return True


def exact_number(text):
    number = Decimal(text)
    return int(number) if number == number.to_integral_value() else number


def summarise(entries):
    counts = Counter(requests=len(entries))
    for entry in entries:
        if "error" in (response := entry["response"]):
            counts["errors"] += 1
            continue
        (choice,) = response["choices"]
        calls = choice["message"].get("tool_calls") or []
        unread = "<tool_call>" in (choice["message"]["content"] or "")
        counts.update(
            {
                f"finished_by_{choice['finish_reason']}": 1,
                "calls": len(calls),
                "valid_calls": sum(
                    is_valid(c["function"], entry["request"]["tools"]) for c in calls
                ),
                "responses_with_markup_in_content": int(unread),
                "calls_closed_by_budget": len(
                    response.get("toolrail", {}).get("budget_forced_calls", ())
                ),
            }
        )
    return dict(sorted(counts.items()))


def read_entries(path):
    entries = {}
    for line in path.read_text().splitlines() if path.exists() else ():
        try:
            entry = json.loads(line)
        except ValueError:  # A blank line, or one torn by an interruption.
            continue
        entries[entry["id"]] = entry
    return entries


def send(url, id, request):
    response = httpx.post(f"{url}/chat/completions", json=request, timeout=None)
    return {"id": id, "request": request, "response": response.json()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1")
    parser.add_argument("--requests", type=int, default=60)
    parser.add_argument("--concurrency", type=int, default=8)
    parser.add_argument("--temperature", type=float, default=1.0)
    parser.add_argument("--tool-choice", choices=["auto", "required"], default="auto")
    parser.add_argument("--max-tokens", type=int, default=256)
    options = parser.parse_args()
    fields = {name: getattr(options, name) for name in ("temperature", "tool_choice", "max_tokens")}
    requests = {id: r | fields for id, r in read_requests(options.folder, options.requests).items()}
    done = {
        id: e for id, e in read_entries(options.out).items() if e["request"] == requests.get(id)
    }
    with ThreadPoolExecutor(options.concurrency) as threads, options.out.open("a") as out:
        sent = [
            threads.submit(send, options.url, id, requests[id]) for id in requests if id not in done
        ]
        for future in as_completed(sent):
            entry = future.result()
            done[entry["id"]] = entry
            print("\n" + json.dumps(entry), end="", file=out, flush=True)
            print(f"{len(done)}/{len(requests)} {entry['id']}", file=sys.stderr)
    print(json.dumps(summarise(list(done.values())), indent=2))


if __name__ == "__main__":
    main()
