"""The router in examples/nginx.conf, run by a real nginx before two scripted replicas."""

import re
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest

from tests.server.harness import scripted_generator, serving
from toolrail.server.app import create_app
from toolrail.server.launch import claim_port
from toolrail.server.service import Settings

pytestmark = pytest.mark.skipif(not shutil.which("nginx"), reason="install nginx")

CONFIG = Path(__file__).parents[2] / "examples/nginx.conf"
SESSIONS = [f"session {number}" for number in range(24)]


@contextmanager
def routing(folder, replicas):
    with claim_port("127.0.0.1", 0) as listener:
        ports = [listener.getsockname()[1], *(httpx.URL(url).port for url in replicas)]
    text = re.sub(r":800(\d)", lambda found: f":{ports[int(found[1])]}", CONFIG.read_text())
    (config := folder / "nginx.conf").write_text(text)
    command = ["nginx", "-p", folder, "-e", "stderr", "-c", config]
    base, headers = f"http://127.0.0.1:{ports[0]}", {"authorization": "Bearer key"}
    with subprocess.Popen(command) as nginx, httpx.Client(base_url=base, headers=headers) as client:
        try:
            while not (folder / "nginx.pid").exists():
                assert nginx.poll() is None
                time.sleep(0.01)
            yield client
        finally:
            nginx.terminate()


def replica(name):
    return serving(create_app(scripted_generator(name), Settings(["key"])))


def respond(client, session, **fields):
    headers = {"x-session-id": session} if session else {}
    return client.post("/v1/responses", json={"input": "Who?", **fields}, headers=headers)


def who(response):
    return response.json()["output"][0]["content"][0]["text"]


def test_a_conversation_stays_on_its_replica_until_that_is_lost(tmp_path):
    with ExitStack() as lost, replica("one") as one:
        two = lost.enter_context(replica("two"))
        with routing(tmp_path, [one, two]) as client:
            first = {session: respond(client, session) for session in [*SESSIONS, None]}
            assert set(map(who, first.values())) == {"one", "two"}

            def go_on(session):
                return respond(client, session, previous_response_id=first[session].json()["id"])

            assert all(who(go_on(session)) == who(first[session]) for session in first)
            lost.close()
            for session in first:
                assert go_on(session).status_code == (200 if who(first[session]) == "one" else 404)
                assert who(respond(client, session)) == "one"


def test_the_router_passes_streams_and_large_bodies_but_no_other_route(tmp_path):
    with replica("one") as one, routing(tmp_path, [one, one]) as client:
        assert "event: response.completed" in respond(client, None, stream=True).text
        assert respond(client, None, padding=" " * 2**21).is_success
        assert client.get("/metrics").status_code == 404
