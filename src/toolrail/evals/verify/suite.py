"""The built-in requests. A language model wrote them, to tempt the faults that servers let by."""

from __future__ import annotations

import json
import tomllib
from importlib.resources import files

from toolrail.evals.verify.requests import Request
from toolrail.files import Json

MAX_TOKENS = 4096  # Room for a model that reasons first.


def suite() -> list[Request]:
    """Each case twice, streamed and not. The first half already holds every case once."""
    written = tomllib.loads(files(__package__).joinpath("suite.toml").read_text(encoding="utf-8"))
    return [
        Request(name, {**_body(case, written["tools"]), "stream": (number + round) % 2 == 1})
        for round in range(2)
        for number, (name, case) in enumerate(written["cases"].items())
    ]


def _body(case: Json, tools: Json) -> Json:
    functions = [
        {"name": name, **tools[name], "parameters": json.loads(tools[name]["parameters"])}
        for name in case["tools"]
    ]
    return {
        "messages": [
            *json.loads(case.get("history", "[]")),
            {"role": "user", "content": case["ask"]},
        ],
        "tools": [{"type": "function", "function": function} for function in functions],
        "max_tokens": MAX_TOKENS,
        **case.get("fields", {}),
    }
