"""Our drafts, set up for a vLLM."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from toolrail.runtimes.drafts import Drafter
from toolrail.runtimes.remote.drafts import EngineDrafts
from toolrail.runtimes.remote.envelope import Rebuild, open_envelope
from toolrail.runtimes.vllm.extra_args import SALT_KEY, envelope_in
from toolrail.runtimes.vllm.grammar import log
from toolrail.runtimes.vllm.tokenizer import engine_text_tools

# A pass's fixed cost, in units of one more token. The second is an estimate.
CPU_PASS_COST, GPU_PASS_COST = 16, 128


class VllmDrafts(EngineDrafts):
    def __init__(self, vllm_config: Any, rebuild: Rebuild) -> None:
        tokenizer, vocabulary, _ = engine_text_tools(vllm_config.model_config)
        encode = partial(tokenizer.encode, add_special_tokens=False, split_special_tokens=False)
        on_cpu = vllm_config.device_config.device_type == "cpu"
        width = vllm_config.speculative_config.num_speculative_tokens
        drafter = Drafter(vocabulary, encode, width, CPU_PASS_COST if on_cpu else GPU_PASS_COST)
        super().__init__(drafter, lambda sealed: open_envelope(sealed, vocabulary, rebuild), log)

    def add_if_ours(self, id: str, request: Any) -> None:
        """`request` is the scheduler's `Request` or a worker's `NewRequestData`."""
        if envelope := envelope_in(params := request.sampling_params):
            prompt: Sequence[int] = request.prompt_token_ids
            self.add(id, envelope, prompt, params.extra_args.get(SALT_KEY, id))
