"""The official clients and the agent frameworks, over a socket, before a scripted model."""

import pytest

from tests.apis.added_tool import TURNS, three_turns
from tests.apis.loops import LOOPS
from tests.server.harness import call_text, scripted_generator, serving
from toolrail.gateway import Endpoint, Gateway
from toolrail.server.app import create_app

# With thinking off, the template ends a prompt with an empty thought that history then lacks.
THINKING_SWITCH_TOKENS = 6


def script(prompt):
    if "21 degrees in Paris" in prompt:
        return "It is sunny."
    if "Turn the lamp on." in prompt:
        return call_text("lamp", {"on": True})
    if "Paris" in prompt:
        return f"<think>\nHm.\n</think>\n\nOne moment.\n{call_text('weather', {'city': 'Paris'})}"
    return "Very well."


@pytest.fixture(scope="module")
def direct():
    with serving(create_app(scripted_generator(script))) as url:
        yield url


@pytest.fixture(scope="module")
def gateway(direct):
    with serving(create_app(Gateway(Endpoint(direct)))) as url:
        yield url


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("loop", LOOPS)
def test_a_tool_loop_finishes(direct, loop, stream):
    assert loop(direct, stream) == "It is sunny."


@pytest.mark.parametrize("loop", LOOPS[:3])
def test_a_tool_loop_finishes_through_the_gateway(gateway, loop):
    assert loop(gateway, stream=True) == "It is sunny."


@pytest.mark.parametrize("turn", TURNS)
def test_a_tool_added_at_turn_three_is_callable_with_the_prefix_cached(direct, turn):
    _, (_, earlier_prompt, _), (calls, _, cached) = three_turns(direct, turn)
    assert calls == [("lamp", {"on": True})]
    assert cached >= earlier_prompt - THINKING_SWITCH_TOKENS
