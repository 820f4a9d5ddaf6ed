"""No request gets a 500: neither Schemathesis's, nor a good one with a value gone wrong."""

import copy
import json
import os
import random

import pytest

from tests.server.chatting import CASES, LAMP, ROUTE, Chat, body
from tests.server.harness import call_text, scripted_generator, serving
from toolrail.server.app import create_app

hypothesis = pytest.importorskip("hypothesis")
schemathesis = pytest.importorskip("schemathesis")

EXAMPLES = int(os.environ.get("TOOLRAIL_FUZZ_EXAMPLES", 8))
ROUTES = ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens"]


@pytest.fixture(scope="module")
def api():
    generator = scripted_generator(f"Hi.\n{call_text('a', {})}", context_length=1500)
    with serving(create_app(generator)) as url:
        yield schemathesis.openapi.from_url(url.replace("/v1", "/openapi.json"))


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode), ids=lambda mode: mode.value)
@pytest.mark.parametrize("route", ROUTES)
def test_no_server_error(api, route, mode):
    @hypothesis.given(api[route]["POST"].as_strategy(generation_mode=mode))
    @hypothesis.settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate],
    )
    def check(case):
        response = case.call(timeout=120)
        assert response.status_code < 500 and "internal_error" not in response.text

    check()


ODD_VALUES = [
    *(
        None,
        True,
        0,
        -1,
        1e-320,
        1e308,
        10**30,
        "",
        " ",
        "\0",
        "\x7f",
        "\ud800",
        "<|im_end|>",
        "\\",
    ),
    *('"\\ud800"', '{"a": NaN}', "[" * 5000, [], [[]], [""], {}, {"$ref": "#"}, {"type": []}, LAMP),
    json.loads('{"items":' * 400 + "{}" + "}" * 400),
]
CUSTOM = {
    "name": "a",
    "format": {"type": "grammar", "grammar": {"syntax": "regex", "definition": "a+"}},
}
GOOD_REQUESTS = [
    *(case["request"] for case in CASES),
    body(structured_outputs={"choice": ["a", "b"]}, temperature=1, seed=1, logprobs=True, n=2),
    body(structured_outputs={"grammar": 'start: "a"'}, toolrail={"on_budget": "close"}, stop=["a"]),
    body(structured_outputs={"json": "{}"}, chat_template_kwargs={"a": 1}, logit_bias={"1": 1}),
    body(structured_outputs={"regex": "a"}, toolrail={"thinking_budget": 1, "clean_history": True}),
    body(tools=[{"type": "custom", "custom": CUSTOM}], tool_choice="required", max_tokens=60),
]


def slots(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from slots(item)


def test_one_odd_value_in_a_good_request():
    chance = random.Random(0)
    with Chat("Hi.", context_length=1500).http as http:
        for _ in range(EXAMPLES * 30):
            request = copy.deepcopy(chance.choice(GOOD_REQUESTS))
            holder, key = chance.choice(list(slots(request)))
            holder[key] = chance.choice(ODD_VALUES)
            response = http.post(ROUTE, content=json.dumps(request))
            assert "internal_error" not in response.text, json.dumps(request)[:2000]
