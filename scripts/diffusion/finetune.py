"""Fine-tune ModernBERT into a small diffusion model that writes tool calls.

    python scripts/diffusion/finetune.py BFCL_FOLDER --out tuned --minutes 40

It holds out the items that `--category simple_python --category multiple --limit 100` selects in
`toolrail eval` and `toolrail study quality`. The same command resumes an interrupted run.
"""

import argparse
import json
import random
import time
from pathlib import Path

import torch
from lessons import REFUSAL, Lessons
from tokenizers import Tokenizer
from transformers import AutoModelForMaskedLM, AutoTokenizer, PreTrainedTokenizerFast

import toolrail
from toolrail.chat.prompt import Prompter
from toolrail.evals.bfcl import read_items
from toolrail.evals.studies.subject import turn_request

BASE = "answerdotai/ModernBERT-base"
HELD_OUT = ("simple_python", "multiple")
MARKERS = {"[unused0]": "<|tool_call_start|>", "[unused1]": "<|tool_call_end|>"}
CANVAS = 48
MAX_PROMPT = 176
BATCH = 6
FROZEN_LAYERS = 4
LEARNING_RATE = 1.5e-4
PADDING_WEIGHT = 0.1  # Padding is half of a canvas, and is learnt at once.
SAVE_SECONDS = 300


def load_tokenizer():
    """ModernBERT's, with a chat template and two spare tokens as the format's markers."""
    base = AutoTokenizer.from_pretrained(BASE)
    description = base.backend_tokenizer.to_str()
    for spare, marker in MARKERS.items():
        description = description.replace(json.dumps(spare), json.dumps(marker))
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(description),
        chat_template=Path(__file__).with_name("template.jinja").read_text("utf-8"),
        eos_token=base.sep_token,
        **base.special_tokens_map,
    )


def load_model(tokenizer):
    model = AutoModelForMaskedLM.from_pretrained(
        BASE, dtype=torch.bfloat16, attn_implementation="eager"
    )
    for frozen in (model.model.embeddings, model.decoder, *model.model.layers[:FROZEN_LAYERS]):
        frozen.requires_grad_(False)
    # Spare tokens all look alike, so each marker gets a direction of its own.
    markers, embeddings = tokenizer.convert_tokens_to_ids([*MARKERS.values()]), model.decoder.weight
    noise = torch.randn(len(markers), embeddings.shape[1], generator=torch.manual_seed(0))
    embeddings[markers] = embeddings.mean(0) + (noise * embeddings.std(0)).bfloat16()
    model.decoder.bias[markers] = model.decoder.bias.max()
    return model.train()


class Batches:
    """Examples of like length. Each canvas takes up the slack, so none needs an attention mask."""

    def __init__(self, lessons, tokenizer, seed):
        self._lessons, self._tokenizer, self._rng = lessons, tokenizer, random.Random(seed)
        self._prompter = Prompter(tokenizer, toolrail.Vocabulary.from_tokenizer(tokenizer))

    def __iter__(self):
        while True:
            examples = [self._example() for _ in range(BATCH * 32)]
            examples.sort(key=lambda example: len(example[0]) + example[2])
            for start in self._rng.sample(range(0, len(examples), BATCH), 32):
                group = examples[start : start + BATCH]
                length = max(len(prompt) + canvas for prompt, _, canvas in group)
                rows = [self._masked(prompt, answer, length) for prompt, answer, _ in group]
                yield [torch.tensor(column) for column in zip(*rows, strict=True)]

    def _example(self):
        while True:
            lesson = self._lessons.draw(self._rng)
            calls = [(name, arguments, 0) for name, arguments in lesson.calls]
            text = self._prompter.format.render_calls(calls) if calls else REFUSAL
            answer = self._tokenizer.encode(text, add_special_tokens=False)
            if len(answer) >= CANVAS:
                continue
            prompt = self._prompter.prompt(turn_request(lesson.request()).conversation).tokens
            if len(prompt) <= MAX_PROMPT:
                longest = 128 if self._rng.random() < 0.03 else CANVAS
                return prompt, answer, self._rng.randint(len(answer) + 1, longest)

    def _masked(self, prompt, answer, length):
        """The input, the target and each position's weight in the loss."""
        rng, start, end = self._rng, len(prompt), len(prompt) + len(answer)
        target = [*prompt, *answer, *[self._tokenizer.eos_token_id] * (length - end)]
        rate = rng.random() ** 0.5  # The early steps of decoding are the hard ones.
        if rng.random() < 0.5:  # Decoding tends to settle the start of a call first.
            start += rng.randrange(len(answer) * 2 // 3)
        hidden = [i >= start and rng.random() < rate for i in range(length)]
        hidden[rng.randrange(start, end)] = True
        mask = self._tokenizer.mask_token_id
        return (
            [mask if hide else token for hide, token in zip(hidden, target, strict=True)],
            target,
            [hide * (1.0 if i <= end else PADDING_WEIGHT) for i, hide in enumerate(hidden)],
        )


def loss_of(model, inputs, targets, weights):
    hidden = weights > 0
    logits = model.decoder(model.head(model.model(inputs).last_hidden_state[hidden]))
    losses = torch.nn.functional.cross_entropy(logits.float(), targets[hidden], reduction="none")
    return losses @ weights[hidden] / weights.sum()


@torch.no_grad()
def copy(sources, targets):
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)


def train(model, lessons, tokenizer, seconds, checkpoint):
    """The learning rate follows the clock, so the run ends on time on any machine."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    masters = [parameter.detach().float() for parameter in trained]  # Updates need the precision.
    optimizer = torch.optim.AdamW(masters, betas=(0.9, 0.98), weight_decay=0.0, fused=True)
    step, spent, recent = 0, 0.0, []
    if checkpoint.exists():
        weights, moments, step, spent = torch.load(checkpoint, model.device, weights_only=True)
        copy(weights, masters)
        copy(weights, trained)
        optimizer.load_state_dict(moments)
    started, saved = time.monotonic() - spent, spent
    for batch in Batches(lessons, tokenizer, seed=step):
        if (spent := time.monotonic() - started) >= seconds:
            break
        if spent - saved > SAVE_SECONDS:
            partial, saved = checkpoint.with_suffix(".partial"), spent
            torch.save((masters, optimizer.state_dict(), step, spent), partial)
            partial.replace(checkpoint)
        step += 1
        scale = min(step / 30, 1, 1.5 * (1 - spent / seconds))
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * scale
        loss = loss_of(model, *(tensor.to(model.device) for tensor in batch))
        loss.backward()
        for master, parameter in zip(masters, trained, strict=True):
            master.grad, parameter.grad = parameter.grad.float(), None
        torch.nn.utils.clip_grad_norm_(masters, 1.0)
        optimizer.step()
        copy(masters, trained)
        recent = [*recent[-19:], loss.item()]
        if step % 20 == 0:
            mean = sum(recent) / len(recent)
            print(f"{spent / 60:5.1f} min, {step * BATCH} examples, loss {mean:.3f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="BFCL's folder")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=40)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if (options.out / "model.safetensors").exists():
        parser.error(f"{options.out} already holds a model")
    lessons = Lessons(read_items(options.folder), read_items(options.folder, HELD_OUT, limit=100))
    items = sum(map(len, lessons.real.values()))
    print(f"Learning from {items} items and {len(lessons.functions)} tools.", flush=True)
    tokenizer = load_tokenizer()
    model = load_model(tokenizer).to(options.device)
    options.out.mkdir(parents=True, exist_ok=True)
    checkpoint = options.out / "checkpoint.pt"
    train(model, lessons, tokenizer, options.minutes * 60, checkpoint)
    tokenizer.save_pretrained(options.out)
    model.save_pretrained(options.out)
    checkpoint.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
