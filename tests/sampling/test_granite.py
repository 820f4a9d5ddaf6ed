"""Pressure on the default model."""

import pytest
from fastapi.testclient import TestClient

from tests.server.chatting import FORCE, ROUTE, body, tool
from toolrail.cli.serve import DEFAULT_MODEL
from toolrail.generation.loading import load_generator
from toolrail.server.app import create_app

pytestmark = pytest.mark.model

LEVEL = {"level": {"type": "integer", "minimum": 0, "maximum": 10}}
VOLUME = tool("set_volume", LEVEL, description="Set the volume.")
ROOM_VOLUME = tool(
    "set_volume", {"room": {"type": "string"}, **LEVEL}, description="Set a speaker's volume."
)
THRESHOLD = 0.1


@pytest.fixture(scope="module")
def http():
    generator = load_generator(DEFAULT_MODEL, engine_args=["--threads", "1"])
    with TestClient(create_app(generator)) as client:
        yield client


@pytest.mark.parametrize(
    ("offered", "text"),
    [
        pytest.param(VOLUME, "Set the volume to {}.", id="the masks make it 7"),
        pytest.param(ROOM_VOLUME, "Set the kitchen volume to {}.", id="the model leans to 10"),
    ],
)
def test_75_under_a_maximum_of_10_is_flagged_and_5_is_not(http, offered, text):
    found = {}
    for level in (75, 5):
        request = body(text.format(level), tools=[offered], temperature=0, toolrail=FORCE)
        [found[level]] = http.post(ROUTE, json=request).json()["toolrail"]["pressure"].values()
    assert found[75]["argument"] == "level"
    assert found[75]["argument_removed"] > THRESHOLD > found[5]["removed"]
