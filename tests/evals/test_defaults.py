"""With no option given, a measurement leaks nothing, stays bounded and speaks of the present."""

import json
import os
import sys

import httpx
import pytest

from tests.evals.scripted import (
    GOOD,
    Handler,
    completion,
    endpoint,
    request,
    results_in,
    summary_in,
    toolrail,
    write_lines,
)
from tests.server.harness import scripted_generator, serving
from toolrail.cli.measuring import endpoint_at
from toolrail.client import transport
from toolrail.server.app import create_app
from toolrail.server.service import Settings
from toolrail.tune.analysis.traffic import read_traffic

LOCAL, OTHER = "http://127.0.0.1:8000/v1", "https://models.example/v1"


@pytest.mark.parametrize(
    ("url", "base_url", "key"),
    [
        (OTHER, None, None),
        (OTHER, LOCAL, None),
        (OTHER, f"{OTHER}/", "for-openai"),
        ("https://api.openai.com/v1", None, "for-openai"),
        ("https://api.openai.com/v1", OTHER, None),
        (LOCAL, None, "for-toolrail"),
    ],
)
def test_a_variables_key_is_chosen_only_for_its_own_server(monkeypatch, url, base_url, key):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("TOOLRAIL_API_KEY", "for-toolrail")
    monkeypatch.setenv("OPENAI_BASE_URL", base_url or "")
    assert endpoint_at(url, None, None, "{}", 0, 1).api_key == key


def test_openais_key_is_not_sent_to_another_server(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    with endpoint(lambda body: GOOD) as server:
        toolrail("verify", server.url, "--out", tmp_path, "--limit", 1)
    assert server.keys == {None}


def test_only_a_rows_request_is_sent(tmp_path):
    body, log = request(0, top_k=3), {"response": GOOD, "email": "a@b.example", "user": "ada"}
    rows = [body | log, {"request": body, **log}, {"request": body | log, "messages": ["sent"]}]
    with endpoint(lambda body: GOOD) as server:
        toolrail("verify", server.url, write_lines(tmp_path / "log", rows), "--out", tmp_path)
    assert server.received == [{**body, "model": "first"}] * 3
    assert summary_in(tmp_path)["fields_not_sent"] == ["email", "response", "user"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
@pytest.mark.parametrize("folder_exists", [False, True])
def test_what_a_run_writes_is_its_owners_alone(tmp_path, folder_exists):
    out, mask = tmp_path / "out", os.umask(0o022)
    try:
        if folder_exists:
            write_lines(out / "journal.jsonl", [])
        with endpoint(lambda body: GOOD) as server:
            toolrail("verify", server.url, "--out", out, "--limit", 1)
    finally:
        os.umask(mask)
    assert [path.stat().st_mode & 0o777 for path in out.iterdir()] == [0o600] * 4
    assert out.stat().st_mode & 0o777 == (0o755 if folder_exists else 0o700)


def test_a_recordings_torn_lines_are_skipped_and_counted(tmp_path):
    entry = {"version": 1, "route": "/v1/chat/completions", "request": request(0), "response": GOOD}
    line, path = json.dumps(entry), tmp_path / "recording.jsonl"
    path.write_text("\n".join([line, line[:60], line, line[:-5]]))
    with endpoint(lambda body: GOOD) as server:
        run = toolrail("verify", server.url, path, "--out", tmp_path, "--reference", path)
    assert (run.exit_code, len(server.received), summary_in(tmp_path)["torn_lines"]) == (0, 2, 2)


def test_replays_are_not_taken_for_traffic(tmp_path):
    path = tmp_path / "recording.jsonl"
    with serving(create_app(scripted_generator("Fine."), Settings(record=path))) as url:
        for _ in range(2):  # The second makes sure that the first has been recorded.
            httpx.post(f"{url}/chat/completions", json=request(0)).raise_for_status()
        toolrail("verify", url, path, "--out", tmp_path / "first")
    with endpoint(lambda body: GOOD) as server:
        toolrail("verify", server.url, path, "--out", tmp_path)
    assert len(server.received) == len(read_traffic([path]).exchanges) == 2
    assert summary_in(tmp_path)["recorded_replays"] == summary_in(tmp_path / "first")["requests"]


@pytest.mark.parametrize("gate", ["--fail-under", "--baseline"])
def test_a_gate_does_not_pass_on_old_answers(tmp_path, gate):
    command = ["--out", tmp_path, write_lines(tmp_path / "in", map(request, range(10)))]
    with endpoint(lambda body: GOOD) as server:
        assert toolrail("verify", server.url, *command).exit_code == 0
        server.script = lambda body: completion(("web_search", {}))
        value = 0.9 if gate == "--fail-under" else tmp_path
        assert toolrail("verify", server.url, *command, gate, value).exit_code == 1
    assert len(server.received) == 20


@pytest.mark.parametrize("limit", ["time", "size"])
@pytest.mark.parametrize("route", ["GET", "POST"])
def test_an_endless_answer_is_given_up(tmp_path, monkeypatch, route, limit):
    def endless(handler):
        handler.send_response(200)
        handler.send_header("content-type", "text/event-stream")
        handler.end_headers()
        while True:
            handler.wfile.write(b'data: {"choices": []}\n\n')

    monkeypatch.setattr(Handler, f"do_{route}", endless)
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", 10_000 if limit == "size" else 2**40)
    options = ["--retries", 0, "--limit", 1, "--timeout", 0.3 if limit == "time" else 600]
    with endpoint(None) as server:
        model = ["--model", "m"] if route == "POST" else []
        run = toolrail("verify", server.url, "--out", tmp_path, *model, *options)
    if route == "GET":
        assert run.exit_code == 2 and "can't list the models" in run.stderr
    else:
        cause = {"time": "within 0.3 seconds", "size": "over 10000 bytes"}[limit]
        assert cause in results_in(tmp_path)[0]["reply"]["error"]
