"""Independent positions, conditioned on the whole output being valid."""

from __future__ import annotations

import os
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from toolrail.sampling.automaton_position import AutomatonPosition
from toolrail.sampling.chain import Chain
from toolrail.sampling.classes import TokenClasses, draw
from toolrail.sampling.paths import BEST, Paths
from toolrail.sampling.tensors import AutomatonTensors
from toolrail.sampling.tree import Tree

TREE_STATES = 128
"""The most for which `auto` takes the tree. Its work on them is about that of a few kernel launches
a position, which is what the chain costs on an accelerator."""


class NoValidOutputError(ValueError):
    def __init__(self) -> None:
        super().__init__("no valid output has a probability above zero and the committed tokens")


class TooLargeError(ValueError):
    """The method would not fit in memory."""


class Posterior:
    """`canvas` is [positions, batch], with -1 where a position is open. `logits` has a row for each
    of those, in order. At temperature 0 draws are the best output, and chances are those at 1.
    """

    def __init__(
        self,
        start: AutomatonPosition,
        canvas: Tensor,
        logits: Tensor,
        temperature: float,
        method: str,
        dtype: torch.dtype = torch.float64,
    ) -> None:
        """`dtype` is for the pass over the vocabulary. All that follows it is in float64."""
        derived, device = start.automaton._derived, logits.device
        if device not in derived:
            tensors = AutomatonTensors(start.automaton, device)
            derived[device] = tensors, TokenClasses(tensors.class_of)
        self._tensors: AutomatonTensors = derived[device][0]
        self._classes: TokenClasses = derived[device][1]
        self._method = choose_method(method, self._tensors, canvas.numel(), device)
        self._start, self._logits = start, logits
        self._canvas: Tensor = canvas
        self._temperature, self._scale = temperature, 1 / (temperature or 1)
        self.is_open = canvas < 0
        totals, peaks = self._classes.weigh(logits, self._scale, dtype)
        self._norms: Tensor = totals.logsumexp(1, keepdim=True).nan_to_num_(neginf=0.0)
        certain = self._only(self._tensors.class_of[canvas.clamp_min(0)])
        self._totals = certain.index_put((self.is_open,), totals - self._norms)
        self._peaks = certain.index_put_((self.is_open,), peaks - self._norms)

    def _only(self, classes: Tensor) -> Tensor:
        """Log-weights that allow just these."""
        everyone = torch.arange(self._tensors.automaton.classes, device=classes.device)
        return (everyone == classes[..., None]).double().log_()

    @cached_property
    def _sums(self) -> Paths:
        return self._method.summed(self._tensors, self._start, self._totals)

    @cached_property
    def _best(self) -> Paths:
        return self._method(self._tensors, self._start, self._peaks, BEST)

    def _paths(self, *, best: bool) -> tuple[Paths, Tensor]:
        return (self._best, self._peaks) if best else (self._sums, self._totals)

    def log_total(self, *, best: bool = False) -> Tensor:
        """[batch]: the weight of all valid outputs, or of the best, with the logits as given."""
        norms = self._norms.new_zeros(self._canvas.shape)
        norms[self.is_open] = self._norms[:, 0]
        return self._paths(best=best)[0].log_total + norms.sum(0)

    def free_classes(self, rng: np.random.Generator) -> Tensor:
        """[positions, batch]: the classes of what would be drawn without the constraint."""
        return draw(self._totals, 1, rng) if self._temperature else draw(self._peaks, 0, rng)

    def hold(self, classes: Tensor) -> None:
        """Condition on the first positions being of these classes, unless that leaves no output."""
        free, held = (self._totals, self._peaks), self._only(classes)
        self._totals, self._peaks = (weights.clone() for weights in free)
        self._totals[: len(classes)] += held
        self._peaks[: len(classes)] += held
        self._forget_paths()
        if self._paths(best=not self._temperature)[0].log_total.isneginf().any():
            self._totals, self._peaks = free
            self._forget_paths()

    def _forget_paths(self) -> None:
        for name in ("_sums", "_best"):
            vars(self).pop(name, None)

    def draw(self, rng: np.random.Generator, *, best: bool = False) -> Tensor:
        """[positions, batch]: a path, then a class on each edge, then a token of each class."""
        best = best or not self._temperature
        paths, weights = self._paths(best=best)
        _check_possible(paths)
        options, is_padding = self._tensors.classes_on(paths.edges(rng)[self.is_open])
        scores = weights[self.is_open].gather(1, options).masked_fill_(is_padding, -torch.inf)
        classes = options.gather(1, draw(scores, 0 if best else 1, rng)[:, None]).squeeze(1)
        tokens = self._classes.draw(self._logits, classes, 0 if best else self._temperature, rng)
        return self._canvas.index_put((self.is_open,), tokens)

    def own_chances(self, tokens: Tensor) -> Tensor:
        """Log-probabilities before the constraint, of a token for each open position."""
        logits = self._logits.gather(1, tokens[:, None]).double()
        return (logits * self._scale - self._norms).squeeze(1)

    def chances(self, tokens: Tensor, count: int) -> Tensor:
        """Marginals of a token for each open position, at the first `count` of them.

        One class's edges are few, so this is far cheaper than `marginals`.
        """
        _check_possible(self._sums)
        before, after = (message.cpu().numpy() for message in self._sums.around())
        classes, places = self._tensors.class_of[tokens].tolist(), self.is_open.nonzero().tolist()
        totals, lifts = self._sums.log_total.tolist(), []
        for (position, member), token_class in zip(places[:count], classes, strict=False):
            sources, targets = self._start.automaton._moves(token_class)
            flows = before[position, member][sources] + after[position, member][targets]
            lifts.append(np.logaddexp.reduce(flows) - totals[member])
        own = self.own_chances(tokens)[:count]
        return (own + own.new_tensor(lifts)).exp_().clamp_max_(1)

    def marginals(self, rows: slice = slice(None), dtype: torch.dtype = torch.float64) -> Tensor:
        """[rows, tokens], for those of the open positions."""
        _check_possible(self._sums)
        before, after = (message[self.is_open][rows] for message in self._sums.around())
        lifts = self._tensors.class_flows(before, after)
        lifts.masked_fill_(self._totals[self.is_open][rows].isneginf(), -torch.inf)
        # Shifted while still in float64, so that the likely tokens' scores lie near zero.
        peaks = self._peaks[self.is_open][rows]
        heights = peaks + lifts
        heights = (heights - heights.amax(1, keepdim=True)).to(dtype)
        tops = ((peaks + self._norms[rows]) / self._scale).nan_to_num_(neginf=0.0).to(dtype)
        class_of = self._tensors.class_of.expand(len(tops), -1)
        scores = (self._logits[rows] - tops.gather(1, class_of)).mul_(self._scale)
        return scores.add_(heights.gather(1, class_of)).softmax(1)


def _check_possible(paths: Paths) -> None:
    if paths.log_total.isneginf().any():
        raise NoValidOutputError


def choose_method(
    name: str, tensors: AutomatonTensors, rows: int, device: torch.device
) -> type[Paths]:
    states, room = tensors.automaton.states, _memory(device)
    needs = {method: 8 * method.floats_needed(tensors, rows) for method in (Chain, Tree)}
    suits_tree = device.type != "cpu" and states <= TREE_STATES and needs[Tree] <= room
    method = Tree if name == "tree" or (name == "auto" and suits_tree) else Chain
    if needs[method] > room:
        advice = "use method='chain'" if needs[Chain] <= room else "use fewer positions at once"
        raise TooLargeError(
            f"the {method.__name__.lower()} needs {needs[method] / 2**30:,.1f} GiB for {states:,} "
            f"states and {rows:,} positions, and {room / 2**30:,.1f} GiB of memory is there for "
            f"it; {advice}"
        )
    return method


def _memory(device: torch.device) -> int:
    """What is free on a GPU, and otherwise half of the machine's memory."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return int(torch.cuda.mem_get_info(device)[0] + cached)
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    return 4 << 30
