"""Retries, limits, resuming, keys and input files, all through `toolrail verify`."""

import gzip
import json
import shutil
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from tests.evals.scripted import (
    GOOD,
    Raw,
    as_stream,
    asked,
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
from toolrail.apis.recordings import Recorder
from toolrail.client.endpoint import Endpoint
from toolrail.errors import RunError
from toolrail.evals.verify.requests import read_requests

SAMPLE = Path(__file__).parent / "sample_run"
EVENTS = {"content-type": "text/event-stream"}


def requests_file(folder, count):
    return write_lines(folder / "requests.jsonl", map(request, range(count)))


@pytest.mark.parametrize(
    "trouble",
    [
        Raw(429, headers={"retry-after": "0"}),
        Raw(503),
        None,
        Raw(200, "<html>"),
        Raw(200, '{"choices": []}'),
        Raw(200, '{"choices": 5}'),
        Raw(200, 'data: {"error": {"message": "lost"}}\n\n', EVENTS),
        Raw(
            200, as_stream(GOOD).text.partition('"finish_reason"')[0].rpartition("data")[0], EVENTS
        ),
    ],
)
def test_passing_trouble_is_retried(tmp_path, trouble):
    answers = iter([trouble, trouble, GOOD])
    with endpoint(lambda body: next(answers)) as server:
        toolrail("verify", server.url, requests_file(tmp_path, 1), "--out", tmp_path)
    (result,) = results_in(tmp_path)
    assert (result["successful"], result["reply"]["attempts"]) == (True, 3)


def test_retries_are_bounded_and_the_next_run_sends_only_what_failed(tmp_path):
    answers = {"0": GOOD, "1": Raw(500), "2": Raw(400)}
    with endpoint(lambda body: answers[asked(body)]) as server:
        command = ["verify", server.url, requests_file(tmp_path, 3), "--out", tmp_path]
        toolrail(*command, "--retries", 2)
        assert Counter(map(asked, server.received)) == {"0": 1, "1": 3, "2": 1}
        answers.update({"1": GOOD, "2": GOOD})
        toolrail(*command)
        assert Counter(map(asked, server.received)) == {"0": 1, "1": 4, "2": 2}
        assert summary_in(tmp_path)["count_successful_tool_call"] == 3
        toolrail(*command, "--model", "second")
        assert [body["model"] for body in server.received].count("second") == 3


def test_a_silent_endpoint_times_out(tmp_path):
    release = threading.Event()
    with endpoint(lambda body: release.wait(30) and None) as server:
        options = ["--model", "m", "--timeout", 0.05, "--retries", 0, "--limit", 1]
        run = toolrail("verify", server.url, "--out", tmp_path, *options)
        release.set()
    assert run.exit_code == 1
    assert "within 0.05 seconds" in results_in(tmp_path)[0]["reply"]["error"]


def test_concurrency_is_reached_and_not_exceeded(tmp_path):
    together, slots, excess = threading.Barrier(3, timeout=30), threading.Semaphore(3), []

    def script(body):
        excess.append(not slots.acquire(blocking=False))
        together.wait()
        slots.release()
        return GOOD

    with endpoint(script) as server:
        path = requests_file(tmp_path, 12)
        toolrail("verify", server.url, path, "--out", tmp_path, "--concurrency", 3)
    assert excess == [False] * 12


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_an_interrupt_loses_nothing_and_counts_nothing_twice(tmp_path, name, status):
    def script(body):
        if asked(body) == "6" and process.poll() is None:
            process.send_signal(getattr(signal, name))
            process.wait(30)
        return GOOD

    with endpoint(script) as server:
        command = ["verify", server.url, requests_file(tmp_path, 10), "--out", tmp_path]
        process = subprocess.Popen(
            [sys.executable, "-m", "toolrail.cli", *command, "--concurrency", "1"],
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        assert process.wait(60) == status
        with (tmp_path / "journal.jsonl").open("a") as journal:
            journal.write('{"version": 1, "key": "torn')
        toolrail(*command)
        toolrail(*command)
    assert Counter(map(asked, server.received)) == {**dict.fromkeys("0123456789", 1), "6": 2}
    assert summary_in(tmp_path)["count_successful_tool_call"] == 10


def test_a_stored_run_of_version_1_resumes_and_serves_as_a_baseline(tmp_path, monkeypatch):
    shutil.copy(SAMPLE / "journal.jsonl", tmp_path)
    monkeypatch.setattr(Endpoint, "public_url", "http://127.0.0.1:8000/v1")
    with endpoint(None) as server:
        results = SAMPLE / "results.jsonl"
        toolrail("verify", server.url, results, "--out", tmp_path, "--baseline", SAMPLE)
    assert not server.received
    assert summary_in(tmp_path)["tool_call_f1"] == 1
    assert (
        summary_in(tmp_path).items()
        >= {
            key: value
            for key, value in summary_in(SAMPLE).items()
            if key.startswith(("count", "schema"))
        }.items()
    )


@pytest.mark.parametrize("status", [401, 500])
@pytest.mark.parametrize("where", ["option", "environment", "query", "userinfo"])
def test_keys_never_reach_the_output(tmp_path, monkeypatch, where, status):
    key = "sk-made-up-for-this-test"
    answers = [completion(content=f"<tool_call>{key}"), Raw(status, f"{'.' * 475}{key} is bad")]
    path = write_lines(tmp_path / "requests.jsonl", [request(0, user=key, stream=True), request(1)])
    with endpoint(lambda body: answers[int(asked(body))]) as server:
        urls = {
            "query": f"{server.url}?key={key}",
            "userinfo": server.url.replace("//", f"//u:{key}@"),
        }
        options = ["--api-key", key] if where == "option" else []
        if where == "environment":
            monkeypatch.setenv("TOOLRAIL_API_KEY", key)
        run = toolrail(
            "verify", urls.get(where, server.url), path, "--out", tmp_path / "o", *options
        )
    assert run.exit_code == (2 if status == 401 else 0)
    assert where in urls or server.keys == {f"Bearer {key}"}
    written = [file.read_text(encoding="utf-8") for file in (tmp_path / "o").iterdir()]
    assert not any(key[:8] in text for text in [run.output, *written])


@pytest.mark.parametrize(
    "nest",
    [
        lambda key: {"data_sources": [{"parameters": {"authentication": {"value": key}}}]},
        lambda key: {"provider": {"api_keys": [key]}},
        lambda key: {"extra_headers": {"Authorization": f"Bearer {key}"}},
        lambda key: {"headers": [{"name": "x-api-key", "value": key}]},
    ],
)
def test_a_key_nested_in_the_extra_body_is_hidden(tmp_path, nest):
    key, tools = (
        'sk-made-up/"for"-this-test',
        [tool("f", {"properties": {"key": {"const": "visible"}}})],
    )
    answers = [completion(("f", {"key": "visible"}), content=key), Raw(400, json.dumps([key]))]
    verify(tmp_path / "out", answers, "--extra-body", json.dumps({**nest(key), "tools": tools}))
    assert not any("sk-made" in file.read_text() for file in (tmp_path / "out").iterdir())
    assert summary_in(tmp_path / "out")["schema_accuracy"] == 1


def test_a_key_inside_a_field_name_is_hidden_and_makes_no_fault(tmp_path):
    tools = [tool("read", {"properties": {"secret_name": {}}, "required": ["secret_name"]})]
    path = write_lines(tmp_path / "requests.jsonl", [request(0, tools=tools)])
    with endpoint(lambda body: completion(("read", {"secret_name": "a"}))) as server:
        toolrail("verify", server.url, path, "--out", tmp_path, "--api-key", "secret")
    assert server.received[0]["tools"] == tools
    assert (summary_in(tmp_path)["schema_accuracy"], summary_in(tmp_path)["faults"]) == (1, {})
    assert "secret" not in (tmp_path / "results.jsonl").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "deltas",
    [
        [("a", "f", "{}"), ("b", "f", "[]")],
        [(None, "f", "{"), (None, None, "}"), (None, "f", "["), (None, None, "]")],
        [("a", "f", "{"), ("b", "f", "["), ("a", "f", "}"), ("b", None, "]")],
    ],
    ids=["whole", "no ids", "interleaved"],
)
def test_streamed_calls_without_an_index_stay_apart(tmp_path, deltas):
    calls = [{"id": id, "function": {"name": name, "arguments": text}} for id, name, text in deltas]
    chunks = [json.dumps({"choices": [{"delta": {"tool_calls": [call]}}]}) for call in calls]
    stream = "".join(f"data: {chunk}\n\n" for chunk in [*chunks, "[DONE]"])
    verify(tmp_path / "out", [Raw(200, stream, EVENTS)])
    (result,) = results_in(tmp_path / "out")
    assert result["reply"]["calls"] == [{"name": "f", "arguments": text} for text in ("{}", "[]")]


def test_what_stops_a_run_is_named(tmp_path):
    with endpoint(None) as server:
        causes = {
            "ends in /v1": [server.url.removesuffix("/v1")],
            "must be a base URL": [server.url.removeprefix("http://")],
            "must be a JSON object": [server.url, "--extra-body", "[1]"],
            "must be a list": [server.url, "--extra-body", '{"tools": 5}'],
            "can't read": [server.url, tmp_path / "absent.jsonl"],
            "answers none of these": [server.url, "--baseline", SAMPLE],
        }
        runs = {
            cause: toolrail("verify", *given, "--out", tmp_path) for cause, given in causes.items()
        }
    runs["no connection"] = toolrail("verify", server.url, "--model", "m", "--out", tmp_path)
    for cause, run in runs.items():
        assert (run.exit_code, cause in run.stderr) == (2, True), run.stderr


def test_a_line_separator_inside_a_stream_is_text(tmp_path):
    verify(tmp_path / "out", [GOOD, completion(content="a\u2028b\x85한")])
    assert results_in(tmp_path / "out")[1]["reply"]["content"] == "a\u2028b\x85한"


BODIES = [request("한\u2028é"), request("b")]
LINES = "\n".join(json.dumps(body, ensure_ascii=False) for body in BODIES)


@pytest.mark.parametrize(
    "content",
    [
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.replace("\n", "\r\n \r\n").encode(),
        LINES.replace("\n", "\n\ufeff").encode(),
        json.dumps(BODIES, indent=2).encode(),
        "\n".join(json.dumps(body, indent=2) for body in BODIES).encode(),
        gzip.compress(LINES.encode(), mtime=0),
    ],
    ids=["bom", "utf-16", "crlf", "joined", "array", "indented", "gzip"],
)
def test_files_are_read_however_they_were_saved(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert [each.body for each in read_requests(tmp_path / "file")[0]] == BODIES


def test_bad_lines_are_reported_by_number(tmp_path):
    good = json.dumps(request(0))
    lines = [good, "", good[:-9], good, "7", '{"prompt": "a"}', good[:-1], '{"messages": [1]}']
    (tmp_path / "file").write_text("\r\n".join(lines), newline="")
    with pytest.raises(RunError) as refusal:
        read_requests(tmp_path / "file")
    faults = str(refusal.value).partition("file: ")[2].split("; ")
    assert [fault.partition(":")[0] for fault in faults] == [f"line {n}" for n in (3, 5, 6, 7, 8)]


def test_a_recording_is_both_requests_and_a_reference(tmp_path):
    path = tmp_path / "recording.jsonl"
    recorder = Recorder(path)
    recorder.append(
        id="a", route="/v1/chat/completions", request=request(0), status=200, response=GOOD
    )
    recorder.append(id="b", route="/v1/responses", request={"input": "a"}, status=200, response={})
    recorder.close()
    with endpoint(lambda body: GOOD) as server:
        toolrail("verify", server.url, path, "--out", tmp_path, "--reference", path)
    summary = summary_in(tmp_path)
    assert server.received == [{**request(0), "model": "first"}]
    assert (summary["recordings_of_other_apis"], summary["tool_call_f1"]) == (1, 1)
