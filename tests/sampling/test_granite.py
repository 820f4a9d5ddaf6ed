"""Pressure on the default model."""

import pytest
from fastapi.testclient import TestClient

from tests.server.chatting import ROUTE, body, tool
from toolrail.cli.serve import DEFAULT_MODEL
from toolrail.generation.loading import load_generator
from toolrail.server.app import create_app

pytestmark = pytest.mark.model

VOLUME = tool(
    "set_volume",
    {"room": {"type": "string"}, "level": {"type": "integer", "minimum": 0, "maximum": 10}},
    description="Set a speaker's volume.",
)


def test_75_under_a_maximum_of_10_is_flagged_and_5_is_not():
    with TestClient(
        create_app(load_generator(DEFAULT_MODEL, engine_args=["--threads", "1"]))
    ) as http:
        found = {}
        for level in (75, 5):
            request = body(f"Set the kitchen volume to {level}.", tools=[VOLUME], temperature=0)
            [found[level]] = http.post(ROUTE, json=request).json()["toolrail"]["pressure"].values()
    assert found[75]["argument"] == "level"
    # The model sees the maximum and often clamps by itself, so the masks remove only a part.
    assert found[75]["argument_removed"] > 0.1 > found[5]["removed"]
