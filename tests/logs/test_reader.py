"""Every format gives the turns that our own recording of the same traffic gives."""

import bz2
import gzip
import json
import random
from collections import Counter

import pytest

from tests.evals.scripted import GOOD, endpoint, request, summary_in, toolrail, write_lines
from tests.logs import shapes
from tests.logs.shapes import CHATS, RECORDED, SAMPLES, SECRET
from toolrail.errors import FileError
from toolrail.files import GZIP_START
from toolrail.logs import values
from toolrail.logs.neutral import ConversationReader
from toolrail.logs.reader import log_files, read_rows
from toolrail.logs.rows import Skipped
from toolrail.logs.turns import NO_TOOLS, read_turns

LOOK = ("get_order", {"order_id": "A-17"})
# The samples' traffic. For each API: what the user asks, and the model's calls, one a turn.
TASKS = {
    "chat": ("Refund A-17.", [LOOK, LOOK, ("refund", {"order_id": "A-17", "amount": "19.99"})]),
    "responses": ("Refund all of A-17.", [LOOK, ("refund", {"order_id": "A-17", "amount": 250})]),
    "messages": ("Find my order.", [("get_order", {"order_id": "B-99"}), ("cancel", {})]),
}


def read(*paths):
    """How often each call was made after each question, and the reasons for skips by line."""
    calls, skips = Counter(), {}
    for turn in read_turns(read_rows(log_files(paths)), ConversationReader()):
        if isinstance(turn, Skipped):
            skips[turn.place.in_file] = turn.reason
            continue
        offered = list(turn.request.conversation.offered_tools())
        assert offered == ["get_order", "refund"] or not turn.message.calls
        asked = next(m.text for m in turn.request.conversation.messages if m.text != "Be brief.")
        for call in turn.message.calls:
            calls[asked, call.name, json.dumps(json.loads(call.arguments))] += 1
    return calls, skips


def scripted(*apis):
    tasks = [TASKS[api] for api in apis or TASKS]
    return Counter((asked, n, json.dumps(given)) for asked, calls in tasks for n, given in calls)


@pytest.mark.parametrize("name", ["recording.jsonl", "litellm.jsonl", "otlp.jsonl"])
def test_what_real_packages_wrote(name):
    assert read(SAMPLES / name) == (scripted(), {})


def test_a_tool_that_only_programs_may_call_is_known(tmp_path):
    rows = json.loads(json.dumps(CHATS))
    for row in rows:
        row["request"]["tools"][1]["allowed_callers"] = ["programmatic"]
    assert read(write_lines(tmp_path / "log", rows)) == (scripted("chat"), {})


def test_spans_from_the_console():
    assert read(SAMPLES / "console.log") == (scripted("chat", "responses"), {})


def test_litellms_spans_have_the_tools_only_of_chat_completions():
    calls, skips = read(SAMPLES / "litellm-spans.jsonl")
    assert calls == scripted("chat") and set(skips.values()) == {NO_TOOLS}


def test_spans_with_an_attribute_for_each_field(tmp_path):
    spans = shapes.numbered_spans()
    assert read(write_lines(tmp_path / "log", spans)) == (scripted("chat"), {})
    kept = dict(list(spans[1]["attributes"].items())[2:])
    _, skips = read(write_lines(tmp_path / "log", [{**spans[1], "attributes": kept}]))
    assert "COUNT_LIMIT" in skips["1"]


@pytest.mark.parametrize("shape", [shapes.spend_logs, shapes.langfuse, shapes.langfuse_api])
def test_documented_shapes(tmp_path, shape):
    assert read(write_lines(tmp_path / "log", shape())) == (scripted(), {})


def test_langchains_way_of_writing_to_langfuse(tmp_path):
    (row,) = shapes.langfuse(CHATS[:1])
    given = json.loads(row["input"])
    listed = [{"role": "tool", "content": tool} for tool in given["tools"]]
    call = {"name": "get_order", "args": {"order_id": "A-17"}, "id": "c", "type": "tool_call"}
    output = {"role": "assistant", "content": "", "tool_calls": [call]}
    row |= {"input": given["messages"] + listed, "output": output}
    assert read(write_lines(tmp_path / "a", [row])) == (Counter(list(scripted("chat"))[:1]), {})


@pytest.mark.parametrize("names", [("a.jsonl", "b.jsonl"), ("b.jsonl", "a.jsonl")])
def test_a_batch_is_joined_whichever_file_comes_first(tmp_path, names):
    for folder in ("first", "second"):
        for name, rows in zip(names, shapes.batch(), strict=True):
            write_lines(tmp_path / folder / name, rows)
    assert read(tmp_path) == (scripted() + scripted(), {})


def test_batches_with_the_same_ids_are_not_joined_by_guess(tmp_path):
    asked, answered = shapes.batch(RECORDED[:1])
    calls, skips = read(write_lines(tmp_path / "log", asked * 2 + answered * 2))
    assert not calls and len(skips) == 4 and "several batches" in skips["1"]
    assert "input file is missing" in read(write_lines(tmp_path / "log", answered))[1]["1"]


@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -1), slice(-1, None)])
def test_a_call_counts_once_however_many_rows_repeat_it(tmp_path, rows):
    for log in (shapes.fine_tuning()[rows], [row["request"] for row in CHATS[1:]][rows]):
        assert read(write_lines(tmp_path / "log", log)) == (scripted("chat"), {})


def test_equal_transcripts_are_each_counted_in_full(tmp_path):
    rows = shapes.fine_tuning()
    for log in (rows * 2, rows[-1:] * 2, [rows[-1], *rows]):
        assert read(write_lines(tmp_path / "log", log)) == (scripted("chat", "chat"), {})


def test_other_places_for_a_rows_parts(tmp_path):
    def langfuse(holder, row):
        given = {"input": row["request"]["messages"]}
        calls = row["response"]["choices"][0]["message"].get("tool_calls")
        tools = {"tools": json.dumps(row["request"]["tools"])}
        return {"type": "GENERATION", **given, "output": calls or "Done.", holder: tools}

    asked, answered = shapes.batch(CHATS)
    wrapped = ({"url": "/", "body": row["request"]} for row in CHATS)
    for log in (
        *([langfuse(holder, row) for row in CHATS] for holder in ("metadata", "modelParameters")),
        [{key: json.dumps(row[key]) for key in ("request", "response")} for row in CHATS],
        list(map(dict.__or__, asked, answered[::-1])),
        [row | {"proxy_server_request": next(wrapped)} for row in shapes.spend_logs(CHATS)],
    ):
        assert read(write_lines(tmp_path / "log", log)) == (scripted("chat"), {})


def test_a_data_sets_tools_as_text_and_a_callbacks_whole_arguments(tmp_path):
    rows = [{**row, "tools": json.dumps(row["tools"])} for row in shapes.fine_tuning()]
    assert read(write_lines(tmp_path / "log", rows)) == (scripted("chat"), {})
    rows = [{"call_type": "x", "standard_logging_object": row} for row in shapes.spend_logs()]
    assert read(write_lines(tmp_path / "log", rows)) == (scripted(), {})


def test_old_functions_and_turns_without_weight(tmp_path):
    call = {"name": "get_order", "arguments": '{"order_id": "A-17"}'}
    messages = [
        {"role": "user", "content": "Hi."},
        {"role": "assistant", "function_call": {**call, "name": "refund"}, "weight": 0},
        {"role": "function", "name": "refund", "content": "Error"},
        {"role": "assistant", "function_call": call, "weight": 1},
    ]
    functions = [tool["function"] for tool in CHATS[0]["request"]["tools"]]
    log = write_lines(tmp_path / "log", [{"messages": messages, "functions": functions}])
    assert read(log) == ({("Hi.", *call.values()): 1}, {})


def test_each_skipped_row_has_its_reason(tmp_path):
    (first,), (observation,) = shapes.spend_logs(CHATS[:1]), shapes.langfuse(CHATS[:1])
    toolless = json.dumps(CHATS[0]["request"]["messages"])
    redacted = {"messages": [{"role": "user", "content": "redacted-by-litellm"}]}
    rows = {
        "a replay": {**CHATS[0], "id": "toolrail-replay-1"},
        "HTTP 500": {**CHATS[0], "status": 500},
        "another version": {**CHATS[0], "version": 2},
        "generates nothing": {**first, "call_type": "aembedding"},
        "cache": {**first, "cache_hit": "True"},
        "not to log": {**first, "proxy_server_request": redacted},
        "cut its answer": {
            **first,
            "response": first["response"].replace("A-17", "litellm_truncated"),
        },
        "no generation": {**observation, "type": "SPAN"},
        "not the tools": {**observation, "id": "other", "input": toolless},
        "but not the": {**first, "proxy_server_request": "{}", "messages": toolless},
        "unknown shape": {**observation, "output": {"result": {"toolCalls": [{}]}}},
        "its observations": {"timestamp": "", "bookmarked": False, "input": {}},
        "a copy": observation,
        "no call to a model": {"spanId": "1", "attributes": []},
        "CAPTURE_MESSAGE": {"spanId": "2", "attributes": {"gen_ai.operation.name": "chat"}},
        "cut short": {"spanId": "3", "attributes": {"gen_ai.input.messages": '[{"role'}},
        "known format": {"level": "info"},
        "shape": {**CHATS[0], "response": {"choices": 3}},
        "a conflict": {**CHATS[0], "response": {"toolrail": {"conflicts": [3]}}},
        "not a row": [1, 2, 3],
    }
    _, skips = read(write_lines(tmp_path / "log", [observation, *rows.values()]))
    assert len(skips) == len(rows)
    assert all(part in skips[str(line)] for line, part in enumerate(rows, 2)), skips


LINES = "\n".join(map(json.dumps, RECORDED))


@pytest.mark.parametrize(
    "content",
    [
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.replace("\n", "\r \r").encode(),
        json.dumps(RECORDED).encode(),
        gzip.compress(json.dumps(RECORDED, indent=1).encode(), mtime=0),
    ],
    ids=["bom", "utf-16", "cr", "array", "gzip"],
)
def test_however_it_was_saved_and_wherever_a_chunk_ends(tmp_path, monkeypatch, content):
    monkeypatch.setattr(values, "CHUNK", 7)
    (tmp_path / ("log.1.gz" if content.startswith(GZIP_START) else "a.log")).write_bytes(content)
    assert read(tmp_path) == (scripted(), {})


@pytest.mark.parametrize("indent", [None, 2])
def test_a_row_torn_anywhere_costs_only_itself(tmp_path, indent):
    whole = [json.dumps(row, indent=indent) for row in RECORDED]
    for end in random.Random(0).sample(range(2, len(whole[3])), 12):
        (tmp_path / "log").write_text("\n".join([whole[3][:end], *whole]))
        assert read(tmp_path / "log") == (scripted(), {"1": "not whole JSON"})


def test_files_that_cannot_be_read_name_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(values, "CHUNK", 100)
    monkeypatch.setattr(values, "MAX_VALUE_LENGTH", 5000)
    files = {
        "a.csv.gz": (gzip.compress(b"id,input"), "as JSON"),
        "a.jsonl.bz2": (bz2.compress(LINES.encode()), "bzip2; unpack"),
        "a.gz": (gzip.compress(LINES.encode())[:-20], "ended before"),
        "a.json": (json.dumps({"data": RECORDED}).encode(), "a row a line"),
    }
    for name, (content, cause) in files.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(FileError, match=cause):
            read(tmp_path / name)


@pytest.mark.parametrize(
    "rows",
    [
        shapes.spend_logs(CHATS),
        shapes.langfuse(CHATS),
        shapes.batch(CHATS)[0],
        shapes.fine_tuning(),
    ],
    ids=["litellm", "langfuse", "batch", "fine-tuning"],
)
def test_verify_sends_the_requests_and_nothing_else(tmp_path, rows):
    log = write_lines(tmp_path / "log", rows)
    with endpoint(lambda body: GOOD) as server:
        toolrail("verify", server.url, log, "--out", tmp_path / "out", "--concurrency", 1)
    sent = [{**row["request"], "model": "first"} for row in CHATS]
    assert [{k: v for k, v in b.items() if k != "top_p"} for b in server.received] == sent
    assert not any(SECRET in path.read_text() for path in (tmp_path / "out").iterdir())


def test_a_conflict_that_ended_in_a_422_is_counted_and_learnt_from(tmp_path):
    rule = {"tool": "refund", "pointer": "/amount", "rule": "maximum: must be at most 100"}
    report = {"conflicts": [{**rule, "wanted": 250, "outcome": "declined"}]}
    request = {**CHATS[0]["request"], "messages": [{"role": "user", "content": "Refund 250."}]}
    refusal = {"error": {"message": "No."}, "toolrail": report}
    row = {**CHATS[0], "request": request, "status": 422, "response": refusal}
    log = write_lines(tmp_path / "log", [row])
    toolrail("audit", log, "--out", tmp_path / "audit")
    assert summary_in(tmp_path / "audit")["conflicts"] == {"declined": 1}
    toolrail("tune", "analyze", log, "--out", tmp_path / "tune")
    assert any("at most 100" in path.read_text() for path in tmp_path.glob("tune/[bc]*.jsonl"))


def test_tune_skips_a_greeting_that_opens_a_transcript(tmp_path):
    (row,) = shapes.fine_tuning(CHATS[:1])
    row["messages"].insert(0, {"role": "assistant", "content": "How can I help?"})
    log = write_lines(tmp_path / "log", [row])
    assert toolrail("tune", "analyze", log, "--out", tmp_path / "out").exit_code == 0
    assert list(summary_in(tmp_path / "out")["skipped"]) == ["a turn with no message before it"]


def test_verify_keeps_every_digit(tmp_path):
    number = "0.1000000000000000000000001"
    line = json.dumps(request(0, top_p=0.5)).replace("0.5", number)
    (tmp_path / "log").write_text(line)
    with endpoint(lambda body: GOOD) as server:
        assert toolrail("verify", server.url, tmp_path / "log", "--out", tmp_path).exit_code == 0
    assert f'"top_p": {number}' in (tmp_path / "results.jsonl").read_text()


@pytest.mark.parametrize("name", ["litellm.jsonl", "otlp.jsonl"])
def test_check_and_tune_read_what_they_read_in_a_recording(tmp_path, name):
    def findings(log):
        assert toolrail("tune", "analyze", log, "--out", tmp_path / log.stem).exit_code == 0
        return summary_in(tmp_path / log.stem), toolrail("check", log, "--json").stdout

    assert findings(SAMPLES / name) == findings(SAMPLES / "recording.jsonl")
