"""Every client's tool loop, and a tool added mid-run, on the default model."""

import pytest

from tests.apis.added_tool import TURNS, three_turns
from tests.apis.loops import LOOPS

pytestmark = pytest.mark.model


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("loop", LOOPS)
def test_a_tool_loop_finishes(granite_url, loop, stream):
    assert "21" in loop(granite_url, stream)


@pytest.mark.parametrize("turn", TURNS)
def test_a_tool_added_at_turn_three_is_callable_with_the_prefix_cached(granite_url, turn):
    _, (_, earlier_prompt, _), (calls, prompt, cached) = three_turns(granite_url, turn)
    print(f"{cached} of {prompt} tokens cached; the turn before had {earlier_prompt}")
    assert calls == [("lamp", {"on": True})]
    assert cached >= earlier_prompt
