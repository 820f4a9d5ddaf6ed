"""The compiled constraint."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from toolrail import _native
from toolrail._native import Matcher
from toolrail.constraint.syntax.assembly import Syntax
from toolrail.constraint.syntax.turns import TurnKind
from toolrail.constraint.tokens import index_of
from toolrail.errors import BudgetError
from toolrail.schema.notes import Note
from toolrail.vocabulary import Vocabulary

MAX_CALLS = 128


class Constraint:
    """The outputs that a schema, pattern or tool list allows. Any number of threads may share it.

    Get one from `compile_schema`, `compile_regex` or `compile_tools`.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        syntax: Syntax,
        *,
        answer: _native.ShapeGraph | None,
        notes: Sequence[Note] = (),
        turn: TurnKind | None = None,
        tools: Mapping[str, _native.ShapeGraph] | None = None,
        other_tools: tuple[_native.ShapeGraph, _native.ShapeGraph] | None = None,
        max_calls: int = MAX_CALLS,
    ) -> None:
        self._vocabulary = vocabulary
        self._index = index_of(vocabulary)
        self._syntax = syntax
        self._turn = turn
        self._notes = tuple(notes)
        controls, self._end_tokens = self._index.roles(turn.format if turn else None)
        self._program = _native.link(
            syntax.native,
            self._index.native,
            controls,
            self._end_tokens,
            dict(tools or {}),
            other_tools,
            max_calls,
            answer,
        )

    @property
    def notes(self) -> list[Note]:
        """Where what is enforced differs from what the schemas say."""
        return list(self._notes)

    @property
    def end_tokens(self) -> tuple[int, ...]:
        """The vocabulary's end tokens, and the format's."""
        return tuple(self._end_tokens)

    @functools.cached_property
    def min_tokens(self) -> int:
        """The smallest budget that `matcher` accepts, the end token included."""
        tokens = self._program.min_tokens()
        if tokens >= _native.IMPOSSIBLE:
            raise BudgetError("found no valid output under 1 MiB that this vocabulary can spell")
        return tokens

    def matcher(self, budget: int | None = None) -> Matcher:
        """A matcher at the start. With a budget, it always finishes within that many tokens."""
        return self._matcher(budget, records_marks=False)

    def new_mask(self) -> NDArray[np.int32]:
        """An array of the right size for `Matcher.fill_mask`."""
        return np.zeros((len(self._vocabulary) + 31) // 32, np.int32)

    def _matcher(self, budget: int | None, *, records_marks: bool) -> Matcher:
        if budget is not None:
            budget = min(operator.index(budget), _native.IMPOSSIBLE - 1)
            if budget < self.min_tokens:
                raise BudgetError(
                    f"a budget of {budget} tokens is too small: a valid output needs "
                    f"{self.min_tokens}, the end token included"
                )
        return self._program.matcher(budget, records_marks)
