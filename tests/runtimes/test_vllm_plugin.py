"""The plugins against vLLM's real classes, with no model. This runs on the official wheel too."""

import asyncio
import inspect
import json
import os
import subprocess
import sys
from argparse import Namespace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import tests.runtimes.engines  # noqa: F401  (It keeps vLLM on loopback.)

pytest.importorskip("vllm", reason="run scripts/conformance.sh vllm")

from fastapi import FastAPI
from fastapi.testclient import TestClient
from transformers import LlamaConfig
from vllm.config import ModelConfig, SchedulerConfig, StructuredOutputsConfig
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.engine.protocol import EngineClient
from vllm.entrypoints.generate.base.serving import GenerateBaseServing
from vllm.entrypoints.openai.models.protocol import BaseModelPath
from vllm.entrypoints.openai.models.serving import OpenAIServingModels
from vllm.lora.request import LoRARequest
from vllm.outputs import CompletionOutput, RequestOutput
from vllm.plugins.endpoint_plugins import interface as endpoint_plugins
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1 import structured_output
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.request import Request
from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder

from tests.runtimes import tiny
from tests.server.harness import call_text, make_tokenizer
from toolrail.chat.conversation import Grammar as Lark
from toolrail.chat.errors import RequestError
from toolrail.constraint import TurnReader
from toolrail.formats import get_format
from toolrail.generation.grammar_spans import GrammarSpanReader
from toolrail.generation.sources import TurnSource, rebuild_matcher
from toolrail.runtimes.interface import Job, Recipe, Sampling
from toolrail.runtimes.remote.envelope import seal
from toolrail.runtimes.vllm import hook
from toolrail.runtimes.vllm.engine import idle_flags, read_flags
from toolrail.runtimes.vllm.grammar import Grammar
from toolrail.runtimes.vllm.runtime import VllmRuntime
from toolrail.schema import Tool
from toolrail.vocabulary import Vocabulary

DRAFT_TOKENS = 6
PADDING = 70  # Output layers are wider than vocabularies.
PARAMETERS = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
TOOLS = [{"type": "function", "function": {"name": "lamp", "parameters": PARAMETERS}}]
LAMP = TurnSource(get_format("hermes"), [Tool("lamp", None, PARAMETERS)], choice="required")


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer()


@pytest.fixture
def core(tokenizer, tmp_path, monkeypatch):
    tokenizer.save_pretrained(tmp_path)
    monkeypatch.setattr(structured_output, "cached_tokenizer_from_config", lambda **_: tokenizer)
    hook.install(rebuild_matcher)
    core = Core(tokenizer, str(tmp_path))
    yield core
    core.manager.clear_backend()


class Core:
    """Drives vLLM's manager as its scheduler does. As an engine client, it samples at random."""

    def __init__(self, tokenizer, folder):
        self.vocabulary = Vocabulary.from_tokenizer(tokenizer)
        self.encode = lambda text: tokenizer.encode(text, add_special_tokens=False)
        self.tokenizer = tokenizer
        model = SimpleNamespace(
            **dict.fromkeys(("tokenizer_revision", "revision", "skip_tokenizer_init")),
            **dict.fromkeys(("tokenizer", "model"), folder),
            served_model_name="tiny",
            is_diffusion=False,
            is_encoder_decoder=False,
            hf_config=LlamaConfig(),
            max_model_len=2048,
            generation_config="auto",
            override_generation_config={},
            try_get_generation_config=lambda: {"top_p": 0.8, "max_new_tokens": 50},
            get_vocab_size=lambda: len(tokenizer) + PADDING,
        )
        model.get_diff_sampling_param = lambda: ModelConfig.get_diff_sampling_param(model)
        self.vllm_config = SimpleNamespace(
            model_config=model,
            parallel_config=SimpleNamespace(
                distributed_executor_backend="uni", local_engines_only=False, data_parallel_size=2
            ),
            scheduler_config=SchedulerConfig.default_factory(max_num_seqs=4),
            # A reasoning parser would keep reasoning from an ordinary request's grammar.
            structured_outputs_config=StructuredOutputsConfig(reasoning_parser="deepseek_r1"),
            speculative_config=SimpleNamespace(num_speculative_tokens=DRAFT_TOKENS),
            num_speculative_tokens=DRAFT_TOKENS,
            lora_config=None,
            additional_config={"toolrail": {"on_budget": "close", "on_conflict": "force"}},
        )
        self.manager = structured_output.StructuredOutputManager(self.vllm_config)
        self.ranks_without_plugin = ()
        self.model_config, self.input_processor = model, None
        self.renderer = SimpleNamespace(mm_processor=None)
        self.vllm_config.kv_transfer_config = "a connector"
        self.requests, self.rejected = [], []

    async def notify_kv_transfer_request_rejected(self, request_id, params, data_parallel_rank):
        self.rejected.append(params)

    def add(self, params, reasoning_ended=True):
        config = self.vllm_config
        params._validate_structured_outputs(
            config.model_config, config.structured_outputs_config, self.tokenizer
        )
        params = MsgpackDecoder(SamplingParams).decode(MsgpackEncoder().encode(params))
        request = Request("id", [1, 2], params, None, reasoning_ended=reasoning_ended)
        self.manager.grammar_init(request)
        while not request.structured_output_request.is_grammar_ready:
            os.sched_yield()
        return request

    def add_turn(self, source, budget=None, extra_args=None):
        extra_args = extra_args or {"toolrail": seal(Recipe(source, budget), self.vocabulary)}
        stand_in = StructuredOutputsParams(regex="0")
        return self.add(SamplingParams(structured_outputs=stand_in, extra_args=extra_args))

    def masks(self, request, draft=()):
        drafts = {"id": list(draft)} if draft else {}
        words = self.manager.grammar_bitmask({"id": request}, ["id"], drafts)[: len(draft) + 1]
        return np.unpackbits(words.view(np.uint8), axis=1, bitorder="little").astype(bool)

    def trim(self, request, draft):
        """From 0.35, a trimmed draft keeps its first refused token, which its mask then rejects."""
        trim = getattr(self.manager, "trim_spec_tokens", None) or self.manager.validate_tokens
        return trim(request, list(draft))

    def accept(self, request, tokens):
        request.append_output_token_ids(list(tokens))
        return self.manager.accept_tokens(request, list(tokens))

    async def generate(self, prompt, params, request_id, **options):
        for client in (EngineClient, AsyncLLM):
            inspect.signature(client.generate).bind(self, prompt, params, request_id, **options)
        if options["data_parallel_rank"] in self.ranks_without_plugin:
            params.extra_args = None
        self.requests.append(SimpleNamespace(params=params, id=request_id, **options))
        transfer = (params.extra_args or {}).get("kv_transfer_params") and {"blocks": [7]}
        request = params.structured_outputs and self.add(params, options["reasoning_ended"])
        chance, anything = np.random.default_rng(0), len(self.vocabulary)
        for _ in range(params.max_tokens):
            token = int(
                chance.choice(np.flatnonzero(self.masks(request)[0]) if request else anything)
            )
            assert not request or self.accept(request, [token])
            delta = CompletionOutput(0, "", [token], None, None)
            yield RequestOutput(
                request_id, None, None, None, [delta], False, kv_transfer_params=transfer
            )
            if token in params.stop_token_ids:
                return


def allowed(matcher, width):
    matcher.fill_mask(mask := np.zeros(width // 32, np.int32))
    return np.unpackbits(mask.view(np.uint8), bitorder="little").astype(bool)


def test_reasoning_can_end_in_the_middle_of_a_draft(core):
    request, reference = core.add_turn(LAMP), LAMP.compile(core.vocabulary).matcher()
    thought, good = core.encode("<think>Turn the"), core.encode(" lamp</think><tool_call>")
    assert core.accept(request, thought) and all(map(reference.accept, thought))
    prose = core.encode("Turn")  # Fine while reasoning, but not after it under "required".
    draft = core.trim(request, [*good, *prose, *prose])
    assert draft in (good, [*good, prose[0]])
    masks = core.masks(request, draft)
    for position in range(len(good) + 1):
        assert all(map((ahead := reference.fork()).accept, good[:position]))
        assert (masks[position] == allowed(ahead, masks.shape[1])).all()
    assert masks[0, prose[0]] and not masks[len(good), prose[0]]
    # The model takes none of the draft, so it is still reasoning.
    assert (core.masks(request)[0] == masks[0]).all()
    assert core.accept(request, prose)


def test_masks_follow_a_turn_under_random_drafts(core):
    turn = core.encode("<think>Lamp on.</think>" + call_text("lamp", {"on": True}) + "<|im_end|>")
    chance, cut = np.random.default_rng(0), 0
    for _ in range(20):
        request, reference = core.add_turn(LAMP, 200), LAMP.compile(core.vocabulary).matcher(200)
        done = 0
        while done < len(turn):
            guess = turn[done : done + DRAFT_TOKENS]
            guess[right := chance.integers(len(guess))] = int(chance.integers(len(core.vocabulary)))
            draft = core.trim(request, guess)
            cut += len(draft) < len(guess)
            masks = core.masks(request, draft)
            taken = turn[done : done + right + 1]
            for mask, token in zip(masks, taken, strict=False):
                assert (mask == allowed(reference, len(mask))).all()
                assert reference.accept(token)
            assert core.accept(request, taken)
            done += len(taken)
        assert request.structured_output_request.grammar.is_terminated()
    assert cut > 20


def test_other_requests_are_left_to_vllm(core):
    forged = {"toolrail": seal(Recipe(LAMP), core.vocabulary).decode()}
    for extra_args in ({"other": 1}, forged):
        request = core.add_turn(None, extra_args=extra_args)
        assert not isinstance(request.structured_output_request.grammar, Grammar | Exception)
        assert np.flatnonzero(core.masks(request)[0]).tolist() == core.encode("0")
        assert request.sampling_params.extra_args == extra_args


def test_a_schema_that_fails_to_compile_fails_only_its_request(core):
    impossible = Tool("lamp", None, {"type": "object", "not": {}}, strict=True)
    failed = core.add_turn(TurnSource(LAMP.format, [impossible], choice="required"))
    assert isinstance(failed.structured_output_request.grammar, Exception)
    assert core.accept(core.add_turn(LAMP), core.encode("<tool_call>"))


def test_a_vllm_that_does_not_ask_is_unchanged():
    code = (
        "import sys; from vllm.plugins import load_general_plugins as load; load();"
        "assert 'toolrail.server.vllm_plugin' in sys.modules;"
        "assert 'toolrail.runtimes.vllm.hook' not in sys.modules"
    )
    environment = {name: value for name, value in os.environ.items() if name != "VLLM_PLUGINS"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def stock_app(core, monkeypatch, level=None):
    monkeypatch.setenv("VLLM_PLUGINS", "toolrail")
    app = FastAPI()
    for path in ("/v1/chat/completions", "/v1/completions"):
        app.post(path)(lambda: "stock")
    endpoint_plugins.attach_endpoint_plugins(app, ("generate",))
    models = OpenAIServingModels(core, [BaseModelPath("tiny", ".")])
    models.lora_requests["tuned"] = LoRARequest("tuned", 1, "adapter")
    app.state.openai_serving_chat = GenerateBaseServing(core, models, request_logger=None)
    app.state.server_load_metrics, app.state.enable_server_load_tracking = 0, True
    args = Namespace(chat_template=None, tool_strict_level=level, default_chat_template_kwargs={})
    asyncio.run(endpoint_plugins.init_endpoint_plugins_state(core, app.state, args))
    return TestClient(app)


def test_the_endpoint_plugin_replaces_only_our_routes(core, monkeypatch):
    client = stock_app(core, monkeypatch)
    body = {
        "messages": [{"role": "user", "content": "Lamp on."}],
        "tools": TOOLS,
        "tool_choice": "required",
        "max_tokens": 60,
    }
    (choice,) = client.post("/v1/chat/completions", json=body).json()["choices"]
    assert json.loads(choice["message"]["tool_calls"][0]["function"]["arguments"]).keys() == {"on"}
    assert client.post("/v1/completions").json() == "stock"
    assert client.post("/v1/messages", json={}).json()["type"] == "error"
    assert "toolrail_calls_total" in client.get("/toolrail/metrics").text


@pytest.mark.parametrize("path", ["chat/completions", "messages", "responses"])
def test_what_a_request_asks_of_vllm_reaches_the_engine(core, monkeypatch, path):
    said = {"input" if path == "responses" else "messages": [{"role": "user", "content": "On."}]}
    body = {**said, "model": "tuned", "toolrail": {"on_conflict": "force"}, "priority": 4}
    body |= {"vllm_xargs": {"a": 1}, "kv_transfer_params": {"do_remote_decode": True}}
    headers = {"x-data-parallel-rank": "1", "x-session-id": "s", "x-request-id": "mine"}
    headers["traceparent"] = "00-1-2-01"
    core.vllm_config.lora_config = "enabled"
    client = stock_app(core, monkeypatch)
    core.requests.clear()
    limit = {"max_output_tokens" if path == "responses" else "max_tokens": 40}
    response = client.post(f"/v1/{path}", json=body | limit, headers=headers).json()
    assert (response["model"], response["kv_transfer_params"]) == ("tuned", {"blocks": [7]})
    assert "ignored_fields" not in response.get("toolrail", {})
    first, *later = core.requests  # A random model soon needs masks, and so a second job.
    for each in (first, later[0]):
        assert (each.lora_request.lora_name, each.priority, each.session_id) == ("tuned", 4, "s")
        assert (each.data_parallel_rank, each.trace_headers) == (1, {"traceparent": "00-1-2-01"})
        assert each.id.startswith("chatcmpl-mine") and each.params.extra_args["a"] == 1
    assert first.params.extra_args["kv_transfer_params"] == {"do_remote_decode": True}
    assert "kv_transfer_params" not in later[0].params.extra_args
    assert client.app.state.server_load_metrics == 0


def test_an_unknown_model_is_refused_only_where_it_may_mean_an_adapter(core, monkeypatch):
    messages = [{"role": "user", "content": ["LangChain's type of part."]}]
    body = {"messages": messages, "tools": TOOLS, "model": "gpt-4o"}
    client = stock_app(core, monkeypatch)
    assert client.post("/v1/chat/completions", json=body).json()["model"] == "tiny"
    core.vllm_config.lora_config = "enabled"
    assert client.post("/v1/chat/completions", json=body).status_code == 404


def test_vllms_flags_for_logs_and_usage_hold(core, monkeypatch):
    client, logger = stock_app(core, monkeypatch), Mock()
    serving = client.app.state.openai_serving_chat
    serving.request_logger, serving.enable_force_include_usage = logger, True
    body = {"messages": [{"role": "user", "content": "Lamp on."}], "tools": TOOLS, "stream": True}
    assert "completion_tokens" in client.post("/v1/chat/completions", json=body).text
    assert logger.log_inputs.call_args.args[0] == core.requests[-1].id


def test_a_refused_request_frees_the_prefill_servers_cache(core, monkeypatch):
    client, transfer = stock_app(core, monkeypatch), {"do_remote_prefill": True}
    params_for(core, client, kv_transfer_params=transfer)
    assert core.rejected == []
    body = {"messages": [], "tools": TOOLS, "kv_transfer_params": transfer}
    assert client.post("/v1/chat/completions", json=body).status_code == 400
    assert core.rejected == [transfer]


def test_a_server_with_one_unmasked_rank_refuses_to_start(core, monkeypatch):
    core.ranks_without_plugin = (1,)
    with pytest.raises(ValueError, match="masks on data-parallel rank 1"):
        stock_app(core, monkeypatch)


def params_for(core, client, **fields):
    body = {"messages": [{"role": "user", "content": "Lamp on."}], "tools": TOOLS, **fields}
    core.requests.clear()
    assert client.post("/v1/chat/completions", json=body).is_success
    return core.requests[0].params


def test_the_servers_sampling_defaults_and_token_cap_still_hold(core, monkeypatch):
    core.vllm_config.additional_config = {}
    client = stock_app(core, monkeypatch)
    params = params_for(core, client)
    assert (params.top_p, params.max_tokens) == (0.8, 50)
    params = params_for(core, client, top_p=0.5, max_tokens=60)
    assert (params.top_p, params.max_tokens) == (0.5, 60)
    overrides = {"temperature": 0.2, "max_new_tokens": 9}
    core.vllm_config.model_config.override_generation_config = overrides
    params = params_for(core, stock_app(core, monkeypatch), max_tokens=60)
    assert (params.temperature, params.max_tokens) == (0.2, 9)


@pytest.mark.parametrize("level", [None, "function", "parameter"])
def test_vllms_strict_level_counts_where_it_is_known_to_be_chosen(core, monkeypatch, level):
    planner = stock_app(core, monkeypatch, level).app.state.toolrail.state.service.generator.planner
    assert planner.strict_level == (level or "parameter")


def test_the_strict_level_auto_must_be_asked_of_toolrail_itself(core, monkeypatch):
    with pytest.raises(ValueError, match="--tool-strict-level is auto"):
        stock_app(core, monkeypatch, "auto")
    core.vllm_config.additional_config = {"toolrail": {"tool_strict_level": "auto"}}
    service = stock_app(core, monkeypatch, "auto").app.state.toolrail.state.service
    assert service.generator.planner.strict_level == "auto"


def test_more_logit_biases_than_a_worker_survives_are_refused(core):
    core.vocabulary = Vocabulary([b"", *(b"%d" % n for n in range(2000))], end_tokens=[0])
    core.vllm_config.model_config.get_vocab_size = lambda: 2001
    job = tiny.job([1], sampling=Sampling(logit_bias=dict.fromkeys(range(1025), 1.0)))
    with pytest.raises(RequestError, match="at most 1024"):
        tiny.run(VllmRuntime(core, core.vocabulary), job)


def test_an_unmasked_engine_cannot_cut_a_grammar_short(core):
    vocabulary, end = core.vocabulary, core.vocabulary.end_tokens[0]
    source = TurnSource(LAMP.format, answer=Lark("lark", 'start: "xyz"'), reasoning=False)
    reader = GrammarSpanReader(TurnReader(source.compile(vocabulary)), source.spans(vocabulary))

    async def unmasked(prompt, params, request_id, **options):
        delta = CompletionOutput(0, "", [*core.encode("x"), end], None, None)
        yield RequestOutput(request_id, None, None, None, [delta], False)

    core.generate = unmasked
    job = Job([1], 9, frozenset([end]), matcher=reader, recipe=Recipe(source))
    with pytest.raises(RuntimeError, match=f"token {end}, which the mask forbids"):
        tiny.run(VllmRuntime(core, vocabulary), job)


def test_flags_that_only_vllms_front_end_reads_are_named():
    arguments = AsyncEngineArgs(".", served_model_name=["other"], generation_config="vllm", seed=1)
    assert idle_flags(arguments) == ["--served-model-name"]


def test_a_machine_without_a_device_gets_a_plain_error(monkeypatch):
    def no_device(parser):
        raise RuntimeError("Failed to infer device type")

    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(AsyncEngineArgs, "add_cli_args", no_device)
    with pytest.raises(ValueError, match="can't run on this machine: Failed to infer"):
        read_flags(".", [])
