"""`sample`: one output of a constraint, by the method of the caller's choice."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np

from toolrail.constraint import Constraint, Overruled, TurnReader
from toolrail.constraint.automaton import token_automaton
from toolrail.errors import BudgetError
from toolrail.sampling.distances import exact_distances
from toolrail.sampling.hmm import HMM, require
from toolrail.sampling.model import Model, Predictor, generator_for
from toolrail.sampling.prefixes import Lookahead, Prefix
from toolrail.sampling.retry import Retry, Scope
from toolrail.sampling.smc import run_particles
from toolrail.schema.notes import Note

Method = Literal["mask", "gcd", "retry", "smc", "pgcd"]


@dataclass(frozen=True, slots=True)
class Sample:
    tokens: list[int]
    """What was generated, up to and including the end token."""
    finished: bool
    """False if the budget cut `mask`, or if there was none and the model's context ran out."""
    log_total_probability: float | None = None
    """The logarithm of an unbiased estimate of the chance that the model, left alone, writes a
    valid output within the budget. `retry` gives none."""
    rejections: int = 0
    """The attempts that `retry` abandoned; or the runs of another method in which every particle
    came to a prefix where the model gives probability zero to all that is allowed."""
    fell_back: bool = False
    """`retry` ran out of attempts and used masks, so this is valid but not an exact sample."""
    notes: tuple[Note, ...] = ()
    """The valid outputs that the automaton of `pgcd` leaves out."""
    overruled: tuple[Overruled, ...] = ()
    """Where the constraint or the budget forbade the model's likeliest token."""


def sample(
    model: Any,
    constraint: Constraint,
    prompt: Sequence[int] = (),
    method: Method = "smc",
    budget: int | None = None,
    particles: int = 8,
    seed: int | None = None,
    *,
    temperature: float = 1.0,
    attempts: int = 32,
    scope: Scope = "call",
    hmm: HMM | None = None,
) -> Sample:
    """Sample an output that satisfies the constraint, within `budget` tokens if one is given.

    `model` is a transformers causal language model, or any callable from token lists (the prompt
    and what was generated) to log-probabilities [lists, vocabulary].

    - `mask` masks token by token. It is biased, and the budget may cut it.
    - `gcd` also masks the tokens that can't finish within the budget. It is biased too.
    - `retry` is exact unless its `attempts` run out. It backs up to the start of the `scope`;
      a constraint without tools has only the whole output.
    - `smc` weighs and resamples `particles` samples of `gcd`, and is exact in the limit.
    - `pgcd` is `smc` whose particles look ahead through an `hmm` of the model. It needs a budget.

    A `seed` of None takes fresh randomness.
    """
    limit = {} if budget is None else {"budget": budget}
    _check(method, scope, hmm, **limit, particles=particles, attempts=attempts)
    rng, count = generator_for(seed), particles if method in ("smc", "pgcd") else 1
    start = start_of(constraint, budget, budgeted=method != "mask", hmm=hmm)
    with _as_model(model) as predict:
        predictor = Predictor(predict, prompt, len(constraint._vocabulary), temperature)
        context = getattr(getattr(model, "config", None), "max_position_embeddings", None)
        if budget is None and context:  # A model that never ends stops there.
            start = replace(start, room=max(context - len(predictor.prompt), 0))
        if method == "retry":
            retry = Retry(predictor, rng, scope if constraint._turn else "turn", attempts)
            [whole] = deque(retry.run(start), maxlen=1)
            return _sample_of(whole, rejections=retry.rejections, fell_back=retry.fell_back)
        population, rejections = run_particles(predictor, start, count, rng), 0
        # Only the first run's estimate is unbiased, even where it is zero.
        log_total = population.without_cut().log_mean_weight
        while population.log_mean_weight == -np.inf and (rejections := rejections + 1) < attempts:
            population = run_particles(predictor, start, count, rng)
    chosen = population.choose(rng)
    notes = token_automaton(constraint).notes if hmm else ()
    return _sample_of(chosen, log_total_probability=log_total, rejections=rejections, notes=notes)


def _sample_of(output: Prefix, **figures: Any) -> Sample:
    overruled = tuple(choice.overruled for choice in output.choices if choice.overruled)
    return Sample(output.tokens, output.finished, overruled=overruled, **figures)


def start_of(
    constraint: Constraint, budget: int | None, *, budgeted: bool = True, hmm: HMM | None = None
) -> Prefix:
    if budget is None:
        if hmm:
            raise ValueError("pgcd looks ahead to the end of a budget, so it needs budget=")
        return Prefix(TurnReader(constraint), sys.maxsize)
    lookahead: Lookahead | None = None
    if hmm:
        require("torch", "pgcd")
        from toolrail.sampling.product import look_ahead

        lookahead = look_ahead(constraint, hmm, budget)
    elif budgeted:
        lookahead = exact_distances(constraint, budget)
    # An automaton's distances are exact, so the matcher's cautious ones must stay out of it.
    reader = TurnReader(constraint, budget if budgeted and not lookahead else None)
    return Prefix(reader, budget, lookahead)


def _check(method: str, scope: str, hmm: HMM | None, **counts: int) -> None:
    for name, value, kind in (("method", method, Method), ("scope", scope, Scope)):
        if value not in get_args(kind):
            raise ValueError(f"{name} must be one of {', '.join(get_args(kind))}, not {value!r}")
    if method == "pgcd" and hmm is None:
        raise ValueError("pgcd needs hmm=HMM.load(file); `toolrail distil` makes the file")
    if method != "pgcd" and hmm is not None:
        raise ValueError(f"only pgcd takes an hmm, and the method is {method}")
    if hmm is not None and not isinstance(hmm, HMM):
        raise TypeError(f"hmm must be an HMM, such as HMM.load(file), not {type(hmm).__name__}")
    for name, count in counts.items():
        if count is not None and not hasattr(count, "__index__"):
            raise TypeError(f"{name} must be an integer, not {count!r}")
        if count is None or count < 1:
            error = BudgetError if name == "budget" else ValueError
            raise error(f"{name} must be at least 1, not {count}")


def _as_model(model: Any) -> AbstractContextManager[Model]:
    if hasattr(model, "config") and hasattr(model, "get_input_embeddings"):
        from toolrail.sampling.transformers import as_model

        return as_model(model)
    if not callable(model):
        raise TypeError(
            "model must be a transformers causal language model, or a callable from token lists "
            f"to log-probabilities, not {type(model).__name__}"
        )
    return nullcontext(model)
