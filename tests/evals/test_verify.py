"""Against endpoints with known faults, every metric comes out exactly."""

import json
from html.parser import HTMLParser

import jsonschema
import pytest

from tests.evals.scripted import (
    GOOD,
    SEARCH,
    Raw,
    completion,
    endpoint,
    request,
    results_in,
    summary_in,
    tool,
    toolrail,
    verify,
    write_lines,
)
from toolrail.evals.replies import Call, Reply
from toolrail.evals.verify.inventions import list_inventions
from toolrail.evals.verify.suite import suite
from toolrail.evals.verify.verdicts import MEANINGS, judge
from toolrail.evals.wire_faults import WIRE_FAULTS
from toolrail.formats import FORMATS

TEXT = completion(content="No tool is needed.")
BAD = completion(("web_search", {}))


def search(arguments, **fields):
    return completion(("web_search", arguments), **fields)


def test_every_metric_is_exact(tmp_path):
    answers = [
        *[GOOD] * 20,
        *[completion(("search_web", {"query": "x"}))] * 3,
        search('{"query": "x'),
        search({}),
        search({"query": "x", "maxResults": 3}),
        search({"query": 5}),
        search({"query": "x", "mode": "images"}),
        search({"query": "x", "max_results": 11}),
        completion(("web_search", {"query": "x"}), ("web_search", {"query": None})),
        search({"query": "x", "since": "2031-02-30"}),  # Moonshot doesn't check formats.
        search('{"query": "lo', tokens=64),
        search('{"query": "lo', finish="length"),
        completion(content="Once upon a", finish="length"),
        search({"query": "x"}, finish="stop"),
        completion(content='<tool_call>{"name": "web_search"'),
        *[TEXT] * 3,
        Raw(400, "refused"),
    ]
    assert verify(tmp_path / "out", answers).exit_code == 0
    summary = summary_in(tmp_path / "out")
    assert (summary["requests"], summary["answered"], summary["failed"]) == (40, 39, 1)
    assert summary["count_finish_reason_tool_calls"] == 32
    assert summary["count_successful_tool_call"] == 21
    assert summary["schema_validation_error_count"] == 11
    assert summary["schema_accuracy"] == 21 / 32
    assert summary["schema_accuracy_interval"] == pytest.approx([0.4831, 0.7959], abs=1e-4)
    assert summary["clean_50_call_task"] == (21 / 32) ** 50
    assert summary["clean_rate"] == 25 / 40
    assert summary["finish_reasons"] == {"length": 2, "stop": 5, "tool_calls": 32}
    assert (summary["cut_replies"], summary["cut_calls"]) == (2, 1)
    assert summary["streamed"]["schema_accuracy"] == 10 / 16
    assert summary["unstreamed"]["schema_accuracy"] == 11 / 16
    assert summary["unstreamed"]["first_token_seconds"] is None
    assert 0 < summary["first_token_seconds"]["p50"] <= summary["streamed"]["seconds"]["p50"]
    once = set(MEANINGS) - {"other_violation", "broken_schema", "moonshot_only", "choice_ignored"}
    once -= WIRE_FAULTS.keys()
    assert summary["faults"] == {**dict.fromkeys(once, 1), "unknown_tool": 3, "wrong_type": 2}
    assert [(each["count"], each["rename"]) for each in summary["invented_names"]] == [
        (3, {"from": "web_search", "to": "search_web"}),
        (1, {"from": "max_results", "to": "maxResults"}),
    ]
    assert [each["id"] for each in results_in(tmp_path / "out")] == [
        f"line {number}" for number in range(1, 41)
    ]


@pytest.mark.parametrize(
    ("parameters", "arguments"),
    [
        (None, "{}"),
        ({}, "{}"),
        ({"properties": {"a": {"type": "string", "nullable": True}}}, '{"a": null}'),
        ({"properties": {"a": {"multipleOf": 0.01}}}, '{"a": 19.99}'),
    ],
)
def test_valid_calls_that_moonshot_fails_are_told_apart(parameters, arguments):
    reply = Reply(finish_reason="tool_calls", calls=[Call(name="f", arguments=arguments)])
    verdict = judge("", request("", tools=[tool("f", parameters)]), reply)
    assert verdict.successful is False
    assert [fault.kind for fault in verdict.faults] == ["moonshot_only"]
    assert verdict.clean


def test_a_remote_reference_is_not_fetched():
    reply = Reply(finish_reason="tool_calls", calls=[Call(name="f", arguments="{}")])
    with endpoint(None) as server:
        fetched = []
        server.verify_request = lambda *connection: fetched.append(connection)
        schema = {"$ref": f"{server.url}/models"}
        verdict = judge("", request("", tools=[tool("f", schema)]), reply)
    assert (verdict.successful, fetched) == (False, [])
    assert [fault.kind for fault in verdict.faults] == ["broken_schema"]


def allowing(mode, name):
    allowed = {"mode": mode, "tools": [{"type": "function", "function": {"name": name}}]}
    return {"tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}


@pytest.mark.parametrize(
    ("fields", "calls", "kinds"),
    [
        ({"tool_choice": "none"}, 1, ["choice_ignored"]),
        ({"tool_choice": "required"}, 0, ["choice_ignored"]),
        ({"tool_choice": {"function": {"name": "other"}}}, 1, ["choice_ignored"]),
        ({"parallel_tool_calls": False}, 2, ["choice_ignored"]),
        ({"tool_choice": "required"}, 2, []),
        (allowing("auto", "other"), 1, ["choice_ignored"]),
        (allowing("required", "web_search"), 0, ["choice_ignored"]),
        (allowing("required", "web_search"), 1, []),
        (allowing("auto", "web_search"), 0, []),
    ],
)
def test_tool_choice_is_checked(fields, calls, kinds):
    call = Call(name="web_search", arguments='{"query": ""}')
    reply = Reply(finish_reason="tool_calls" if calls else "stop", calls=[call] * calls)
    assert [fault.kind for fault in judge("", request("", **fields), reply).faults] == kinds


@pytest.mark.parametrize("name", FORMATS)
def test_each_formats_markup_is_noticed_in_content(name):
    assert Reply(content=FORMATS[name].render_calls([("lamp", {"on": True}, 0)])).has_markup


def test_prose_about_calls_is_not_markup():
    assert not Reply(content='Use a tool_call, as in <b>f(x)</b> or {"name": "Ada"}.').has_markup
    assert not Reply(content="A call starts with `<tool_call>` or `[TOOL_CALLS]`.").has_markup
    assert Reply(content='`<tool_call>{"name":"f"}</tool_call>`').has_markup


def test_invented_fields_are_found_behind_references_and_not_in_open_objects():
    line = {"properties": {"sku": {}, "qty": {}}, "required": ["sku", "qty"]}
    env = {"properties": {"a": {}}, "additionalProperties": True}
    properties = {"lines": {"items": {"anyOf": [{"$ref": "#/$defs/line"}]}}, "env": env}
    body = request("", tools=[tool("order", {"properties": properties, "$defs": {"line": line}})])
    arguments = {"lines": [{"sku": "a", "amount": 2}] * 2, "env": {"b": 1}, "zzz": 1}
    reply = Reply(calls=[Call(name="order", arguments=json.dumps(arguments))])
    assert [tuple(each.values()) for each in list_inventions([judge("", body, reply)])] == [
        ("field", "order.lines[]", "amount", 2, {"from": "qty", "to": "amount"}),
        ("field", "order", "zzz", 1, None),
    ]


def test_trigger_f1_against_each_kind_of_reference(tmp_path):
    truths = [GOOD] * 6 + [TEXT] * 5 + [Raw(400)]
    answers = [GOOD] * 4 + [TEXT] * 2 + [GOOD] + [TEXT] * 4 + [GOOD]
    verify(tmp_path / "truth", truths)
    bodies = [result["request"] for result in results_in(tmp_path / "truth")]
    k2_results = [
        {
            "request": {**body, "model": "kimi"},
            "response": r if isinstance(r, dict) else {"error": "x"},
        }
        for body, r in zip(bodies, truths, strict=True)
    ]
    for reference in (tmp_path / "truth", write_lines(tmp_path / "k2.jsonl", k2_results[::-1])):
        verify(tmp_path / "out", answers, "--reference", reference)
        summary = summary_in(tmp_path / "out")
        assert summary["tool_call_f1"] == pytest.approx(2 * (4 / 5) * (4 / 6) / (4 / 5 + 4 / 6))
        assert (summary["trigger"]["precision"], summary["trigger"]["recall"]) == (4 / 5, 4 / 6)
        assert summary["trigger"]["compared"] == 11


@pytest.mark.parametrize(
    ("answers", "least", "status"),
    [
        ([GOOD] * 9 + [BAD], 0.9, 0),
        ([GOOD] * 9 + [BAD], 0.91, 1),
        ([TEXT] * 3, 0.5, 1),
        ([GOOD, Raw(400), Raw(400)], 0.5, 1),
        ([GOOD, completion(content="Once upon a", finish="length")], 0.9, 1),
        ([GOOD, completion(content='<tool_call>{"name": "web_search"')], 0.9, 1),
    ],
)
def test_fail_under(tmp_path, answers, least, status):
    assert verify(tmp_path / "out", answers, "--fail-under", least).exit_code == status
    assert bool(summary_in(tmp_path / "out")["failures"]) == bool(status)


@pytest.mark.parametrize(
    ("answers", "change", "failure"),
    [
        ([GOOD] * 49 + [BAD], -0.02, None),
        ([GOOD] * 44 + [BAD] * 6, -0.12, "schema accuracy is 12.0 points below"),
        ([GOOD] * 30 + [TEXT] * 20, 0, "successful call is 40.0 points below"),
    ],
)
def test_a_baseline_fails_only_a_drop_beyond_chance(tmp_path, answers, change, failure):
    verify(tmp_path / "old", [GOOD] * 50)
    run = verify(tmp_path / "new", answers, "--baseline", tmp_path / "old" / "summary.json")
    assert summary_in(tmp_path / "new")["baseline"]["schema_accuracy"] == pytest.approx(change)
    assert run.exit_code == bool(failure)
    assert (failure or "") in run.stderr


def test_the_suite_asks_each_case_streamed_and_not(tmp_path):
    with endpoint(lambda body: TEXT) as server:
        assert toolrail("verify", server.url, "--out", tmp_path).exit_code == 0
    assert len({(each.id, each.body["stream"]) for each in suite()}) == len(server.received) == 60
    assert len({each.id for each in suite()[:30]}) == 30
    assert summary_in(tmp_path)["schema_accuracy"] is None
    for entry in {json.dumps(each) for body in server.received for each in body["tools"]}:
        jsonschema.Draft202012Validator.check_schema(json.loads(entry)["function"]["parameters"])


@pytest.mark.parametrize(("name", "faults"), [("run", 0), ("walk", 2)])
def test_a_custom_tools_call_is_judged_by_its_name(tmp_path, name, faults):
    offered = {"type": "custom", "custom": {"name": "run"}}
    line = {"messages": [{"role": "user", "content": "a"}], "tools": [offered]}
    answer = completion(("run", {}))
    call = {"id": "c", "type": "custom", "custom": {"name": name, "input": "ls -l"}}
    answer["choices"][0]["message"]["tool_calls"] = [call]
    path = write_lines(tmp_path / "requests.jsonl", [{**line, "tool_choice": offered}])
    with endpoint(lambda body: answer) as server:
        toolrail("verify", server.url, path, "--out", tmp_path)
    assert sum(summary_in(tmp_path)["faults"].values()) == faults


def test_lines_are_sent_once_and_as_written(tmp_path):
    line = {"model": "kimi", "messages": [{"role": "_input", "content": "a"}], "top_k": 3}
    line["tools"] = [SEARCH]
    path = write_lines(tmp_path / "requests.jsonl", [line, line])
    with endpoint(lambda body: GOOD) as server:
        toolrail("verify", server.url, path, "--out", tmp_path)
    sent = {**line, "model": "first", "messages": [{"role": "system", "content": "a"}]}
    assert server.received == [sent, sent]


def test_model_output_stays_text_in_the_report(tmp_path):
    markup = '</dd><script>alert(1)</script><img src="x">'
    answers = [
        completion((markup, {markup: "\ud800"}), content=f"{markup}\ud800"),
        Raw(400, markup),
    ]
    verify(tmp_path / "out", answers)
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed((tmp_path / "out" / "report.html").read_text(encoding="utf-8"))
    assert "svg" in tags
    assert not tags & {"script", "img", "link", "src", "href"}
    assert markup in texts
    assert results_in(tmp_path / "out")[0]["reply"]["content"] == f"{markup}\ud800"
