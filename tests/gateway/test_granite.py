"""The default model without masks, alone and behind the gateway."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import jsonschema
import pytest

from tests.server.chatting import body, tool
from tests.server.harness import serve_command

pytestmark = pytest.mark.model

ALARM = tool(
    "set_alarm",
    {
        "time": {"type": "string", "pattern": "^([01][0-9]|2[0-3]):[0-5][0-9]$"},
        "volume": {"type": "integer", "minimum": 1, "maximum": 5},
        "day": {"enum": ["mon", "tue", "wed", "thu", "fri"]},
    },
    description="Set an alarm.",
)
QUESTIONS = [
    "Set an alarm for Monday at 7 am, volume 3.",
    "Set a loud alarm for Friday at half past six.",
    "Set an alarm for Tuesday at 9:15 pm, at 60% volume.",
    "Set a quiet alarm for noon on Saturday.",
]
SEEDS = range(2)


def verdict(response):
    if response.status_code == 422:
        return "refused"
    calls = response.raise_for_status().json()["choices"][0]["message"].get("tool_calls")
    if not calls:
        return "no call"
    schema = jsonschema.Draft202012Validator(ALARM["function"]["parameters"])
    functions = [call["function"] for call in calls]
    valid = all(
        f["name"] == "set_alarm" and schema.is_valid(json.loads(f["arguments"])) for f in functions
    )
    return "valid" if valid else "invalid"


def tally(url):
    requests = [
        body(question, tools=[ALARM], seed=seed, temperature=1, max_tokens=64)
        for question in QUESTIONS
        for seed in SEEDS
    ]
    with httpx.Client(base_url=url, timeout=600) as http, ThreadPoolExecutor(len(requests)) as pool:
        responses = pool.map(lambda request: http.post("/chat/completions", json=request), requests)
        return Counter(map(verdict, responses))


def test_the_gateway_stops_the_invalid_calls_of_an_unmasked_model(tmp_path):
    unmasked = ("--tool-strict-level", "off", "--", "--threads", "1")
    with (
        serve_command(tmp_path / "model", *unmasked) as upstream,
        serve_command(tmp_path / "gateway", "--upstream", upstream) as gateway,
    ):
        alone, behind = tally(upstream), tally(gateway)
    print(f"alone: {dict(alone)}; behind the gateway: {dict(behind)}")
    assert alone["invalid"] > 0 == behind["invalid"]
    assert behind["valid"] >= alone["valid"]
