"""Drafts on a vLLM before 0.35, as its speculative method `custom_class`.

That method's proposer isn't told whose tokens it sees. But there the scheduler hands drafts to the
workers, and it knows the requests. So the proposer is blank, and the scheduler fills drafts in.
"""

from __future__ import annotations

import functools
from typing import Any
from weakref import WeakKeyDictionary

from vllm.v1.core.sched.scheduler import Scheduler

from toolrail.runtimes.remote.envelope import Rebuild
from toolrail.runtimes.vllm import PROPOSER
from toolrail.runtimes.vllm.drafts import VllmDrafts


class Proposer:
    def __init__(self, vllm_config: Any) -> None:
        pass

    def load_model(self, target: Any) -> None:
        pass

    def propose(self, sampled: list[list[int]], *_: Any, **__: Any) -> list[list[int]]:
        return [[] for _ in sampled]


def install(rebuild: Rebuild) -> None:
    original = Scheduler.update_draft_token_ids
    fillers: WeakKeyDictionary[Any, _Filler] = WeakKeyDictionary()

    @functools.wraps(original)
    def update_draft_token_ids(scheduler: Any, proposed: Any) -> None:
        config = scheduler.vllm_config
        if getattr(config.speculative_config, "model", None) == PROPOSER:
            if scheduler not in fillers:
                fillers[scheduler] = _Filler(VllmDrafts(config, rebuild))
            fillers[scheduler].fill(proposed, scheduler)
        original(scheduler, proposed)

    Scheduler.update_draft_token_ids = update_draft_token_ids


class _Filler:
    def __init__(self, drafts: VllmDrafts) -> None:
        self._drafts = drafts
        self._requests: dict[str, Any] = {}

    def fill(self, proposed: Any, scheduler: Any) -> None:
        drafts = self._drafts
        for id in proposed.req_ids:
            if id not in self._requests and (request := scheduler.requests.get(id)):
                drafts.add_if_ours(id, request)
                if id in drafts.requests:
                    self._requests[id] = request
        decoding = []
        for id, request in list(self._requests.items()):
            output = drafts.requests[id].output
            output += (added := request.output_token_ids[len(output) :])
            if request.is_finished():
                drafts.finish(id)
                del self._requests[id]
            elif added:
                decoding.append(id)
        made = drafts.propose(decoding, len(proposed.req_ids), scheduler.num_spec_tokens)
        proposed.draft_token_ids = [list(made.get(id, ())) for id in proposed.req_ids]
