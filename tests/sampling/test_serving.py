"""Samplers and pressure through the server, over a model whose distribution is known."""

import json
import threading
from concurrent.futures import CancelledError
from contextlib import closing

import numpy as np
import pytest
from fastapi.testclient import TestClient

from tests.server.chatting import ROUTE, Chat, body, read_stream, tool
from tests.server.harness import END, TURN_START, call_text, default_model, make_tokenizer
from toolrail.generation.local import LocalGenerator
from toolrail.generation.plan import Planner
from toolrail.generation.samplers import TurnSampler
from toolrail.runtimes.scheduler import Limits, Scheduler
from toolrail.runtimes.transformers.caches import PackedCache
from toolrail.sampling import HMM
from toolrail.server.app import create_app
from toolrail.server.service import Settings

VOCABULARY, PROMPTER = default_model()
SIZE, TOKENIZER = len(VOCABULARY), make_tokenizer()
DIAL = tool("dial", {"room": {"type": "string"}, "level": {"type": "integer", "maximum": 10}})
FLAT = HMM([1], [[1]], np.full((1, SIZE), 1 / SIZE))


def dial(level, room="hall"):
    return call_text("dial", {"level": level, "room": room})


class Mixture:
    """A backend that writes one of its turns. Pushed off them, it goes on with the nearest."""

    batches = True

    def __init__(self, turns):
        self.turns = [TOKENIZER.encode(turn + END) for turn in turns]
        self.fed = 0

    def new_cache(self):
        return PackedCache()

    def forward(self, feeds):
        for cache, tokens, _ in feeds:
            cache.tokens += tokens
            self.fed += len(tokens)
        return [self.row(cache.tokens)[None][:wanted] for cache, _, wanted in feeds]

    def row(self, tokens):
        said = TOKENIZER.decode(tokens).rpartition(TURN_START)[2]
        weights = np.full(SIZE, 1e-20, np.float32)
        for turn in self.turns:
            for place, token in enumerate(turn):
                before = b"".join(VOCABULARY.token_bytes[t] for t in turn[:place]).decode()
                weights[token] += (before == said) + 1e-9 * (before.replace("75", "7") == said)
        return np.log(weights)


@pytest.fixture
def serve():
    runtimes = []

    def start(*turns, hmm=None, settings=None, max_branches=16):
        backend = Mixture(turns)
        limits = Limits(4096, SIZE, SIZE, 16, 16, 64, 1 << 20, max_branches)
        runtimes.append(Scheduler(backend, limits, None))
        generator = LocalGenerator("toy", Planner(PROMPTER, VOCABULARY, 4096), runtimes[-1], hmm)
        http = TestClient(create_app(generator, settings))
        http.backend, http.runtime = backend, runtimes[-1]
        return http

    yield start
    for runtime in runtimes:
        runtime.close()


def ask(http, seed=0, fields=None, **options):
    request = body(tools=[DIAL], seed=seed, max_tokens=99, toolrail=options) | (fields or {})
    return http.post(ROUTE, json=request)


def calls_in(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]["tool_calls"]


def levels_in(response):
    return [json.loads(call["function"]["arguments"])["level"] for call in calls_in(response)]


def test_pressure_names_the_overruled_argument_of_each_call(serve, tmp_path):
    record = tmp_path / "record.jsonl"
    http = serve(dial(3, 'a", {b') + "\n" + dial(75), settings=Settings(record=record))
    response = ask(http, on_conflict="force")
    assert levels_in(response) == [3, 7]
    pressure = response.json()["toolrail"]["pressure"]
    assert [pressure[call["id"]] for call in calls_in(response)] == [
        {"removed": 0, "argument": None, "argument_removed": 0},
        {"removed": 1, "argument": "level", "argument_removed": 1},
    ]
    assert json.loads(record.read_text())["response"]["toolrail"]["pressure"] == pressure
    assert 'toolrail_call_pressure_sum{part="argument"} 1.0' in http.get("/metrics").text


def test_pressure_is_the_probability_removed(serve):
    http = serve(dial(7), dial(75), dial(75), dial(75))
    [pressure] = ask(http, on_conflict="force").json()["toolrail"]["pressure"].values()
    assert pressure == {"removed": 0.75, "argument": "level", "argument_removed": 0.75}


def test_a_forced_call_is_not_pressure(serve):
    http = serve(*["No."] * 9, dial(3))
    response = ask(http, fields={"tool_choice": "required"})
    assert [each["removed"] for each in response.json()["toolrail"]["pressure"].values()] == [0]


def test_a_runtime_that_shows_logits_says_what_the_model_wanted(serve):
    response = ask(serve(dial(75)), fields={"temperature": 0}, on_conflict="error")
    (conflict,) = response.json()["toolrail"]["conflicts"]
    assert (response.status_code, conflict["pointer"], conflict["wanted"]) == (422, "/level", 75)


def test_a_value_that_was_only_sampled_is_drawn_again_before_the_model_is_told(serve):
    http = serve(dial(75), *[dial(3)] * 2)
    responses = [ask(http, seed) for seed in range(12)]
    redrawn = [r for r in responses if r.json()["toolrail"].get("retries") == 1]
    assert redrawn and all(levels_in(response) == [3] for response in redrawn)


@pytest.mark.parametrize("sampler", ["retry", "smc", "pgcd"])
def test_samplers_find_the_call_that_the_model_meant(serve, sampler):
    http = serve(dial(75), dial(3), hmm=FLAT)
    assert {levels_in(ask(http, seed, on_conflict="force"))[0] for seed in range(6)} == {3, 7}
    responses = [ask(http, seed, {"tool_choice": "required"}, sampler=sampler) for seed in range(4)]
    assert all(levels_in(response) == [3] for response in responses)
    report = responses[0].json()["toolrail"]
    assert report["sampler"]["method"] == sampler
    assert ("notes" in report) == (sampler == "pgcd")
    assert responses[1].json()["usage"]["prompt_tokens_details"]["cached_tokens"] > 100


def test_retry_streams_and_says_when_it_falls_back(serve):
    http = serve("Sure.\n" + dial(75))
    chunks = read_stream(ask(http, fields={"stream": True}, sampler="retry", attempts=1).text)
    assert chunks[-1]["toolrail"]["sampler"] == {
        "method": "retry",
        "rejections": 1,
        "fell_back": True,
    }


@pytest.mark.parametrize("options", [{"sampler": "gcd"}, {"sampler": "pgcd", "particles": 2}])
def test_budget_aware_samplers_close_the_call_and_say_so(serve, options):
    http = serve(dial(3, "a very long name for a room, is it not?"), hmm=FLAT)
    fields = {"max_tokens": 40, "tool_choice": "required"}
    response = ask(http, fields=fields, **options)
    assert response.json()["toolrail"]["budget_forced_calls"] == [calls_in(response)[0]["id"]]


def test_particles_share_the_prompt_and_each_common_token(serve):
    http = serve(dial(3))
    usage = ask(http, sampler="smc", particles=16).json()["usage"]
    assert http.backend.fed == usage["total_tokens"] - 1


def test_an_abandoned_sampler_stops(serve):
    runtime, stop = serve(dial(3)).runtime, threading.Event()
    with closing(runtime.branches([1, 2], stop)) as model:
        assert model([[1, 2]]).shape == (1, SIZE)
        stop.set()
        with pytest.raises(CancelledError):
            model([[1, 2, 3]])


@pytest.mark.parametrize(
    ("options", "fields", "param"),
    [
        ({"sampler": "beam"}, {}, "toolrail.sampler"),
        ({"sampler": "pgcd"}, {}, "toolrail.sampler"),
        ({"particles": 4}, {}, "toolrail.particles"),
        ({"sampler": "smc", "particles": 17}, {}, "toolrail.particles"),
        ({"sampler": "smc", "scope": "turn"}, {}, "toolrail.scope"),
        ({"sampler": "gcd", "on_budget": "length"}, {}, "toolrail.on_budget"),
        ({"max_pressure": 0.5}, {}, "toolrail.max_pressure"),
        ({"sampler": "smc", "on_conflict": "tell"}, {}, "toolrail.on_conflict"),
        ({"sampler": "smc"}, {"temperature": 0}, "temperature"),
        ({"sampler": "retry"}, {"top_p": 0.9}, "top_p"),
        ({"sampler": "retry"}, {"logprobs": True}, "logprobs"),
    ],
)
def test_what_cannot_be_done_is_refused(serve, options, fields, param):
    response = ask(serve(dial(3)), fields=fields, **options)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_a_runtime_refuses_what_it_cannot_support(serve):
    assert ask(serve(dial(3), max_branches=0), sampler="smc").status_code == 400
    blind = Chat(dial(3)).http
    assert "runtime" in ask(blind, sampler="retry").json()["error"]["message"]
    assert levels_in(ask(blind, sampler="gcd")) == [3]


def test_a_requests_choices_leave_sampler_threads_to_others(serve, monkeypatch):
    running, counts, work = [], [], TurnSampler._work

    def counted(sampler, *args):
        running.append(sampler)
        counts.append(len(running))
        work(sampler, *args)
        running.remove(sampler)

    monkeypatch.setattr(TurnSampler, "_work", counted)
    response = ask(serve(dial(3)), fields={"n": 4}, sampler="retry")
    assert len(response.json()["choices"]) == 4 and max(counts) <= 2
