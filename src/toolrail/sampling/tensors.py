"""The token automaton's kernels: torch, on any device, over any leading dimensions."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from toolrail.constraint.automaton import TokenAutomaton

Reduce = Callable[[Tensor, Tensor, int], Tensor]
"""Combines the last dimension's values by group, given each one's group and how many there are."""

_AT_ONCE = 1 << 20  # Values in a temporary that has a row for each position.


def max_by(values: Tensor, groups: Tensor, count: int) -> Tensor:
    lowest = values.new_full((*values.shape[:-1], count), -torch.inf)
    return lowest.scatter_reduce_(-1, groups.expand_as(values), values, "amax")


def sum_by(values: Tensor, groups: Tensor, count: int) -> Tensor:
    zeros = values.new_zeros((*values.shape[:-1], count))
    return zeros.scatter_add_(-1, groups.expand_as(values), values)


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
        self.label_starts = starts
        self.edge_starts = automaton.sources.searchsorted(range(automaton.states + 1)).tolist()

    def label_weights(self, by_class: Tensor, reduce: Reduce = log_sum_by) -> Tensor:
        """From [..., classes] to [..., labels]."""
        rows, members = by_class.reshape(-1, by_class.shape[-1]), self.label_classes
        if reduce is log_sum_by:
            parts = torch.split(rows, max(_AT_ONCE // len(members), 1))
            by_label = torch.cat(
                [reduce(_taken(part, members), self.label_of, self.label_count) for part in parts]
            )
        else:  # A sparse product, vectorised over the rows.
            mode = "sum" if reduce is sum_by else "max"
            table, starts = rows.T.contiguous(), self.label_starts[:-1]
            by_label = embedding_bag(members, table, starts, mode=mode).T.contiguous()
        return by_label.view(*by_class.shape[:-1], -1)

    def class_flows(self, before: Tensor, after: Tensor) -> Tensor:
        """From [rows, states] on both sides of a token to the weight through each class."""
        size, flows = max(_AT_ONCE // max(len(self.labels), len(self.label_of)), 1), []
        for earlier, later in zip(torch.split(before, size), torch.split(after, size), strict=True):
            by_edge = _taken(earlier, self.sources) + _taken(later, self.targets)
            by_member = _taken(log_sum_by(by_edge, self.labels, self.label_count), self.label_of)
            flows.append(log_sum_by(by_member, self.label_classes, self.automaton.classes))
        return torch.cat(flows)

    def classes_on(self, edges: Tensor) -> tuple[Tensor, Tensor]:
        """Each edge's classes as a row, and which entries only pad the rows to one length."""
        labels = self.labels[edges, None]
        starts, ends = self.label_starts[labels], self.label_starts[labels + 1]
        longest = max((ends - starts).flatten().tolist(), default=1)
        places = starts + torch.arange(longest, device=edges.device)
        return self.label_classes[places.minimum(ends - 1)], places >= ends

    def backward(self, weights: Tensor, later: Tensor, reduce: Reduce = log_sum_by) -> Tensor:
        """From each state's weight of finishing, [..., states], to that of one token earlier."""
        return reduce(weights + _taken(later, self.targets), self.sources, self.automaton.states)


def _taken(values: Tensor, index: Tensor) -> Tensor:
    return values.gather(-1, index.expand(*values.shape[:-1], -1))
