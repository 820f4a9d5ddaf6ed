"""BFCL's calls, written by a ModernBERT that is first taught to be a diffusion model."""

import json
import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from lessons import REFUSAL, Lesson, Lessons, real_lesson
from problems import Problem, Task
from tokenizers import Tokenizer
from torch import Tensor
from training import Example, train
from transformers import AutoModelForMaskedLM, AutoTokenizer, PreTrainedTokenizerFast

import toolrail
from toolrail.chat.prompt import Prompter
from toolrail.evals.bfcl import read_items
from toolrail.evals.bfcl_scoring import is_right_turn
from toolrail.evals.studies.subject import turn_request
from toolrail.runtimes.diffusion import MaskedModel

BASE = "answerdotai/ModernBERT-base"
MARKERS = {"[unused0]": "<|tool_call_start|>", "[unused1]": "<|tool_call_end|>"}
CANVAS = 32
MAX_PROMPT = 112
TUNING_ITEMS = 100
"""Of the categories asked. Settings were chosen on these, so only the others are reported."""
BATCH = 6
FROZEN_LAYERS = 4


def calls_task(bfcl: Path, out: Path, steps: int) -> Task:
    """The items are all whose prompt and answer fit."""
    held_out = read_items(bfcl, ("simple_python", "multiple"))[TUNING_ITEMS:]
    writer, folder = Writer(), out / "model"
    if not folder.exists():
        _finetune(Lessons(read_items(bfcl), held_out), writer, steps, folder)
    model, format = MaskedModel(folder, dtype="bfloat16"), writer.prompter.format
    problems = []
    for item in held_out:
        if example := writer.example(real_lesson(item)):
            tools = item.request()["tools"]
            constraint = toolrail.compile_tools(tools, model.vocabulary, format, "required")
            is_right = partial(is_right_turn, item, format=format)
            problems.append(Problem(item.id, example[0], constraint, is_right))
    return Task(model, model.vocabulary, CANVAS, problems)


class Writer:
    """ModernBERT's tokenizer, with a chat template and two spare tokens as the format's markers."""

    def __init__(self) -> None:
        base = AutoTokenizer.from_pretrained(BASE)
        description = base.backend_tokenizer.to_str()
        for spare, marker in MARKERS.items():
            description = description.replace(json.dumps(spare), json.dumps(marker))
        self.tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=Tokenizer.from_str(description),
            chat_template=Path(__file__).with_name("template.jinja").read_text("utf-8"),
            eos_token=base.sep_token,
            **base.special_tokens_map,
        )
        self.prompter = Prompter(self.tokenizer, toolrail.Vocabulary.from_tokenizer(self.tokenizer))

    def example(self, lesson: Lesson) -> Example | None:
        """None if it is too long."""
        calls = [(name, arguments, 0) for name, arguments in lesson.calls]
        text = self.prompter.format.render_calls(calls) if calls else REFUSAL
        answer = self.tokenizer.encode(text, add_special_tokens=False)
        prompt = self.prompter.prompt(turn_request(lesson.request()).conversation).tokens
        return (prompt, answer) if len(answer) < CANVAS and len(prompt) <= MAX_PROMPT else None

    def batches(self, lessons: Lessons, rng: random.Random) -> Iterator[list[Example]]:
        """Of like prompts. Each canvas takes up the slack, so none needs an attention mask."""
        end, waiting = [self.tokenizer.eos_token_id], {}
        while True:
            if example := self.example(lessons.draw(rng)):
                size = -(-len(example[0]) // 4) * 4
                waiting.setdefault(size, []).append(example)
                if len(waiting[size]) == BATCH:
                    group, length = waiting.pop(size), size + CANVAS
                    yield [(p, a + end * (length - len(p) - len(a))) for p, a in group]


def _finetune(lessons: Lessons, writer: Writer, steps: int, folder: Path) -> None:
    model = AutoModelForMaskedLM.from_pretrained(
        BASE, dtype=torch.bfloat16, attn_implementation="eager"
    ).train()
    for frozen in (model.model.embeddings, model.decoder, *model.model.layers[:FROZEN_LAYERS]):
        frozen.requires_grad_(False)
    # Spare tokens all look alike, so each marker gets a direction of its own.
    markers = writer.tokenizer.convert_tokens_to_ids([*MARKERS.values()])
    embeddings = model.decoder.weight
    noise = torch.randn(len(markers), embeddings.shape[1], generator=torch.manual_seed(0))
    embeddings[markers] = embeddings.mean(0) + (noise * embeddings.std(0)).bfloat16()
    model.decoder.bias[markers] = model.decoder.bias.max()

    def predict(tokens: Tensor, masked: Tensor) -> Tensor:
        return model.decoder(model.head(model.model(tokens).last_hidden_state[masked]))

    batches, mask = partial(writer.batches, lessons), writer.tokenizer.mask_token_id
    checkpoint, staged = folder.with_name("checkpoint.pt"), folder.with_suffix(".partial")
    train(model, predict, batches, mask=mask, steps=steps, rate=1.5e-4, checkpoint=checkpoint)
    writer.tokenizer.save_pretrained(staged)
    model.save_pretrained(staged)
    staged.rename(folder)
    checkpoint.unlink()
