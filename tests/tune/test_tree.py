"""A batch run as a tree gives what the model gives for each sequence alone."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.tune.runs import save_model
from toolrail.tune.training import tree
from toolrail.tune.training.supervised import as_rows, as_tree

SHARED = list(range(10, 80))  # Longer than one block of queries.
EXAMPLES = [
    ([*SHARED, 1], [5, 6, 7]),
    ([*SHARED, 1], [5, 6, 7]),
    ([*SHARED, 1], [5, 8]),
    ([*SHARED, 1, 5], [6, 9, 9]),
    ([3], [4]),
]


@pytest.fixture
def models(base_model):
    plain, shared = (
        AutoModelForCausalLM.from_pretrained(base_model, dtype=torch.float32) for _ in range(2)
    )
    tree.prepare(shared)
    return plain, shared


def logprobs(model, tokens, temperature=1.0):
    return (model(torch.tensor([tokens])).logits[0] / temperature).log_softmax(-1)


def assert_same_gradients(models):
    for one, other in zip(*(model.parameters() for model in models), strict=True):
        torch.testing.assert_close(one.grad, other.grad, atol=1e-4, rtol=1e-3)


def test_scores_entropies_and_gradients(models):
    plain, shared = models
    padded = [[0] * (72 - len(p)) + p + c + [0] * (3 - len(c)) for p, c in EXAMPLES]
    ids = torch.tensor(padded)
    scores, entropies = tree.score(shared, ids, ids != 0, 3, temperature=0.7)
    weights = torch.arange(15.0).view(5, 3) / 10 - 0.5
    (scores * weights).sum().backward()
    for row, (prompt, completion) in enumerate(EXAMPLES):
        size = len(completion)
        table = logprobs(plain, prompt + completion[:-1], 0.7)[-size:]
        expected = table[range(size), completion]
        (expected * weights[row, :size]).sum().backward()
        entropy = torch.distributions.Categorical(logits=table).entropy()
        torch.testing.assert_close(scores[row, :size], expected, atol=1e-4, rtol=0)
        torch.testing.assert_close(entropies[row, :size], entropy, atol=1e-4, rtol=0)
    assert_same_gradients(models)


def test_a_batch_that_is_all_masked_has_a_gradient_of_zero(models):
    ids = torch.tensor([[1, 2, 0]])
    tree.score(models[1], ids, ids != 0, 1, temperature=1)[0].sum().backward()
    assert not any(weight.grad.any() for weight in models[1].parameters())


def test_the_supervised_loss(models):
    plain, shared = models
    losses = plain(**as_rows(EXAMPLES)).loss, shared(**as_tree(EXAMPLES)).loss
    torch.testing.assert_close(*losses)
    sum(losses).backward()
    assert_same_gradients(models)
    assert as_tree(EXAMPLES)["input_ids"].numel() == len(SHARED) + 5


def test_cold_samples_are_the_greedy_ones_and_stop_at_an_end_token(models):
    plain, shared = models
    prompts, expected = [prompt for prompt, _ in EXAMPLES], []
    for prompt in prompts:
        tokens = list(prompt)
        for _ in range(6):
            tokens.append(int(logprobs(plain, tokens)[-1].argmax()))
        expected.append(tokens[len(prompt) :])
    prompts.append(prompts[0] + expected[0][:2])  # The first rollout runs into this prompt.
    assert tree.sample(shared, prompts, 6, [], 1e-4)[:-1] == expected
    end = expected[0][2]
    cut = [each[: each.index(end) + 1] if end in each else each for each in expected]
    assert tree.sample(shared, prompts[:-1], 6, [end], 1e-4) == cut


def test_rollouts_of_one_prompt_are_independent_draws(models):
    plain, shared = models
    torch.manual_seed(0)
    drawn = tree.sample(shared, [[3, 4]] * 4000, 1, [], 0.3)
    chances = logprobs(plain, [3, 4], 0.3)[-1].exp().detach().numpy()
    shares = np.bincount(np.ravel(drawn), minlength=len(chances)) / len(drawn)
    assert chances.max() < 0.9
    assert np.abs(shares - chances).max() < 0.03


def test_a_model_with_a_sliding_window_is_refused(tmp_path):
    with pytest.raises(ValueError, match="full attention"):
        tree.prepare(save_model(tmp_path, architecture="mistral", sliding_window=4))
