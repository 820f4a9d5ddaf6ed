"""Drafts in a worker of vLLM 0.35, whose tokens live on the device."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, cast

import torch
from vllm.distributed import get_tp_group
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator

from toolrail.runtimes.vllm.drafts import VllmDrafts
from toolrail.runtimes.vllm.extra_args import envelope_in
from toolrail.runtimes.vllm.speculator_config import Config

PADDING = 0
"""vLLM embeds every place of a row, so -1 would stop the engine. This is just a wrong guess."""


class Speculator(BaseSpeculator):  # type: ignore[misc]
    """Every tensor-parallel rank must feed the same drafts, so the first makes them for all."""

    def __init__(self, vllm_config: Any, device: torch.device, req_states: Any) -> None:
        self._device = device
        self._states = req_states
        self._width: int = vllm_config.speculative_config.num_speculative_tokens
        self._ours: set[str] = set()
        self._ranks = get_tp_group()
        self._drafts = (
            VllmDrafts(vllm_config, Config.rebuild) if self._ranks.is_first_rank else None
        )

    def init_cudagraph_manager(self, cudagraph_mode: Any) -> None:
        """No kernels of ours run on the device."""

    def capture(self) -> None:
        """As above."""

    def add_request(self, req_index: int, new_req_data: Any) -> None:
        """A request comes again if it was preempted, and then its matcher is kept."""
        id = new_req_data.req_id
        if id not in self._ours and envelope_in(new_req_data.sampling_params):
            self._ours.add(id)
            if self._drafts:
                self._drafts.add_if_ours(id, new_req_data)

    def on_requests_finished(self, finished_req_ids: Iterable[str]) -> None:
        for id in finished_req_ids:
            self._ours.discard(id)
            if self._drafts:
                self._drafts.finish(id)

    def propose(
        self, input_batch: Any, *_: Any, num_speculative_tokens: int | None = None, **__: Any
    ) -> torch.Tensor:
        rows = {id: row for row, id in enumerate(input_batch.req_ids) if id in self._ours}
        shape = (input_batch.num_reqs, self._width)
        tokens = torch.full(shape, PADDING, dtype=torch.int64, device=self._device)
        if not rows:  # Plain chat never waits for the device here.
            return tokens
        if self._drafts:
            room = self._width if num_speculative_tokens is None else num_speculative_tokens
            decoding = self._read_new_tokens(self._drafts, rows)
            padded = [[PADDING] * self._width for _ in range(input_batch.num_reqs)]
            # A guess costs no more than padding, so each request is drafted for as if alone.
            for id, draft in self._drafts.propose(decoding, 1, room).items():
                padded[rows[id]][: len(draft)] = draft
            tokens.copy_(torch.tensor(padded))
        return cast(torch.Tensor, self._ranks.broadcast(tokens))

    def _read_new_tokens(self, drafts: VllmDrafts, ids: Iterable[str]) -> list[str]:
        """Copy what this step added, in one transfer. Returns the requests that it added to."""
        states = self._states
        slots = {id: states.req_id_to_index[id] for id in ids}
        rows = torch.tensor(list(slots.values()), device=self._device)[:, None]
        lengths = states.total_len.gpu[rows]
        places = lengths - torch.arange(self._width + 1, 0, -1, device=self._device)
        tails = states.all_token_ids.gpu[rows, places.clamp(min=0)]
        copied, decoding = torch.cat([lengths, tails], 1).tolist(), []
        for (id, slot), (length, *tail) in zip(slots.items(), copied, strict=True):
            output = drafts.requests[id].output
            if (added := length - states.prompt_len.np[slot] - len(output)) > 0:
                output += tail[-added:]
                decoding.append(id)
        return decoding
