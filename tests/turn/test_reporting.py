"""A conflict in each format and API, and in the server's own records."""

import json
import logging

import pytest
from typer.testing import CliRunner

from tests.apis.clients import Messages, Responses, user
from tests.server.chatting import (
    FORCE,
    Chat,
    body,
    calls_of,
    message_of,
    reason_of,
    reassemble,
    tool,
)
from tests.server.harness import call_text, scripted_generator, serving
from tests.server.test_formats import every_format, model, turn
from tests.turn.test_policies import ASK, CAPPED, REFUND, TOO_MUCH
from toolrail.cli import app
from toolrail.generation import refusals
from toolrail.server import exchange
from toolrail.server.app import create_app
from toolrail.server.service import Settings

SCHEMA = REFUND["function"]["parameters"]
IN_RESPONSES = {"input": ASK, "tools": [{"type": "function", **REFUND["function"]}]}
IN_MESSAGES = {"messages": [user(ASK)], "tools": [{"name": "refund", "input_schema": SCHEMA}]}


@every_format
def test_what_the_model_wanted_is_read_in_every_format(format):
    def conflicts(*call):
        chat = Chat(turn(format, *call), model=model(format))
        options = {"tool_choice": "required", "toolrail": {"on_conflict": "error"}}
        found = chat.post(body(ASK, tools=[REFUND], max_tokens=300, **options)).json()["toolrail"]
        return [(each["pointer"], each["wanted"]) for each in found["conflicts"]]

    assert conflicts(*TOO_MUCH) == [("/amount", 250)]
    assert conflicts("archive", CAPPED[1]) == [("", "archive")]
    assert conflicts("refund", {"order": "7", "amount": 5, "why": ["x"]}) == [("/why", ["x"])]


def test_responses_and_messages_decline_in_their_own_shapes():
    script = call_text(*TOO_MUCH)
    response, message = Responses(script).both(**IN_RESPONSES), Messages(script).both(**IN_MESSAGES)
    assert [item["type"] for item in response["output"]] == ["message"]
    assert (message["stop_reason"], len(message["content"])) == ("end_turn", 1)
    assert response["toolrail"]["conflicts"] == message["toolrail"]["conflicts"] != []
    failed = Responses(script).events(**IN_RESPONSES, tool_choice="required")
    assert failed[-1]["response"]["error"]["code"] == "invalid_prompt"
    refused = Messages(script).post(**IN_MESSAGES, tool_choice={"type": "any"})
    assert refused.status_code == 422 and refused.json()["toolrail"]["conflicts"]


def test_responses_and_messages_refuse_an_answer_in_their_own_shapes():
    script, format = json.dumps(TOO_MUCH[1]), {"type": "json_schema", "schema": SCHEMA}
    response = Responses(script).both(input=ASK, text={"format": {**format, "name": "a"}})
    assert "at most 100" in response["output"][0]["content"][0]["refusal"]
    message = Messages(script).both(messages=[user(ASK)], output_config={"format": format})
    assert message["stop_reason"] == "refusal" and "at most 100" in message["content"][0]["text"]


def test_the_log_the_metrics_and_the_recording_have_it(tmp_path, caplog):
    record = tmp_path / "record.jsonl"
    chat = Chat(call_text(*TOO_MUCH), Settings(record=record, on_conflict="error"))
    with caplog.at_level(logging.INFO, "toolrail"):
        assert chat.post(body(ASK, tools=[REFUND])).status_code == 422
    assert 'conflict declined: tool="refund" pointer="/amount" wanted=250' in caplog.text
    metrics = chat.http.get("/metrics").text
    assert 'toolrail_conflicts_total{keyword="maximum",outcome="declined"} 1' in metrics
    assert json.loads(record.read_text())["response"]["toolrail"]["conflicts"][0]["wanted"] == 250


@pytest.mark.parametrize("limit", [30, 200])
def test_a_stream_shows_nothing_of_a_cut_or_refused_call(limit):
    request = body(ASK, tools=[REFUND], max_tokens=limit, logprobs=True)
    chunks = Chat(f"Fine.\n{call_text(*TOO_MUCH)}").chunks(request)
    entries = [
        e for c in chunks[:-1] for e in c["choices"][0].get("logprobs", {}).get("content", ())
    ]
    assert not reassemble(chunks)["calls"] and "".join(e["token"] for e in entries) == "Fine."


def test_a_held_call_keeps_the_line_alive_with_events(monkeypatch):
    monkeypatch.setattr(exchange, "KEEP_ALIVE_SECONDS", 0.002)
    script = call_text(*CAPPED)
    chunks = Chat(script, delay=0.001).chunks(body(tools=[REFUND]))
    assert chunks[1]["choices"][0]["delta"] == {} and reassemble(chunks)["calls"]
    kinds = [event["type"] for event in Responses(script, delay=0.001).events(**IN_RESPONSES)]
    assert kinds.count("response.in_progress") > 1
    assert "event: ping" in Messages(script, delay=0.001).post(**IN_MESSAGES, stream=True).text


@pytest.mark.parametrize(("text", "is_called"), [("Any tags.", True), ("Tag it zz.", False)])
def test_a_model_that_runs_away_past_a_refusal_is_stopped(monkeypatch, text, is_called):
    monkeypatch.setattr(refusals, "OPEN_TOKENS", 20)
    tags = tool("tag", {"tags": {"type": "array", "maxItems": 2}}, strict=True)
    chat = Chat(call_text("tag", {"tags": ["zz"] * 1000}))
    response = chat.post(body(text, tools=[tags], tool_choice="required", temperature=0))
    assert response.status_code == (200 if is_called else 422) and chat.runtime.steps < 500


def test_a_valid_value_that_masks_cannot_write_arrives_as_it_was_written():
    arguments = {"n": int("9" * 40), "text": "a\nb"}
    script = call_text("keep", arguments).replace("\\n", "\n")
    keep = tool("keep", {"n": {"type": "integer"}, "text": {"type": "string"}})
    response = Chat(script).both(body(tools=[keep]))
    assert calls_of(response) == [("keep", arguments)] and "toolrail" not in response


def test_a_right_answer_amid_words_is_a_slip_of_form():
    request = body("Is 1002 right?", structured_outputs={"regex": "[0-9]{4}"})
    response = Chat("1002 is right.").both(request)
    assert (message_of(response)["content"], reason_of(response)) == ("1002", "stop")
    assert [each["outcome"] for each in response["toolrail"]["conflicts"]] == ["forced"]


@pytest.mark.parametrize("stream", [False, True])
def test_the_verifier_reports_what_was_wanted_and_what_was_delivered(tmp_path, stream):
    ways = [{}, {"tool_choice": "required"}, {"toolrail": FORCE}]
    lines = [json.dumps(body(ASK, tools=[REFUND], stream=stream, **way)) for way in ways]
    (requests := tmp_path / "requests.jsonl").write_text("\n".join(lines))
    with serving(create_app(scripted_generator(call_text(*TOO_MUCH)))) as url:
        CliRunner().invoke(app, ["verify", url, str(requests), "--out", str(tmp_path)])
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["conflicts"], summary["retried"]) == ({"declined": 2, "forced": 1}, 0)
    assert "refund/amount: 250" in (tmp_path / "report.html").read_text()
