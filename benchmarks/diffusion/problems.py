"""A task of the diffusion experiment, and how one of its problems is decoded."""

import itertools
import zlib
from collections.abc import Callable
from dataclasses import dataclass

from toolrail import Constraint, Vocabulary
from toolrail.files import Json
from toolrail.sampling import denoise
from toolrail.sampling.denoising import DenoisingModel


@dataclass(frozen=True)
class Problem:
    id: str
    prompt: list[int]
    constraint: Constraint
    is_right: Callable[[str], bool]
    """Of any text, valid or not."""


@dataclass(frozen=True)
class Task:
    model: DenoisingModel
    vocabulary: Vocabulary
    canvas: int
    problems: list[Problem]

    def decode(
        self, problem: Problem, is_constrained: bool, schedule: str, temperature: float
    ) -> Json:
        tokens = denoise(
            self.model,
            problem.constraint if is_constrained else None,
            problem.prompt,
            length=self.canvas,
            steps=self.canvas // 2,
            schedule=schedule,
            temperature=temperature,
            seed=zlib.crc32(problem.id.encode()),
        )
        ends, matcher = self.vocabulary.end_tokens, problem.constraint.matcher()
        written = list(itertools.takewhile(lambda token: token not in ends, tokens))
        text = b"".join(self.vocabulary.token_bytes[t] for t in written).decode(errors="replace")
        is_valid = all(map(matcher.accept, [*written, ends[0]]))
        return {"text": text, "valid": is_valid, "right": problem.is_right(text)}
