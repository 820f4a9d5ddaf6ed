"""Our speculator, built and fed by vLLM 0.35's own classes. No engine of it runs without a GPU."""

import inspect
from types import SimpleNamespace

import pytest
import torch

import tests.runtimes.engines  # noqa: F401  (It keeps vLLM on loopback.)

pytest.importorskip("vllm.v1.worker.gpu.spec_decode.speculator_config", reason="needs vLLM 0.35")

from vllm.config import ParallelConfig, SpeculativeConfig
from vllm.platforms import current_platform
from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.output import NewRequestData
from vllm.v1.worker.gpu import buffer_utils
from vllm.v1.worker.gpu.spec_decode import init_speculator
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator
from vllm.v1.worker.gpu.states import RequestState

from tests.runtimes import tiny
from tests.runtimes.engines import WIDE_HEADS
from tests.runtimes.test_remote import LAMP, PROMPT, TURN
from tests.server.harness import default_model, make_tokenizer
from toolrail.runtimes.interface import Recipe
from toolrail.runtimes.remote.envelope import seal
from toolrail.runtimes.vllm import speculator
from toolrail.runtimes.vllm.runtime import _has_our_drafts
from toolrail.server.vllm_plugin import install_masks

CPU, WIDTH = torch.device("cpu"), 8
NO_DRAFTS = [speculator.PADDING] * WIDTH


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    from vllm.config import ModelConfig

    folder, tokenizer = tmp_path_factory.mktemp("model"), make_tokenizer()
    tiny.make_model(folder, tokenizer, **WIDE_HEADS, eos_token_id=tokenizer.eos_token_id)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_PLUGINS", "toolrail")
        install_masks()
    model = ModelConfig(str(folder), dtype="float32")
    speculation = SpeculativeConfig(
        method="toolrail", target_model_config=model, target_parallel_config=ParallelConfig()
    )
    device = SimpleNamespace(device_type="cpu")
    return SimpleNamespace(model_config=model, speculative_config=speculation, device_config=device)


class Worker:
    """Does to the request states what vLLM's model runner does, whose own writes are kernels."""

    def __init__(self, config, monkeypatch, rank=0, sent=None):
        def broadcast(tokens):
            if rank == 0:
                self.sent.append(tokens)
            return self.sent[-1]

        group = SimpleNamespace(is_first_rank=rank == 0, broadcast=broadcast)
        monkeypatch.setattr(speculator, "get_tp_group", lambda: group)
        for needs_gpu in ("is_uva_available", "is_pin_memory_available"):
            monkeypatch.setattr(buffer_utils, needs_gpu, lambda: False)
        monkeypatch.setattr(current_platform, "device_type", "cpu")
        self.sent = [] if sent is None else sent
        self.states = RequestState(4, 512, 512, WIDTH, 500, CPU)
        self.speculator = init_speculator(config, CPU, self.states)

    def add(self, id, is_ours=True, written=()):
        ours = {"toolrail": seal(Recipe(LAMP), default_model()[0]), "toolrail_salt": id}
        params, tokens = SamplingParams(extra_args=ours if is_ours else None), [*PROMPT, *written]
        self.states.remove_request(id)
        self.states.add_request(id, len(PROMPT), tokens, 0, 100)
        new = NewRequestData(id, PROMPT, [], params, None, (), 0, None, tokens)
        self.speculator.add_request(self.states.req_id_to_index[id], new)
        self.write(id, written)
        if self.speculator._drafts and is_ours:
            self.speculator._drafts.requests[id].prepared.result()

    def write(self, id, written):
        slot, tokens = self.states.req_id_to_index[id], torch.tensor([*PROMPT, *written])
        self.states.all_token_ids.gpu[slot, : len(tokens)] = tokens
        self.states.total_len.gpu[slot] = len(tokens)

    def propose(self, *ids):
        parameters = inspect.signature(BaseSpeculator.propose).parameters.values()
        _, _, *needed = (None for each in parameters if each.default is each.empty)
        batch = SimpleNamespace(req_ids=list(ids), num_reqs=len(ids))
        drafts = self.speculator.propose(batch, *needed, num_speculative_tokens=WIDTH)
        self.states.draft_tokens[[self.states.req_id_to_index[id] for id in ids]] = drafts
        torch.nn.Embedding(500, 1)(drafts)  # As the next pass does, with the padding too.
        return drafts.tolist()


def test_a_call_takes_few_steps_on_every_rank_though_it_is_preempted(config, monkeypatch):
    assert _has_our_drafts(config.speculative_config)
    first = Worker(config, monkeypatch)
    ranks = first, Worker(config, monkeypatch, 1, first.sent)
    for worker in ranks:
        worker.add("chat", is_ours=False)
        worker.add("call")
        assert worker.propose("chat", "call") == [NO_DRAFTS] * 2  # Its prompt isn't done.
    done, steps = 1, 0
    while done < len(TURN):
        for worker in ranks:
            if steps == 2:
                worker.add("call", written=TURN[:done])
            worker.write("call", TURN[:done])
        (chat, draft), other = (worker.propose("chat", "call") for worker in ranks)
        assert [chat, draft] == other and chat == NO_DRAFTS
        assert first.speculator._drafts.requests["call"].output == TURN[:done]
        right = [a == b for a, b in zip(draft, TURN[done:], strict=False)]
        done, steps = done + 1 + [*right, False].index(False), steps + 1
    assert 2 < steps < len(TURN) / 2
    first.speculator.on_requests_finished({"chat", "call"})
    assert not first.speculator._drafts.requests


def test_a_batch_of_plain_chat_reads_nothing_from_the_device(config, monkeypatch):
    worker = Worker(config, monkeypatch)
    worker.add("chat", is_ours=False)
    del worker.states.total_len, worker.states.all_token_ids
    assert worker.propose("chat") == [NO_DRAFTS] and not worker.sent
