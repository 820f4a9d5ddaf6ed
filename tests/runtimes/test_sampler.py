import numpy as np
import pytest
import torch
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from toolrail.runtimes.interface import Sampling
from toolrail.runtimes.sampler import Sampler

LOGITS = np.array([0.5, 2, -1, 1.2, 0, 1.7, -0.4, 0.9], dtype=np.float32)


def draws(sampling, count, logits=LOGITS, mask=None):
    sampler = Sampler(sampling, prompt=[])
    for _ in range(count):
        token = sampler.draw(logits, mask)
        sampler.advance(token)
        yield token


@pytest.mark.parametrize("allowed", [0b11111111, 0b11011101])
@pytest.mark.parametrize(
    ("settings", "warpers"),
    [
        ({"temperature": 2}, []),
        ({"top_k": 3}, [TopKLogitsWarper(3)]),
        ({"top_p": 0.7, "temperature": 0.8}, [TopPLogitsWarper(0.7)]),
        ({"min_p": 0.3}, [MinPLogitsWarper(0.3)]),
        ({"top_k": 5, "top_p": 0.8}, [TopKLogitsWarper(5), TopPLogitsWarper(0.8)]),
    ],
)
def test_the_distribution_is_that_of_transformers_warpers(settings, warpers, allowed):
    sampling = Sampling(seed=0, **settings)
    scores = torch.tensor(LOGITS)[None] / sampling.temperature
    scores[0, [token for token in range(8) if not allowed >> token & 1]] = -torch.inf
    for warper in warpers:
        scores = warper(None, scores)
    expected = scores.softmax(-1)[0].numpy()
    mask = np.array([allowed], dtype=np.int32)
    seen = np.bincount(list(draws(sampling, 2000, mask=mask)), minlength=8) / 2000
    assert ((seen > 0) == (expected > 0)).all()
    assert seen == pytest.approx(expected, abs=0.035)


@pytest.mark.parametrize("settings", [{"top_p": 0}, {"top_k": 1}, {"temperature": 1e-320}])
def test_extreme_settings_are_greedy(settings):
    assert set(draws(Sampling(seed=0, **settings), 20)) == {1}


def test_presence_is_charged_once_and_frequency_each_time():
    logits = np.array([2.5, 1.9, 0], dtype=np.float32)
    assert list(draws(Sampling(0, presence_penalty=1), 5, logits)) == [0, 1, 0, 0, 0]
    assert list(draws(Sampling(0, frequency_penalty=1), 6, logits)) == [0, 1, 0, 1, 0, 2]


def test_nothing_is_drawn_from_an_empty_mask_or_broken_logits():
    with pytest.raises(RuntimeError, match="no token"):
        next(draws(Sampling(), 1, mask=np.zeros(1, dtype=np.int32)))
    with pytest.raises(FloatingPointError):
        next(draws(Sampling(), 1, LOGITS * np.nan))
