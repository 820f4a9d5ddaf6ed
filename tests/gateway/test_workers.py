"""`toolrail serve --workers`, as real processes."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.server.chatting import LAMP
from tests.server.harness import call_text, scripted_generator, serving, wait_until
from toolrail.server.app import create_app
from toolrail.server.service import Settings


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc")
def test_workers_share_what_they_remember_divide_the_queue_and_end_together(tmp_path):
    log, record = tmp_path / "log", tmp_path / "record"
    is_asked, may_answer = threading.Event(), threading.Event()

    def script(_prompt):
        is_asked.set()
        may_answer.wait(300)
        return call_text("lamp", {"on": True})

    app = create_app(scripted_generator(script), Settings(record=record))
    with serving(app) as upstream, log.open("w") as output:
        flags = ["--upstream", upstream, "--port", "0", "--workers", "2", "--max-queue", "2"]
        command = [sys.executable, "-m", "toolrail.cli", "serve", "scripted", *flags]
        server = subprocess.Popen(command, stderr=output, start_new_session=True)
        try:
            wait_until(lambda: log.read_text().count("Serving") == 2, 300)
            url = re.search(r"http://\S+(?=/v1)", log.read_text())[0]
            children = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
            one, other = (int(p) for p in children if "spawn_main" in _command_of(p))

            def ask(**fields):
                tools = [{"type": "function", **LAMP["function"]}]
                body = {"model": "scripted", "tools": tools, **fields}
                return httpx.post(f"{url}/v1/responses", json=body, timeout=300)

            with _paused(one), ThreadPoolExecutor() as threads:
                held = threads.submit(ask, input="Lamp on.")
                assert is_asked.wait(300)
                beyond_its_part = ask(input="Lamp on.")
                may_answer.set()
                first = held.result().raise_for_status().json()
            assert beyond_its_part.status_code == 429
            call_id = first["output"][0]["call_id"]
            result = {"type": "function_call_output", "call_id": call_id, "output": "Done."}
            with _paused(other):
                ask(input=[result], previous_response_id=first["id"]).raise_for_status()
            wait_until(lambda: record.read_text().count("\n") == 2)
            asked, answered = map(json.loads, record.read_text().splitlines())
            (call,) = asked["response"]["choices"][0]["message"]["tool_calls"]
            assert answered["request"]["messages"][-1]["tool_call_id"] == call["id"] != call_id
            metrics = httpx.get(f"{url}/metrics", timeout=300).text
            assert 'toolrail_turns_total{finish_reason="tool_calls"} 2.0' in metrics
            os.kill(one, signal.SIGKILL)
            assert server.wait(300) == 1 and not Path(f"/proc/{other}").exists()
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)
                server.wait()


@contextmanager
def _paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def _command_of(pid):
    return Path(f"/proc/{pid}/cmdline").read_text()
