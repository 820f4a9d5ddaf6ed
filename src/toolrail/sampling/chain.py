"""The sparse chain: one pass over the edges for each position, from the last to the first."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from toolrail.sampling.paths import Paths
from toolrail.sampling.tensors import AutomatonTensors


class Chain(Paths):
    @staticmethod
    def floats_needed(tensors: AutomatonTensors, rows: int) -> int:
        return rows * (6 * tensors.automaton.states + 3 * tensors.label_count)

    def _sweep(self) -> Tensor:
        tensors = self._tensors
        later = self._passed(self._last, self._weights.flip(0), tensors.targets, tensors.sources)
        self._after = self._arithmetic.to_log(torch.stack(later[-2::-1]))
        return later[-1][:, self._start.state]

    def around(self) -> tuple[Tensor, Tensor]:
        tensors = self._tensors
        earlier = self._passed(self._first, self._weights[:-1], tensors.sources, tensors.targets)
        return self._arithmetic.to_log(torch.stack(earlier)), self._after

    def _passed(
        self, message: Tensor, weights: Tensor, tails: Tensor, heads: Tensor
    ) -> list[Tensor]:
        """The message, and what it becomes as it crosses each position from tails to heads."""
        times, total_by = self._arithmetic.times, self._arithmetic.total_by
        batch, states = message.shape
        labels, tails = self._tensors.labels.expand(batch, -1), tails.expand(batch, -1)
        messages = [message]
        for row in weights:
            flows = times(row.gather(1, labels), messages[-1].gather(1, tails))
            messages.append(total_by(flows, heads, states))
        return messages

    def edges(self, rng: np.random.Generator) -> Tensor:
        """On the host: a step looks at one state's few edges, which is no work for a device."""
        automaton = self._tensors.automaton
        weights = self._arithmetic.to_log(self._weights).cpu().numpy()
        after, labels, targets = self._after.cpu().numpy(), automaton.labels, automaton.targets
        starts = self._tensors.edge_starts
        path = np.empty(after.shape[:2], np.int64)
        for row in range(after.shape[1]):
            state = self._start.state
            for position, (now, later) in enumerate(
                zip(weights[:, row], after[:, row], strict=True)
            ):
                edge, end = starts[state], starts[state + 1]
                if end - edge > 1:
                    scores = now[labels[edge:end]] + later[targets[edge:end]]
                    if self._temperature:
                        scores = scores - scores.max() + rng.gumbel(size=end - edge)
                    edge += scores.argmax()
                path[position, row], state = edge, targets[edge]
        return torch.from_numpy(path).to(self._after.device)
