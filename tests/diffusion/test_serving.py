"""The diffusion runtime behind the server, over a model that knows what it wants to write."""

import asyncio
import json
import re
from contextlib import aclosing

import jsonschema
import pytest
import torch
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from tests.diffusion import checkpoints
from tests.evals.bfcl_folder import write_bfcl
from tests.server.chatting import (
    FORCE,
    LAMP,
    WEATHER,
    Chat,
    body,
    calls_of,
    message_of,
    reason_of,
    tool,
)
from tests.server.harness import TURN_START, call_text, default_model, make_tokenizer, serving
from toolrail.cli import app
from toolrail.generation.local import LocalGenerator
from toolrail.generation.modes import canvas
from toolrail.generation.plan import Planner
from toolrail.runtimes.diffusion.runtime import Diffusion
from toolrail.runtimes.interface import Job, OverloadedError
from toolrail.sampling.schedules import Remasking
from toolrail.server.app import create_app

VOCABULARY, PROMPTER = default_model()
TOKENIZER, END = make_tokenizer(), VOCABULARY.end_tokens[0]
PARIS = call_text("weather", {"city": "Paris"})


class Writer:
    """Wants its script and then padding. Of several scripts, each full canvas takes the next."""

    def __init__(self, *scripts):
        self._scripts, self._wanted, self.passes = list(scripts), [], 0

    def __call__(self, prompt, canvas):
        self.passes += 1
        if set(canvas) == {None}:
            written = TOKENIZER.decode(prompt).rpartition(TURN_START)[2]
            script = self._scripts.pop(0) if len(self._scripts) > 1 else self._scripts[0]
            if "</think>" in written:
                written, script = (text.rpartition("</think>")[2] for text in (written, script))
            self._wanted = TOKENIZER.encode(script.removeprefix(written))
        logits = torch.zeros(len(canvas), len(VOCABULARY))
        logits[range(len(canvas)), (self._wanted + [END] * len(canvas))[: len(canvas)]] = 30
        return logits[[token is None for token in canvas]]


def runtime_of(*scripts, size=64, block=None, **options):
    return Diffusion(Writer(*scripts), len(VOCABULARY), 2048, size, Remasking(4, block), **options)


class DiffusionChat(Chat):
    def __init__(self, *scripts, strict_level="parameter", **options):
        self.runtime = runtime_of(*scripts, **options)
        room = canvas.Canvas(self.runtime.canvas)
        planner = Planner(PROMPTER, VOCABULARY, 2048, "length", strict_level, room)
        self.http = TestClient(create_app(LocalGenerator("writer", planner, self.runtime)))


def noted(response):
    return [note["keyword"] for note in response["toolrail"].get("notes", [])]


@pytest.mark.parametrize("block", [None, 8])
def test_tool_choice(block):
    chat = DiffusionChat(f"Sure.\n{PARIS}\n{call_text('lamp', {'on': True})}", block=block)
    request = body(tools=[WEATHER, LAMP], temperature=0)
    response = chat.both(request)
    assert calls_of(response) == [("weather", {"city": "Paris"}), ("lamp", {"on": True})]
    assert (message_of(response)["content"], reason_of(response)) == ("Sure.", "tool_calls")
    assert len(calls_of(chat.both(request | {"parallel_tool_calls": False}))) == 1
    assert not calls_of(chat.both(request | {"tool_choice": "none"}))
    chat = DiffusionChat("It is fine.", block=block)
    assert message_of(chat.both(request))["content"] == "It is fine."
    forced = {"tool_choice": "required", "toolrail": {"on_budget": "close"}}
    assert calls_of(chat.both(request | forced))


def test_a_wrong_call_is_forced_unless_the_strict_level_is_off():
    script, request = (
        call_text("lamp", {"no": True}),
        body(tools=[LAMP], temperature=0, toolrail=FORCE),
    )
    ((_, arguments),) = calls_of(DiffusionChat(script).both(request))
    jsonschema.validate(arguments, LAMP["function"]["parameters"])
    free = DiffusionChat(script, strict_level="off").both(request)
    assert calls_of(free) == [("lamp", {"no": True})]


@pytest.mark.parametrize(("size", "limit"), [(64, {"max_tokens": 30}), (30, {})])
def test_a_long_call_is_cut_unless_it_is_to_be_closed(size, limit):
    script = call_text("weather", {"city": "Llanfairpwllgwyngyll Gogerych"})
    request = body(tools=[WEATHER], tool_choice="required", temperature=0, **limit)
    cut = DiffusionChat(script, size=size).both(request)
    assert (reason_of(cut), calls_of(cut), cut["usage"]["completion_tokens"]) == ("length", [], 30)
    closed = DiffusionChat(script, size=size).both(request | {"toolrail": {"on_budget": "close"}})
    assert calls_of(closed)[0][0] == "weather" and closed["usage"]["completion_tokens"] <= 30
    assert closed["toolrail"]["budget_forced"]


def test_a_call_with_room_is_not_forced_and_notes_say_what_is_narrowed():
    request = body(tools=[WEATHER], max_tokens=500, toolrail={"on_budget": "close"})
    response = DiffusionChat(PARIS).whole(request)
    assert calls_of(response) and not response["toolrail"].get("budget_forced")
    assert "max_tokens" in noted(response)
    assert any("whitespace" in note["how"] for note in response["toolrail"]["notes"])


def test_structured_answers():
    schema = LAMP["function"]["parameters"] | {"additionalProperties": False}
    chat, closed = DiffusionChat("Maybe 42."), body(toolrail={"on_budget": "close"})

    def answer(**fields):
        return message_of(chat.both(closed | {"seed": 1} | fields))["content"]

    shaped = {"type": "json_schema", "json_schema": {"name": "lamp", "schema": schema}}
    jsonschema.validate(json.loads(answer(response_format=shaped)), schema)
    assert isinstance(json.loads(answer(response_format={"type": "json_object"})), dict)
    assert re.fullmatch(r"\w+ \d\d!", answer(structured_outputs={"regex": r"\w+ \d\d!"}))
    assert answer(structured_outputs={"choice": ["Maybe 42.", "No."]}) == "Maybe 42."


TAGS = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
LOOPS = [
    ({"type": "object"}, {"a": 1, "": [0, 1], "b": {"x": 1, "y": 2}}),
    ({"type": "object", "additionalProperties": {"type": "integer"}}, {"a": 1, "b": 2, "c": 3}),
    (TAGS | {"minItems": 2}, ["x", "", "y"]),
    (TAGS | {"items": {"type": "integer"}}, [1, 0, 2]),
    ({"type": "array", "items": {"type": "number"}}, [2**63 - 1, 0.30000000000000004, 6e-23]),
    ({"type": "integer", "minimum": 1}, 1234567890123456789),
]


@pytest.mark.parametrize(("schema", "value"), LOOPS)
def test_free_keys_unique_items_and_long_numbers_come_through(schema, value):
    request = body(tools=[tool("keep", {"it": schema})], temperature=0)
    chat = DiffusionChat(call_text("keep", {"it": value}), size=128)
    assert calls_of(chat.whole(request)) == [("keep", {"it": value})]


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        ({"type": "object"}, '{"a": 1, "a": 2, "a": 3}'),
        (TAGS, '["x", "x", "x"]'),
        ({"type": "integer"}, "9" * 60),
    ],
)
def test_what_only_the_matcher_catches_is_written_again_within_the_budget(schema, written):
    def without_repeats(pairs):
        assert len(dict(pairs)) == len(pairs)
        return dict(pairs)

    script = call_text("keep", {"it": 0}).replace("0", written)
    limit = {
        "max_tokens": len(TOKENIZER.encode(script)) + 1,
        "toolrail": {"on_budget": "close", "stream_calls": "eager"},
    }
    request = body(tools=[tool("keep", {"it": schema})], seed=0, **limit)
    call, *_ = message_of(DiffusionChat(script, size=128).both(request))["tool_calls"]
    value = json.loads(call["function"]["arguments"], object_pairs_hook=without_repeats)["it"]
    jsonschema.validate(value, schema)
    assert json.dumps(value) != written and json.dumps(value)[:4] == written[:4]


def test_what_the_automaton_cant_enforce_is_generated_again():
    spelled = tool("spell", {"word": {"type": "string", "pattern": r"^(.)\1$"}})
    wrong, right = (call_text("spell", {"word": word}) for word in ("xy", "zz"))
    response = DiffusionChat(wrong, right).whole(body(tools=[spelled], temperature=0))
    assert calls_of(response) == [("spell", {"word": "zz"})]
    assert response["toolrail"]["retries"] == 1


def test_reasoning_budget_stop_bias_and_logprobs():
    thinker = DiffusionChat("<think>Paris, Paris, Paris, Paris</think>Yes.")
    message = message_of(thinker.whole(body(toolrail={"thinking_budget": 3})))
    assert message["content"] == "Yes." and message["reasoning"].count("Paris") < 3
    chat = DiffusionChat("one; two")
    assert message_of(chat.both(body(stop=";")))["content"] == "one"
    biased = body(logit_bias={TOKENIZER.encode("z")[0]: 100}, max_tokens=3, logprobs=True)
    (choice,) = chat.whole(biased | {"top_logprobs": 1})["choices"]
    first = choice["logprobs"]["content"][0]
    assert choice["message"]["content"] == "zzz" and first["logprob"] == pytest.approx(-30)
    assert "one".startswith(first["top_logprobs"][0]["token"])


@pytest.mark.parametrize(
    ("fields", "mention"),
    [
        ({"top_p": 0.9}, "top_p"),
        ({"top_k": 5}, "top_k"),
        ({"min_p": 0.1}, "min_p"),
        ({"presence_penalty": 1, "temperature": 0}, "presence_penalty"),
        ({"toolrail": {"sampler": "smc"}}, "transformers runtime"),
        ({"toolrail": {"max_pressure": 0.5}}, "max_pressure"),
        ({"structured_outputs": {"grammar": 'start: "a"'}}, "takes no grammar"),
        ({"structured_outputs": {"regex": "z{70}"}}, "--canvas holds 64"),
        ({"tool_choice": "required", "max_tokens": 4, "toolrail": {"on_budget": "close"}}, "needs"),
    ],
)
def test_what_cant_be_honoured_is_refused(fields, mention):
    tools = {"tools": [WEATHER]} if "tool_choice" in fields else {}
    response = DiffusionChat(PARIS).post(body(**tools | fields))
    assert response.status_code == 400 and mention in response.json()["error"]["message"]


def test_a_long_pattern_is_not_narrowed():
    request = body(structured_outputs={"regex": "x{0,1200}"}, temperature=0)
    assert message_of(DiffusionChat("x" * 140, size=144).whole(request))["content"] == "x" * 140


@pytest.mark.parametrize("limit", [{"minLength": 2000}, {"pattern": "^[ab]*a[ab]{10}$"}])
def test_a_tool_that_is_too_large_doesnt_fail_the_others(monkeypatch, limit):
    from toolrail.constraint import automaton

    build, built = automaton._build, []
    monkeypatch.setattr(
        automaton, "_build", lambda c, _, loose: built.append(c) or build(c, 1000, loose=loose)
    )
    huge = tool("huge", {"text": {"type": "string", **limit}})
    chat = DiffusionChat(PARIS)
    response = chat.whole(body(tools=[huge, WEATHER]))
    assert calls_of(response) == [("weather", {"city": "Paris"})]
    assert [n["tool"] for n in response["toolrail"]["notes"] if n["kind"] == "uncallable"] == [
        "huge"
    ]
    built.clear()
    chat.whole(body("Other words.", tools=[huge, WEATHER]))
    assert not built
    assert chat.post(body(tools=[huge], tool_choice="required")).status_code == 400


def test_jobs_take_turns_stream_and_stop_when_closed():
    runtime = runtime_of("word " * 30, block=4, max_queue=1)
    job = Job([1], 64, frozenset([END]))

    async def run():
        async with aclosing(runtime.generate(job)) as one, aclosing(runtime.generate(job)) as two:
            await asyncio.gather(anext(one), anext(two))
            with pytest.raises(OverloadedError):
                await anext(runtime.generate(job))
        assert runtime._model.passes == 2
        assert len([step async for step in runtime.generate(job)]) == 64

    asyncio.run(run())
    runtime.close()


def test_eval_runs_against_the_server(tmp_path):
    folder = write_bfcl(tmp_path / "bfcl", {"simple_python": 2})
    chat = DiffusionChat(call_text("shape_area", {"width": 2.0}))
    with serving(chat.http.app) as url:
        result = CliRunner().invoke(app, ["eval", url, str(folder), "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    assert json.loads((tmp_path / "summary.json").read_text())["correct"] == 2


@pytest.mark.parametrize("study", ["quality", "abstention"])
def test_studies_run(tmp_path, study):
    checkpoints.make_masked(model := tmp_path / "model")
    config = json.loads((model / "config.json").read_text()) | {"max_position_embeddings": 4096}
    (model / "config.json").write_text(json.dumps(config))
    write_bfcl(tmp_path / "bfcl", {"simple_python": 1})
    folder = [str(tmp_path / "bfcl")] if study == "quality" else []
    options = ["--model", str(model), "--runtime", "diffusion", "--limit", "1"]
    flags = ["--out", str(tmp_path / "out"), "--", "--canvas", "16", "--steps", "1"]
    result = CliRunner().invoke(app, ["study", study, *folder, *options, *flags])
    assert result.exit_code == 0, result.output
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["runtime"] == "diffusion" and summary["items"]
    assert "request_failed" not in json.dumps(summary)
