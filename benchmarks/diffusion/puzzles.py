"""Sudoku and Countdown, each solved by a small diffusion model that is trained here.

A constraint holds what can be said of an answer without solving its puzzle. A model is trained
until, free and greedy, it solves as many tuning puzzles as the paper's model does.
"""

import itertools
import operator
import random
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import torch
from problems import Problem, Task
from torch import Tensor, nn
from training import Example, train

import toolrail

BATCH = 64
WIDTH = 128
TUNING_PUZZLES = 100
HELD_OUT_SHARE = 8
"""One puzzle in so many is never trained on."""


@dataclass(frozen=True)
class Puzzle:
    question: list[str]
    answer: list[str]
    """One of the right ones."""
    pattern: Callable[[], str]
    is_right: Callable[[str], bool]

    @property
    def is_held_out(self) -> bool:
        return zlib.crc32(" ".join(self.question).encode()) % HELD_OUT_SHARE == 0


_ROWS = ["".join(row) for row in itertools.permutations("1234")]


@cache
def _grids() -> list[str]:
    """All 288."""
    boxes = [(at, at + 1, at + 4, at + 5) for at in (0, 2, 8, 10)]
    groups = [*boxes, *(range(column, 16, 4) for column in range(4))]
    grids = map("".join, itertools.product(_ROWS, repeat=4))
    return [g for g in grids if all(len({g[at] for at in group}) == 4 for group in groups)]


def sudoku(rng: random.Random) -> Puzzle:
    """4 by 4, with 4 to 8 givens. The constraint keeps those, and has each digit once in a row."""
    grid, shown = rng.choice(_grids()), rng.sample(range(16), rng.randint(4, 8))
    givens = "".join(digit if at in shown else "." for at, digit in enumerate(grid))

    def pattern() -> str:
        rows = ([r for r in _ROWS if re.match(givens[at : at + 4], r)] for at in range(0, 16, 4))
        return "".join(f"(?:{'|'.join(options)})" for options in rows)

    def is_right(text: str) -> bool:
        return text in _grids() and bool(re.match(givens, text))

    return Puzzle(list(givens), list(grid), pattern, is_right)


_OPERATORS = {"+": operator.add, "-": operator.sub}


def countdown(rng: random.Random) -> Puzzle:
    """Add and subtract three numbers to reach a target. The constraint uses each once."""
    target = 0
    while target <= 0:
        numbers = [f"{rng.randint(1, 20):02}" for _ in range(3)]
        answer = [numbers[0], rng.choice("+-"), numbers[1], rng.choice("+-"), numbers[2]]
        target = _value(answer)

    def pattern() -> str:
        return "|".join(map("[-+]".join, itertools.permutations(numbers)))

    def is_right(text: str) -> bool:
        return bool(re.fullmatch(pattern(), text)) and _value(re.split(r"(\D)", text)) == target

    return Puzzle([*sorted(numbers), f"{target:02}"], answer, pattern, is_right)


def _value(symbols: Sequence[str]) -> int:
    first, one, second, other, third = symbols
    return _OPERATORS[other](_OPERATORS[one](int(first), int(second)), int(third))


PUZZLES = {
    "sudoku": (sudoku, [*"1234."], 0.364),
    "countdown": (countdown, [*_OPERATORS, *(f"{number:02}" for number in range(1, 61))], 0.536),
}
"""Each has its symbols, and the share that the paper's model solves."""


class Solver(nn.Module):
    """The last two tokens are the end and the mask."""

    def __init__(self, tokens: int, length: int) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(tokens, WIDTH), nn.Embedding(length, WIDTH)
        layer = partial(nn.TransformerEncoderLayer, dropout=0, batch_first=True, norm_first=True)
        self.layers = nn.Sequential(*(layer(WIDTH, 4, 2 * WIDTH) for _ in range(4)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, tokens - 1))
        self.mask = tokens - 1

    def predict(self, tokens: Tensor, masked: Tensor) -> Tensor:
        return self.head(self.layers(self.tokens(tokens) + self.places.weight)[masked])

    def forward(self, prompt: Sequence[int], canvas: Sequence[int | None]) -> Tensor:
        tokens = torch.tensor([[*prompt, *(self.mask if t is None else t for t in canvas)]])
        return self.predict(tokens, tokens == self.mask)


def puzzle_task(name: str, out: Path, steps: int, count: int) -> Task:
    draw, symbols, wanted_share = PUZZLES[name]
    ids, end = {symbol: id for id, symbol in enumerate(symbols)}, len(symbols)
    vocabulary = toolrail.Vocabulary([*map(str.encode, symbols), b""], end_tokens=[end])

    def example(puzzle: Puzzle) -> Example:
        return [ids[s] for s in puzzle.question], [*(ids[s] for s in puzzle.answer), end]

    def batches(rng: random.Random) -> Iterator[list[Example]]:
        taught = (example(p) for p in iter(partial(draw, rng), None) if not p.is_held_out)
        while True:
            yield list(itertools.islice(taught, BATCH))

    rng, held_out = random.Random(name), {}
    while len(held_out) < TUNING_PUZZLES + count:
        if (puzzle := draw(rng)).is_held_out:
            held_out[" ".join(puzzle.question)] = puzzle
    prompt, canvas = example(puzzle)
    torch.manual_seed(0)
    model, checkpoint = Solver(end + 2, len(prompt + canvas)), out / "checkpoint.pt"
    if name == "countdown":  # Without a sense of size, it is very slow to learn to add.
        angles = torch.arange(end + 2)[:, None] * torch.logspace(-1.5, 0.5, WIDTH // 2)
        model.tokens.weight.data = torch.cat([angles.sin(), angles.cos()], 1) * 2**0.5
    problems = [
        Problem(id, example(p)[0], toolrail.compile_regex(p.pattern(), vocabulary), p.is_right)
        for id, p in held_out.items()
    ]
    task = Task(model, vocabulary, len(canvas), problems[TUNING_PUZZLES:])

    def is_enough() -> bool:
        decode = partial(task.decode, is_constrained=False, schedule="entropy", temperature=0)
        solved = sum(decode(problem)["right"] for problem in problems[:TUNING_PUZZLES])
        print(f"It solves {solved} of {TUNING_PUZZLES}.")
        return solved >= wanted_share * TUNING_PUZZLES

    settings = {"mask": model.mask, "steps": steps, "rate": 2e-3, "checkpoint": checkpoint}
    train(model, model.predict, batches, **settings, is_enough=is_enough)
    return task
