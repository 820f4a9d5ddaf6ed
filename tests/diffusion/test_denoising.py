"""The denoising loop and its schedules."""

import numpy as np
import pytest
import torch

import toolrail
from tests.diffusion.enumeration import enumerated, marginals_of
from tests.diffusion.test_posterior import CONSTRAINT, END, matches
from toolrail.sampling import denoise
from toolrail.sampling.schedules import SCHEDULES


class Noise:
    """A model whose logits change with everything it is shown."""

    def __init__(self, spread=3):
        self.canvases, self._spread = [], spread

    def __call__(self, prompt, canvas):
        self.canvases.append(canvas)
        seed = [*prompt, *(0 if token is None else token + 1 for token in canvas)]
        return np.random.default_rng(seed).normal(0, self._spread, (len(canvas), 6))

    def masks(self):
        return [canvas.count(None) for canvas in self.canvases]


def from_the_right(candidates):
    return candidates.positions[-1:]


@pytest.mark.parametrize("schedule", [*SCHEDULES, from_the_right])
@pytest.mark.parametrize("method", ["chain", "tree"])
def test_every_schedule_gives_valid_outputs(schedule, method):
    free = []
    for seed in range(8):
        options = {"length": 11, "steps": 5, "block": (None, 4)[seed % 2], "seed": seed}
        options |= {"schedule": schedule, "temperature": seed // 4, "method": method}
        tokens = denoise(Noise(), CONSTRAINT, [seed], **options)
        assert len(tokens) == 11 and matches(tokens)
        free.append(matches(denoise(Noise(), None, [seed], **options)))
    assert not any(free)


def test_masks_and_steps_are_shared_evenly_with_the_remainder_first():
    denoise(model := Noise(), None, length=10, steps=4)
    assert model.masks() == [10, 7, 4, 2]
    denoise(model := Noise(), None, length=10, steps=5, block=4)
    assert model.masks() == [10, 8, 6, 4, 2]
    assert None not in model.canvases[2][:4] and set(model.canvases[2][4:]) == {None}
    denoise(model := Noise(), None, length=10, steps=1, block=4)
    assert model.masks() == [10, 6, 2]


@pytest.mark.parametrize("temperature", [0, 0.7])
@pytest.mark.parametrize("fourth", [1, END])
def test_a_schedule_sees_the_exact_marginals(temperature, fourth):
    logits, committed, seen = np.random.default_rng(3).normal(size=(6, 6)), {0: 2, 3: fourth}, []
    tempered = torch.from_numpy(logits / (temperature or 1)).log_softmax(1).numpy()
    expected = marginals_of(enumerated(tempered, matches, committed), logits.shape)

    def schedule(found):
        seen.append(found.positions)
        drawn = found.positions, found.tokens
        assert found.marginals().numpy() == pytest.approx(expected[found.positions], abs=1e-6)
        assert found.probabilities().numpy() == pytest.approx(expected[drawn], abs=1e-9)
        assert found.model_probabilities().numpy() == pytest.approx(np.exp(tempered[drawn]))
        return found.positions

    options = {"length": 6, "committed": committed, "temperature": temperature, "seed": 0}
    tokens = denoise(lambda *_: logits, CONSTRAINT, schedule=schedule, **options)
    assert seen == [[1, 2, 4, 5]] and (tokens[0], tokens[3]) == (2, fourth)


@pytest.mark.parametrize(
    ("schedule", "first"), [("confidence", [0]), ("margin", [1]), ("entropy", [2])]
)
@pytest.mark.parametrize("constrained", [False, True])
def test_each_schedule_ranks_by_its_own_score(schedule, first, constrained):
    chances = [[0.6, 0.2, 0.1, 0.1, 0], [0.58, 0.14, 0.14, 0.14, 0], [0.5, 0.5, 0, 0, 0]]
    logits, canvases = torch.tensor([*chances, [0, 0, 0, 0, 1.0]]).log(), []
    vocabulary = toolrail.Vocabulary([b"a", b"b", b"c", b"d", b""], [4])
    constraint = toolrail.compile_regex("[a-d]{3}", vocabulary) if constrained else None

    def model(prompt, canvas):
        canvases.append(canvas)
        return logits

    denoise(model, constraint, length=4, steps=3, schedule=schedule, committed={3: 4})
    assert [i for i in range(3) if canvases[1][i] is not None] == first


@pytest.mark.parametrize(("schedule", "first"), [("confidence", 0), ("probability", 1)])
def test_a_forced_token_that_the_model_doubts_waits_under_probability(schedule, first):
    vocabulary, canvases = toolrail.Vocabulary([b"a", b"b", b""], [2]), []
    logits = torch.tensor([[0.1, 0.9, 0], [0.7, 0.3, 0], [0, 0, 1]]).log()
    constraint = toolrail.compile_regex("a[ab]", vocabulary)
    options = {"length": 3, "schedule": schedule, "committed": {2: 2}}
    denoise(lambda _, canvas: canvases.append(canvas) or logits, constraint, **options)
    assert [i for i in range(2) if canvases[1][i] is not None] == [first]


def test_a_threshold_commits_all_that_the_model_is_sure_of():
    denoise(sure := Noise(500), None, length=12, steps=12, schedule="threshold")
    denoise(unsure := Noise(0.1), None, length=12, steps=12, schedule="threshold")
    assert len(sure.canvases) <= 2 and len(unsure.canvases) == 12


def test_it_stops_once_the_output_is_whole():
    logits = np.zeros((20, 6))
    logits[:, END], logits[0, 2], passes = 5, 20, []
    tokens = denoise(lambda *_: passes.append(1) or logits, CONSTRAINT, length=20, block=2)
    assert tokens == [2] + [END] * 19 and len(passes) <= 2


def test_a_doubtful_call_stays_a_call_and_text_stays_text():
    """Conditioning alone would drop the opener, as text needs no other token to change."""
    vocabulary = toolrail.Vocabulary([*(bytes([byte]) for byte in range(128)), b""], [128])
    tool = {"name": "lamp", "parameters": {"type": "object", "properties": {}}}
    constraint = toolrail.compile_tools([{"type": "function", "function": tool}], vocabulary)

    def written(text, **options):
        logits = np.zeros((80, 129))
        logits[range(80), [*text.encode(), *[128] * (80 - len(text))]] = 20
        tokens = denoise(lambda *_: logits, constraint, length=80, steps=4, **options)
        return bytes(tokens[: tokens.index(128)]).decode()

    call = 'On it.<tool_call>\n{"name": "lamp", "arguments": {}}\n</tool_call>'
    for temperature in (0, 1):
        assert written(call.replace("lamp", "bulb"), temperature=temperature) == call
        assert written("No tool for that.", temperature=temperature) == "No tool for that."


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": 0}, "steps"),
        ({"block": 0}, "block"),
        ({"length": 0}, "length"),
        ({"schedule": "best"}, "unknown schedule"),
        ({"threshold": 2}, "threshold"),
        ({"schedule": lambda _: []}, "must return some"),
        ({"schedule": lambda _: [99]}, "must return some"),
        ({"committed": {0: 3}}, "no valid output"),
        ({"committed": {1: END, 3: 0}}, "no valid output"),
        ({"committed": [0, 0, 0, 0]}, "not a valid output"),
        ({"model": lambda *_: np.zeros((3, 6))}, "a row of logits"),
        ({"model": lambda *_: np.full((4, 6), np.nan)}, "NaN"),
        ({"model": lambda *_: np.full((4, 6), np.nan), "constraint": None}, "NaN"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        denoise(**{"model": Noise(), "constraint": CONSTRAINT, "length": 4} | changes)
