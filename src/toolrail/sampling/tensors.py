"""The token automaton's kernels: log-space torch, on any device, over any leading dimensions."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from toolrail.constraint.automaton import TokenAutomaton

Reduce = Callable[[Tensor, Tensor, int], Tensor]
"""Combines the last dimension's values by group, given each one's group and how many there are."""


def max_by(values: Tensor, groups: Tensor, count: int) -> Tensor:
    lowest = values.new_full((*values.shape[:-1], count), -torch.inf)
    return lowest.scatter_reduce_(-1, groups.expand_as(values), values, "amax")


def log_sum_by(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Each group has its own scale: a shared one could underflow the only group that matters."""
    peaks = max_by(values, groups, count).nan_to_num_(neginf=0.0)
    index = groups.expand_as(values)
    scaled = (values - peaks.gather(-1, index)).exp_()
    return torch.zeros_like(peaks).scatter_add_(-1, index, scaled).log_().add_(peaks)


class AutomatonTensors:
    """With `max_by` as `reduce`, the kernels find best paths instead of total weights."""

    def __init__(self, automaton: TokenAutomaton, device: torch.device | str = "cpu") -> None:
        self.automaton = automaton
        self.class_of, self.sources, self.targets, self.labels, self.label_classes, starts = (
            torch.from_numpy(array).to(device)
            for array in (
                automaton.class_of,
                automaton.sources,
                automaton.targets,
                automaton.labels,
                automaton.label_classes,
                automaton.label_starts,
            )
        )
        self.label_of = torch.repeat_interleave(starts.diff())  # For each of `label_classes`.
        self.label_count = len(starts) - 1

    def edge_weights(self, logprobs: Tensor, reduce: Reduce = log_sum_by) -> Tensor:
        """From [..., tokens] to [..., edges]."""
        by_class = reduce(logprobs, self.class_of, self.automaton.classes)
        by_label = reduce(_taken(by_class, self.label_classes), self.label_of, self.label_count)
        return _taken(by_label, self.labels)

    def backward(self, weights: Tensor, later: Tensor, reduce: Reduce = log_sum_by) -> Tensor:
        """From each state's weight of finishing, [..., states], to that of one token earlier."""
        return reduce(weights + _taken(later, self.targets), self.sources, self.automaton.states)


def _taken(values: Tensor, index: Tensor) -> Tensor:
    return values.gather(-1, index.expand(*values.shape[:-1], -1))
