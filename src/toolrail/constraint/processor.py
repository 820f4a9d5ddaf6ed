"""Masks for transformers' own `generate`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from toolrail._native import Matcher
from toolrail.constraint.constraint import Constraint
from toolrail.constraint.logits import apply_mask, fill_masks
from toolrail.constraint.overruled import Overruled

LAST_RESORT = -1e4  # A score that loses to any live beam's, and fits in 16 bits.


class LogitsProcessor:
    """Constrains one call of `model.generate(..., logits_processor=[processor])`.

    Give one constraint for the whole batch, or one for each prompt. With `budget`, usually
    `max_new_tokens`, every output ends within that many tokens. Call `reset` before using it again.

    A row's mask depends only on the row's own tokens, so it doesn't matter how beam search reorders
    the rows, or how far assisted generation runs ahead and comes back.
    """

    def __init__(
        self, constraint: Constraint | Sequence[Constraint], budget: int | None = None
    ) -> None:
        constraints = list(constraint) if isinstance(constraint, Sequence) else [constraint]
        if not constraints or not all(isinstance(one, Constraint) for one in constraints):
            raise TypeError("expected a Constraint, or a list with one for each prompt")
        self._constraints = constraints
        self._starts = [one.matcher(budget) for one in constraints]
        self._words = max(len(one.new_mask()) for one in constraints)
        self.reset()

    def reset(self) -> None:
        """Take the next input for new prompts."""
        self._prompts: Any = None
        self._last_outputs: list[list[int]] = [[]]
        self._known: dict[tuple[int, tuple[int, ...]], Matcher] = {}
        self._overruled: dict[tuple[int, tuple[int, ...]], Overruled] = {}  # By owner and input.

    def overruled(self, sequences: Any) -> list[list[Overruled]]:
        """For each row that `generate` returned, prompt included: where a mask forbade the model's
        likeliest token."""
        rows: list[list[int]] = sequences.tolist()
        if self._prompts is None or sequences.ndim != 2 or len(rows) % len(self._starts):
            raise ValueError("expected the sequences that generate returned with this processor")
        copies = len(rows) // len(self._starts)
        found = sorted(self._overruled.items(), key=lambda item: item[1].position)
        return [
            [
                record
                for (owner, seen), record in found
                if owner == row // copies and len(seen) < len(ids) and (*ids[: len(seen)],) == seen
            ]
            for row, ids in enumerate(rows)
        ]

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        outputs = self._outputs(input_ids)
        copies = len(outputs) // len(self._starts)  # Beams or samples of each prompt.
        rows = [(row // copies, tuple(tokens)) for row, tokens in enumerate(outputs)]
        matchers = [self._matcher(*row) for row in rows]
        self._known = {r: m for r, m in zip(rows, matchers, strict=True) if m is not None}
        live = [None if m is None or m.finished else m for m in matchers]
        masks = np.zeros((len(rows), self._words), np.int32)
        fill_masks(live, masks, threads=None if len(rows) > 64 else 1)
        for mask, matcher, (owner, _) in zip(masks, live, rows, strict=True):
            if matcher is None:  # A row that has ended, a dead beam, or a draft that is wrong.
                mask[:] = 0
                for end in self._constraints[owner].end_tokens:
                    mask.view(np.uint32)[end >> 5] |= 1 << (end & 31)
        masked = scores.clone()  # `generate` may return the originals as the model's logits.
        apply_mask(masked, masks)
        best = masked.amax(-1)
        for row in (best.isneginf() | (best < scores.amax(-1))).nonzero().flatten().tolist():
            owner, tokens = rows[row]
            if live[row] is not None and not scores[row].max().isneginf():
                removed = scores[row].float().softmax(-1)[masked[row].isneginf()].sum()
                record = Overruled(len(tokens), int(scores[row].argmax()), min(float(removed), 1.0))
                self._overruled[owner, tuple(input_ids[row].tolist())] = record
            if best[row].isneginf():
                _revive(masked[row], masks[row], is_live=live[row] is not None)
        return masked

    def _outputs(self, input_ids: Any) -> list[list[int]]:
        """The tokens after the prompts, which are what the first call saw."""
        if self._prompts is None:
            if len(input_ids) % len(self._starts):
                count = len(self._starts)
                raise ValueError(f"there are {count} constraints, but {len(input_ids)} rows")
            self._prompts = input_ids.clone()
        length = self._prompts.shape[1]
        outputs: list[list[int]] = input_ids[:, length:].tolist()
        same_prompts = self._prompts.equal(input_ids[:, :length].to(self._prompts.device))
        # Whatever the search, a row is one token on from a start of some row of the last call.
        parent = outputs[0][:-1]
        if not same_prompts or all(row[: len(parent)] != parent for row in self._last_outputs):
            raise ValueError("this LogitsProcessor was used for other prompts; call reset() first")
        self._last_outputs = outputs
        return outputs

    def _matcher(self, owner: int, tokens: tuple[int, ...]) -> Matcher | None:
        """None if the tokens leave the constraint."""
        parent = self._known.get((owner, tokens[:-1])) if tokens else None
        matcher = (parent or self._starts[owner]).fork()
        return matcher if all(map(matcher.accept, tokens[-1:] if parent else tokens)) else None


def _revive(scores: Any, mask: Any, *, is_live: bool) -> None:
    """Given a row with no token left, `generate` would write token 0, or fail to sample."""
    apply_mask(scores.fill_(LAST_RESORT), mask)
    if scores.max().isneginf():
        raise ValueError(
            f"the constraint needs a token that isn't among the model's {len(scores)} logits; "
            "compile it for the model's own vocabulary"
        )
    if is_live:
        warnings.warn(
            "another setting, such as min_new_tokens or no_repeat_ngram_size, forbade every token "
            "that the constraint allows, and was overruled",
            stacklevel=2,
        )
