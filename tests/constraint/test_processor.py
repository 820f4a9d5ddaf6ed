"""`LogitsProcessor` in transformers' own `generate`, on tiny random models."""

import re

import pytest
import torch

import toolrail
from tests.constraint.walking import allowed
from tests.runtimes import tiny

PATTERNS = [r'\{"city": "[A-Za-z]+", "days": [0-9]\}', r"(ab|ba)+!"]
BUDGET = 30


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer = tiny.make_tokenizer()
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    return tokenizer


@pytest.fixture(scope="module")
def model(tmp_path_factory, tokenizer):
    return tiny.make_model(tmp_path_factory.mktemp("model"), tokenizer, vocab_size=384)


@pytest.fixture(scope="module")
def constraints(tokenizer):
    vocabulary = toolrail.Vocabulary.from_tokenizer(tokenizer)
    return [toolrail.compile_regex(pattern, vocabulary) for pattern in PATTERNS]


@pytest.fixture
def generate(model, tokenizer):
    def generate(prompts, processor, **options):
        torch.manual_seed(0)
        inputs = tokenizer(prompts, padding=True, return_tensors="pt")
        options = {"do_sample": False, "max_new_tokens": BUDGET, **options}
        output = model.generate(**inputs, logits_processor=[processor], **options)
        texts = tokenizer.batch_decode(output[:, inputs.input_ids.shape[1] :])
        assert all("<end>" in text for text in texts)
        return [text.partition("<end>")[0] for text in texts]

    return generate


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "num_return_sequences": 3},
        {"num_beams": 4, "num_return_sequences": 3},
        {"num_beams": 4, "do_sample": True, "num_return_sequences": 3},
    ],
    ids=str,
)
def test_each_prompt_follows_its_own_constraint(generate, constraints, options):
    texts = generate([tiny.TEXT, "Hi"], toolrail.LogitsProcessor(constraints, BUDGET), **options)
    copies = options.get("num_return_sequences", 1)
    assert len(texts) == 2 * copies
    for row, text in enumerate(texts):
        assert re.fullmatch(PATTERNS[row // copies], text)


def test_greedy_output_is_the_best_allowed_token_each_time(generate, model, tokenizer, constraints):
    matcher, tokens = constraints[0].matcher(BUDGET), tokenizer.encode("Hi")
    while not matcher.finished:
        ranked = tiny.logprobs_after(model, tokens).argsort()[::-1].tolist()
        tokens.append(next(token for token in ranked if matcher.accept(token)))
    processor = toolrail.LogitsProcessor(constraints[0], BUDGET)
    assert "Hi" + generate([tiny.TEXT, "Hi"], processor)[1] == tokenizer.decode(tokens[:-1])


@pytest.mark.parametrize("which", [0, 1])
def test_assistance_does_not_change_the_output(generate, tmp_path, tokenizer, constraints, which):
    assistant = tiny.make_model(tmp_path, tokenizer, vocab_size=384, num_hidden_layers=1)
    assistant.generation_config.assistant_confidence_threshold = 0
    outputs = [
        generate([tiny.TEXT], toolrail.LogitsProcessor(constraints[which], BUDGET), **options)
        for options in ({}, {"assistant_model": assistant}, {"prompt_lookup_num_tokens": 5})
    ]
    assert outputs[0] == outputs[1] == outputs[2]
    processor = toolrail.LogitsProcessor(constraints[which], BUDGET)
    (sampled,) = generate([tiny.TEXT], processor, assistant_model=assistant, do_sample=True)
    assert re.fullmatch(PATTERNS[which], sampled)


@pytest.mark.parametrize("search", [{}, {"do_sample": True}, {"num_beams": 2}], ids=str)
@pytest.mark.parametrize("rival", [{"no_repeat_ngram_size": 2}, {"min_new_tokens": 20}], ids=str)
def test_the_constraint_overrules_a_setting_that_leaves_no_token(
    generate, tokenizer, search, rival
):
    vocabulary = toolrail.Vocabulary.from_tokenizer(tokenizer)
    constraints = [toolrail.compile_regex(pattern, vocabulary) for pattern in ("x{9}", "y")]
    with pytest.warns(UserWarning, match="overruled"):
        texts = generate(["Hi", "Yo"], toolrail.LogitsProcessor(constraints), **search, **rival)
    assert texts == ["x" * 9, "y"]


def test_a_token_that_the_model_lacks_is_an_error():
    vocabulary = toolrail.Vocabulary([b"", b"a", b"b"], end_tokens=[0])
    processor = toolrail.LogitsProcessor(toolrail.compile_regex("ab", vocabulary))
    assert processor(torch.tensor([[0]]), torch.zeros(1, 2)).isfinite().tolist() == [[False, True]]
    with pytest.raises(ValueError, match="model's 2 logits"):
        processor(torch.tensor([[0, 1]]), torch.zeros(1, 2))


def test_other_prompts_need_a_reset(generate, constraints):
    processor = toolrail.LogitsProcessor(constraints[1], BUDGET)
    first = generate(["Hi"], processor)
    assert generate(["Hi"], processor) == first
    for prompt in ("Yo", "Hi, and more"):
        with pytest.raises(ValueError, match="reset"):
            generate([prompt], processor)
    processor.reset()
    assert re.fullmatch(PATTERNS[1], generate(["Yo"], processor)[0])


def test_bad_arguments_are_refused(generate, constraints):
    with pytest.raises(TypeError, match="Constraint"):
        toolrail.LogitsProcessor({"type": "object"})
    with pytest.raises(toolrail.BudgetError):
        toolrail.LogitsProcessor(constraints, budget=2)
    with pytest.raises(ValueError, match="2 constraints, but 3 rows"):
        generate(["a", "b", "c"], toolrail.LogitsProcessor(constraints))


@pytest.mark.parametrize("options", [{}, {"num_beams": 3, "num_return_sequences": 2}], ids=str)
def test_it_tells_where_a_mask_overruled_the_model(model, tokenizer, constraints, options):
    processor = toolrail.LogitsProcessor(constraints[1], 8)
    inputs = tokenizer(["Hi", "Ho"], return_tensors="pt")
    start = inputs.input_ids.shape[1]
    output = model.generate(
        **inputs, logits_processor=[processor], do_sample=False, max_new_tokens=8, **options
    )
    for row, records in zip(output, processor.overruled(output), strict=True):
        chances = model(row[None]).logits[0, start - 1 :].detach().softmax(-1)
        matcher, expected = constraints[1].matcher(8), []
        for position, token in enumerate(row[start:].tolist()):
            permitted, best = allowed(constraints[1], matcher), int(chances[position].argmax())
            if not matcher.finished and best not in permitted:
                removed = pytest.approx(1 - float(chances[position, permitted].sum()), abs=1e-4)
                expected.append((position, best, removed))
            matcher.accept(token)
        assert expected and [(r.position, r.preferred, r.removed) for r in records] == expected


def test_a_model_that_keeps_to_the_constraint_is_not_overruled():
    constraint = toolrail.compile_regex("a", toolrail.Vocabulary([b"a", b"b", b""], [2]))
    processor = toolrail.LogitsProcessor(constraint)
    processor(torch.tensor([[1]]), torch.tensor([[1.0, 0.9, 0.9]]))
    processor(torch.tensor([[1, 0]]), torch.tensor([[0.0, 0.0, 1.0]]))
    assert processor.overruled(torch.tensor([[1, 0, 2]])) == [[]]
