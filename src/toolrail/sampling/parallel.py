"""Filling every position at once, as a diffusion model does. The first call imports torch."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from toolrail.constraint import Constraint, Overruled
from toolrail.constraint.automaton import TokenAutomaton
from toolrail.sampling.automaton_position import AutomatonPosition
from toolrail.sampling.hmm import require
from toolrail.sampling.model import generator_for
from toolrail.sampling.schedules import Remasking, Schedule
from toolrail.schema.notes import Note

if TYPE_CHECKING:
    from torch import Tensor

    from toolrail.sampling.denoising import DenoisingModel

METHODS = ("auto", "chain", "tree")
Committed = Mapping[int, int] | Sequence[int | None]
"""Tokens by position, or one for each position with None or -1 where it is open."""


class Tokens(list[int]):
    """An output, whose `notes` say which valid outputs its automaton could not have given."""

    def __init__(self, tokens: Iterable[int], notes: Iterable[Note] = ()) -> None:
        super().__init__(tokens)
        self.notes = list(notes)


def sample_parallel(
    logprobs: Any,
    constraint: Constraint | TokenAutomaton,
    method: str = "auto",
    seed: int | None = None,
    *,
    committed: Committed | Sequence[Committed] | None = None,
    temperature: float = 1.0,
) -> Any:
    """Draw a valid output, exactly, from independent positions conditioned on the constraint.

    `logprobs` [positions, tokens] is NumPy or torch, and may be logits. The result is a list of a
    token for each position, padded with the end token; for [batch, positions, tokens], a list of
    those. Temperature 0 gives the likeliest valid output.

    Valid means accepted by `token_automaton(constraint)`. Where that has to leave out some of what
    the constraint allows, as for open objects, each output's `notes` say what.
    """
    posterior = ParallelPosterior(
        logprobs, constraint, method, committed=committed, temperature=temperature
    )
    return posterior.sample(seed)


class ParallelPosterior:
    """The distribution that `sample_parallel` draws from. Results keep the batch dimension."""

    def __init__(
        self,
        logprobs: Any,
        constraint: Constraint | TokenAutomaton,
        method: str = "auto",
        *,
        committed: Committed | Sequence[Committed] | None = None,
        temperature: float = 1.0,
    ) -> None:
        _check(method, temperature)
        import torch

        from toolrail.sampling.denoising import as_logits, usable_temperature
        from toolrail.sampling.posterior import Posterior

        start = self._start = AutomatonPosition.of(constraint)
        self.notes = list(start.automaton.notes)
        """The valid outputs that the automaton, and so this distribution, leaves out."""
        self._size = len(start.automaton.class_of)
        logits = as_logits(logprobs, self._size)
        if logits.ndim not in (2, 3) or not logits.numel():
            shape = "[positions, tokens] or [batch, positions, tokens]"
            raise ValueError(f"logprobs must be {shape}, not {list(logits.shape)}")
        self._is_batch = logits.ndim == 3
        logits = logits.transpose(0, 1) if self._is_batch else logits[:, None]
        length, batch, _ = logits.shape
        start.automaton.check_budget(length)
        rows: Any = committed if self._is_batch and _has_rows(committed) else [committed] * batch
        if len(rows) != batch:
            raise ValueError(f"committed has {len(rows)} rows, and the batch has {batch}")
        canvases = [read_canvas(row, length, self._size) for row in rows]
        self._canvas = torch.tensor(canvases, device=logits.device).T
        self._open_logits, temperature = logits[self._canvas < 0], usable_temperature(temperature)
        self._posterior = Posterior(start, self._canvas, self._open_logits, temperature, method)

    @property
    def log_total(self) -> Any:
        """The log of the total weight of valid outputs, over their open positions.

        Weights are `logprobs` as given, divided by the temperature, and are not normalised. So this
        is a log-probability for log-probabilities at temperature 1.
        """
        return self._each(self._posterior.log_total()).tolist()

    @property
    def best_score(self) -> Any:
        """The same for `best` alone."""
        return self._each(self._posterior.log_total(best=True)).tolist()

    def sample(self, seed: int | None = None) -> Any:
        return self._outputs(self._posterior.draw(generator_for(seed)))

    def best(self) -> Any:
        return self._outputs(self._posterior.draw(generator_for(0), best=True))

    def overruled(self) -> Any:
        """The open positions at which no valid output has the likeliest token."""
        import torch

        from toolrail.sampling.posterior import Posterior

        # Under equal weights, only a token that no valid output has there gets no probability.
        equal = torch.zeros_like(self._open_logits)
        forbidden = Posterior(self._start, self._canvas, equal, 1.0, "chain").marginals() == 0
        places = (self._canvas < 0).nonzero().tolist()
        preferred = self._open_logits.argmax(1)
        found: list[list[Overruled]] = [[] for _ in self._canvas.T]
        for row in forbidden.gather(1, preferred[:, None]).nonzero()[:, 0].tolist():
            position, member = places[row]
            removed = float(self._open_logits[row].double().softmax(0)[forbidden[row]].sum())
            found[member].append(Overruled(position, int(preferred[row]), min(removed, 1.0)))
        return found if self._is_batch else found[0]

    def marginals(self) -> Tensor:
        """[positions, tokens]: each position's distribution, given that the whole is valid."""
        opened = self._posterior.marginals()
        marginals = opened.new_zeros((*self._canvas.shape, self._size))
        marginals.scatter_(2, self._canvas.clamp_min(0)[..., None], 1.0)
        return self._each(marginals.index_put_((self._canvas < 0,), opened).transpose(0, 1))

    def _outputs(self, drawn: Tensor) -> Any:
        outputs = [Tokens(row, self.notes) for row in drawn.T.tolist()]
        return outputs if self._is_batch else outputs[0]

    def _each(self, results: Tensor) -> Tensor:
        return results if self._is_batch else results[0]


def denoise(
    model: DenoisingModel,
    constraint: Constraint | TokenAutomaton | None,
    prompt: Sequence[int] = (),
    *,
    length: int = 128,
    steps: int = 32,
    block: int | None = None,
    schedule: str | Schedule = "confidence",
    threshold: float = 0.9,
    committed: Committed | None = None,
    temperature: float = 0.0,
    method: str = "auto",
    seed: int | None = None,
) -> Tokens:
    """Fill `length` positions in about `steps` passes of the model; without a constraint, freely.

    Each pass draws a whole valid output and commits the part of it that `schedule` picks.
    """
    _check(method, temperature)
    from toolrail.sampling.denoising import Denoiser

    remasking = Remasking(steps, block, schedule, threshold)
    if operator.index(length) < 1:
        raise ValueError(f"length must be at least 1, not {length}")
    start = None if constraint is None else AutomatonPosition.of(constraint)
    if start:
        start.automaton.check_budget(length)
    canvas = read_canvas(committed, length, len(start.automaton.class_of) if start else math.inf)
    rng = generator_for(seed)
    denoiser = Denoiser(model, prompt, canvas, start, remasking, temperature, rng, method=method)
    while not denoiser.finished:
        denoiser.step()
    if start and not start.after(denoiser.padded()).fits(0):  # If it needed no step.
        raise ValueError("the committed tokens are not a valid output")
    return Tokens(denoiser.padded(), start.automaton.notes if start else ())


def read_canvas(committed: Committed | None, length: int, size: float) -> list[int]:
    """A token for each position, or -1."""
    canvas = [-1] * length
    if committed is None:
        return canvas
    if not isinstance(committed, Mapping) and len(committed) != length:
        raise ValueError(f"committed has {len(committed)} positions, and the output has {length}")
    pairs = committed.items() if isinstance(committed, Mapping) else enumerate(committed)
    for position, token in pairs:
        if not 0 <= position < length:
            raise ValueError(f"committed has position {position}, outside 0 to {length - 1}")
        canvas[position] = -1 if token is None else operator.index(token)
        if not -1 <= canvas[position] < size:
            raise ValueError(f"committed has token {token}, which is not in the vocabulary")
    return canvas


def _has_rows(committed: Any) -> bool:
    if committed is None or isinstance(committed, Mapping):
        return False
    return any(isinstance(row, Mapping) or np.ndim(row) > 0 for row in committed)


def _check(method: str, temperature: float) -> None:
    if method not in METHODS:
        raise ValueError(f"unknown method {method!r}; choose from {', '.join(METHODS)}")
    if not 0 <= temperature < math.inf:
        raise ValueError(f"temperature must be finite and at least 0, not {temperature}")
    require("torch", "parallel sampling")
