"""`toolrail audit`, on planted faults and on what real logging packages wrote."""

import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.evals.scripted import completion, summary_in, toolrail, write_lines
from tests.logs import shapes
from tests.logs.planted import Traffic, counts_in, in_api, tool
from tests.logs.shapes import RECORDED, SAMPLES
from toolrail.chat.rules import read_rules
from toolrail.logs.neutral import ConversationReader
from toolrail.logs.reader import log_files, read_rows
from toolrail.logs.turns import read_turns
from toolrail.turn.review import call_violations
from toolrail.turn.rules.breaches import Judge
from toolrail.turn.rules.past import Past

STORED = Path(__file__).parent / "sample_audit"


def audit(folder, log, *flags):
    """The summary, without what describes the log itself."""
    path = log if isinstance(log, Path) else write_lines(folder / "log.jsonl", log)
    run = toolrail("audit", path, "--out", folder / "out", *flags)
    assert run.exit_code == 0, run.output
    return {name: value for name, value in summary_in(folder / "out").items() if name != "log"}


def row(tools, response, *messages, **fields):
    request = {"messages": [{"role": "user", "content": "Go."}, *messages], "tools": tools}
    return {"route": "/v1/chat/completions", "request": request | fields, "response": response}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    traffic, folder = Traffic(), tmp_path_factory.mktemp("planted")
    rows = [each for _ in range(70) for each in traffic.conversation(orders=2)]
    return traffic.counts, rows, folder, audit(folder, rows)


def test_every_planted_fault_is_counted_exactly(planted):
    counts, _, _, summary = planted
    assert counts_in(summary) == counts and len(summary["by_keyword"]) == 7
    valid = 1 - counts["invalid_calls"] / counts["calls"]
    assert summary["clean_50_call_task"] == pytest.approx(valid**50)


def test_the_same_traffic_in_another_api_gives_the_same_audit(planted, tmp_path):
    _, rows, _, summary = planted
    assert audit(tmp_path, [in_api(each, "responses") for each in rows]) == summary


def test_the_proposed_rules_stop_what_the_audit_says_when_the_server_applies_them(planted):
    _, _, folder, summary = planted
    rules = read_rules(folder / "out" / "proposed-rules.toml")
    sources = {"argument": "order_id", "from": ["user", "system", "results"]}
    assert [rule.model_dump(exclude_none=True) for rule in rules] == [
        {"tool": "*", "repeats": 2},
        {"tool": "get_order", **sources},
        {"tool": "refund", **sources},
        {"tool": "refund", "after": "get_order", "same": ["order_id"]},
    ]
    stopped = [0] * len(rules)
    for turn in read_turns(read_rows(log_files([folder / "log.jsonl"])), ConversationReader()):
        conversation = turn.request.conversation
        past, tools = Past(conversation.messages), conversation.offered_tools()
        valid = [call for call in turn.message.calls if not call_violations(call, tools)]
        for number, rule in enumerate(rules):
            stopped[number] += len(Judge([rule], past, tools).breaches(valid))
    assert stopped == [each["stopped_calls"] for each in summary["proposed_rules"]]


def test_one_good_run_in_another_order_withdraws_that_rule(planted, tmp_path):
    _, rows, _, _ = planted
    answers = [
        each for each in rows if "tool_calls" not in each["response"]["choices"][0]["message"]
    ]
    excused = [json.loads(json.dumps(each).replace("Error: look", "Done.")) for each in answers]
    rules = [each["rule"] for each in audit(tmp_path, excused)["proposed_rules"]]
    assert len(rules) == 3 and not any("after" in rule for rule in rules)


def test_every_format_gives_the_audit_of_our_own_recording(tmp_path):
    asked, answered = shapes.batch()
    real = [SAMPLES / "litellm.jsonl", SAMPLES / "otlp.jsonl"]
    ours = audit(tmp_path, SAMPLES / "recording.jsonl")
    for log in (*real, asked + answered, shapes.spend_logs(), shapes.langfuse(), RECORDED[::-1]):
        assert audit(tmp_path, log) == ours
    assert audit(tmp_path, SAMPLES / "console.log") == audit(tmp_path, RECORDED[:7])


def test_tools_that_a_log_lacks_come_from_a_file(tmp_path):
    spans, ours = SAMPLES / "litellm-spans.jsonl", audit(tmp_path, RECORDED)
    assert audit(tmp_path, spans)["calls"] == 3
    assert "--tools" in (tmp_path / "out" / "report.html").read_text()
    (tools := tmp_path / "tools.json").write_text(json.dumps(RECORDED[0]["request"]["tools"]))
    # The two calls in the Responses API have lost their history, which these don't need.
    assert audit(tmp_path, spans, "--tools", tools) == ours | {
        "calls_without_history": 2,
        "good_runs": 2,
    }


def test_what_other_servers_allow_is_no_fault(tmp_path):
    calendar = tool("list", {"calendar_id": {"type": "string", "default": "primary"}})
    bash, result = {"type": "bash_20250124", "name": "bash"}, {"role": "tool", "content": "Done."}
    calls = completion(("list", {"calendar_id": "primary"}), ("bash", {"command": "ls"}))
    asked = {"messages": [{"role": "user", "content": "Go."}], "tools": [bash]}
    use = {"type": "tool_use", "id": "a", "name": "bash", "input": {"command": "ls"}}
    rows = [
        row([calendar, calendar, {"type": "web_search"}, bash], calls, result),
        {"route": "/v1/messages", "request": asked, "response": {"content": [use]}},
    ]
    assert counts_in(audit(tmp_path, rows)) == {"calls": 3}


def test_a_tool_that_a_search_loaded_is_offered(tmp_path):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    tools = [{"name": "find", "input_schema": {}}]
    tools.append({"name": "add", "input_schema": schema, "defer_loading": True})
    found = {"type": "tool_reference", "tool_name": "add"}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [found]}
    use = {"type": "tool_use", "id": "b", "name": "add", "input": {"n": "x"}}
    rows = [
        {"request": {"messages": [{"role": "user", "content": said}], "tools": tools}}
        | {"route": "/v1/messages", "response": {"content": [use]}}
        for said in ("Go.", [result])
    ]
    assert audit(tmp_path, rows)["by_keyword"] == {"type": 1, "unknown_tool": 1}


def test_the_stored_files_match_their_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    audit(Path(), [*RECORDED, {"level": "info"}])
    for name in ("summary.json", "skipped.jsonl"):
        texts = (Path(folder, name).read_text() for folder in ("out", STORED))
        ours, stored = (json.loads(text, parse_float=lambda n: f"{float(n):.9g}") for text in texts)
        assert ours == stored


def test_what_cannot_be_judged_is_counted_apart(tmp_path):
    tools = [tool("get", {"id": {}}), tool("odd", {"a": {"$ref": "#/x"}, "b": {"type": 7}}, "a")]
    stored = {"input": "Go.", "previous_response_id": "r", "tools": tools}
    item = {"type": "function_call", "call_id": "c", "name": "get", "arguments": '{"id": 7}'}
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:"}}]}
    rows = [
        row(tools, completion(("get", '{"id": "A'), finish="length")),
        row(tools, completion(content='<tool_call>{"name": "get"')),
        row(tools, completion(("odd", {"a": 1}))),
        {"route": "/v1/responses", "request": stored, "response": {"output": [item]}},
        row(tools, completion(("get", {})), image, temperature=9, audio={"voice": "a"}),
        row(tools, completion(("get", {})), tool_choice="none"),
        row(tools, completion(("get", '{"id": "Go.\n"}'))),
    ]
    summary = audit(tmp_path, rows)
    apart = ("cut_calls", "calls_left_in_text", "calls_to_broken_schemas", "calls_without_history")
    assert [summary[name] for name in (*apart, "calls", "ids_from_nowhere")] == [1, 1, 1, 1, 4, 0]
    assert summary["by_keyword"] == {"invalid_json": 1, "tool_choice": 1}
    assert summary["toolrail_would_have"] == {"repaired": 1, "redrawn": 1, "told": 0, "stopped": 0}


@pytest.mark.parametrize("flags", [[], ["--show-text"]])
def test_text_is_left_out_unless_asked_for_and_markup_stays_text(tmp_path, flags):
    name, secret = '</td><script>alert(1)</script><img src="x">', "<b>ada@example.org"
    scores = {"type": "object", "additionalProperties": {"type": "integer"}}
    tools = [tool(name, {"user_id": {"type": "integer"}, "scores": scores})]
    calls = (name, {"user_id": f"{secret}2", "scores": {secret: "x"}, secret: 1}), (secret, {})
    said = {"role": "user", "content": secret}
    audit(
        tmp_path, [row(tools, completion(*calls), said), {"messages": [{"role": secret}]}], *flags
    )
    written = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    quoting = [file for file, text in written.items() if "ada@" in text]
    assert quoting == (["report.html"] if flags else [])
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.handle_data = texts.append
    parser.feed(written["report.html"])
    assert name in texts and "svg" in tags and not tags & {"script", "img", "b"}


def test_an_audit_replaces_an_audit_and_nothing_else(tmp_path):
    write_lines(tmp_path / "log.jsonl", RECORDED)
    for _ in range(2):
        assert toolrail("audit", tmp_path, "--out", tmp_path).exit_code == 0
        assert summary_in(tmp_path)["log"]["skipped"] == {}
    (tmp_path / "summary.json").write_text("{}")
    run = toolrail("audit", tmp_path, "--out", tmp_path)
    assert run.exit_code == 2 and "not from an audit" in run.stderr


def test_a_log_with_nothing_to_audit_names_the_causes(tmp_path):
    log = write_lines(tmp_path / "log", [{**RECORDED[0], "status": 500}, 7])
    run = toolrail("audit", log, "--out", tmp_path / "out")
    assert run.exit_code == 2 and "HTTP 500: 1" in run.stderr and "line 2" in run.stderr


def test_it_needs_no_extra(tmp_path):
    hidden = "torch", "transformers", "fastapi", "llguidance", "matplotlib"
    code = f"import sys; sys.modules.update(dict.fromkeys({hidden})); import toolrail.cli.__main__"
    command = [sys.executable, "-c", code, "audit", SAMPLES / "otlp.jsonl", "--out", tmp_path]
    subprocess.run(command, check=True, capture_output=True)
    assert summary_in(tmp_path)["calls"] == 7
