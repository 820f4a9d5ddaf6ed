"""SGLang's own grammar manager and mask builders drive our backend, with no model."""

import json
import re
from array import array
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest
import torch

import tests.runtimes.engines  # noqa: F401  (It keeps SGLang on loopback.)

pytest.importorskip("sglang", reason="run scripts/conformance.sh sglang")

from sglang.srt.constrained.grammar_manager import GrammarManager
from sglang.srt.managers.req import Req
from sglang.srt.managers.scheduler_components.request_list import IndexedReqList, ListKind, move
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import get_context, get_parallel
from sglang.srt.sampling.grammar_mask import build_grammar_mask, build_verify_grammar_mask
from sglang.srt.sampling.host_verify_tree import HostVerifyTree
from sglang.srt.sampling.sampling_params import SamplingParams

from tests.server.harness import call_text, make_tokenizer
from toolrail.formats import get_format
from toolrail.generation.sources import TurnSource
from toolrail.runtimes.interface import Recipe
from toolrail.runtimes.remote.envelope import seal
from toolrail.runtimes.sglang.engine import read_flags
from toolrail.runtimes.sglang.tag import KEY_VARIABLE, as_tag
from toolrail.schema import Tool
from toolrail.vocabulary import Vocabulary

TOKENIZER = make_tokenizer()
VOCABULARY = Vocabulary.from_tokenizer(TOKENIZER)
WIDTH = 32 * (len(TOKENIZER) // 32 + 3)  # Output layers are wider than vocabularies.
PARAMETERS = {"type": "object", "properties": {"on": {"enum": [True, "\0"]}}, "required": ["on"]}
LAMP = TurnSource(get_format("hermes"), [Tool("lamp", None, PARAMETERS)], choice="required")


def encode(text):
    return TOKENIZER.encode(text, add_special_tokens=False)


TURN = encode("<think>Lamp on.</think>" + call_text("lamp", {"on": True}) + "<|im_end|>")


@pytest.fixture
def admit(request, monkeypatch):
    """Takes a request through the manager, as the scheduler does."""
    monkeypatch.setenv(KEY_VARIABLE, "key")
    load_plugins()
    flags = {"grammar_backend": "toolrail", **getattr(request, "param", {})}
    alone = SimpleNamespace(world_size=1, first_rank=0, is_first_rank=True)
    model = SimpleNamespace(
        vocab_size=WIDTH, hf_eos_token_id=set(VOCABULARY.end_tokens), think_end_ids=None
    )
    with (
        get_context().override_server_args(**flags) as arguments,
        get_parallel().override(pp_rank=0, tp_rank=0),
    ):
        scheduler = SimpleNamespace(server_args=arguments, tokenizer=TOKENIZER, model_config=model)
        vars(scheduler).update(dp_tp_cpu_group=None, dp_tp_group=alone, pp_group=None)
        manager = GrammarManager(scheduler)

        def admit(reasons=False, **grammar):
            params = SamplingParams(**grammar)
            one = Req("id", "", array("q", [1]), params, require_reasoning=reasons)
            if manager.process_req_with_grammar(one):
                while one not in manager.get_ready_grammar_requests():
                    pass
                move([one], IndexedReqList(ListKind.WAITING, abort=print))
            return one

        yield admit


def turn_tag():
    return as_tag(seal(Recipe(LAMP), VOCABULARY))


def allowed(mask, rows=1):
    """What survives when SGLang applies the mask to logits."""
    mask.apply(logits := torch.zeros(rows, WIDTH))
    return logits.isfinite().numpy()


def next_tokens(*requests):
    grammars = [request.grammar for request in requests]
    return allowed(build_grammar_mask(grammars, vocab_size=WIDTH, device="cpu"), len(requests))


def expected_after(tokens):
    matcher = LAMP.compile(VOCABULARY).matcher()
    assert all(map(matcher.accept, tokens))
    return np.array(
        [token < len(VOCABULARY) and matcher.fork().accept(token) for token in range(WIDTH)]
    )


def test_a_cached_turn_starts_afresh_for_each_request(admit):
    first = admit(structural_tag=turn_tag())
    for done, token in enumerate(TURN):
        second = admit(structural_tag=turn_tag())
        assert (
            next_tokens(first, second) == [expected_after(TURN[:done]), expected_after([])]
        ).all()
        first.grammar.accept_token(token)
    assert first.grammar.is_terminated() and second.grammar.grammar_stats.is_cache_hit
    with pytest.raises(ValueError, match="breaks the request's constraint"):
        second.grammar.accept_token(TURN[-1])


def test_a_tree_of_drafts_is_masked_and_rolled_back(admit):
    """Under the root hang a wrong guess and a chain of three right ones, some ending the turn."""
    grammar = admit(structural_tag=turn_tag()).grammar
    children, siblings = torch.tensor([[1, -1, 3, 4, -1]]), torch.tensor([[-1, 2, -1, -1, -1]])
    for done in range(1, len(TURN) - 2):
        grammar.accept_token(TURN[done - 1])
        tokens = torch.tensor([[TURN[done - 1], WIDTH - 1, *TURN[done : done + 3]]])
        tree = HostVerifyTree.from_host(children, siblings, tokens)
        mask = build_verify_grammar_mask(
            grammars=[grammar], tree=tree, vocab_size=WIDTH, device="cpu"
        )
        rows = allowed(mask, 5)
        for row, depth in ((0, 0), (2, 1), (3, 2), (4, 3)):
            if done + depth < len(TURN):
                assert (rows[row] == expected_after(TURN[: done + depth])).all()
        assert not grammar.is_terminated()


def sample(requests, seed):
    """A random model's text for each request of one batch."""
    chance, outputs = np.random.default_rng(seed), [[] for _ in requests]
    while not all(request.grammar.is_terminated() for request in requests):
        for request, row, output in zip(requests, next_tokens(*requests), outputs, strict=True):
            if not request.grammar.is_terminated():
                output.append(int(chance.choice(np.flatnonzero(row))))
                request.grammar.accept_token(output[-1])
    return [TOKENIZER.decode(output[:-1]) for output in outputs]


def test_clients_grammars_share_a_batch_whoever_compiles_them(admit):
    schema = {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 3, "uniqueItems": True}
    tag = {"type": "structural_tag", "format": {"type": "const_string", "value": "fine"}}
    grammars = [{"json_schema": json.dumps(schema)}, {"regex": "[ab]{4}"}]
    grammars += [{"structural_tag": json.dumps(tag)}, {"ebnf": 'root ::= "yes"'}]
    for seed, step in enumerate([1, -1] * 3):  # The first applies everyone's mask.
        texts = sample([admit(**each) for each in grammars[::step]], seed)[::step]
        jsonschema.validate(json.loads(texts[0]), schema)
        assert re.fullmatch("[ab]{4}", texts[1]) and texts[2:] == ["fine", "yes"]


@pytest.mark.parametrize("admit", [{"reasoning_parser": "qwen3"}], indirect=True)
def test_a_reasoning_parser_still_lets_the_model_think_first(admit):
    request, (z,) = admit(reasons=True, regex="a"), encode("z")
    for token in encode("<think>zz</think>"):
        assert next_tokens(request)[0, token]
        request.grammar.accept_token(token)
    assert not next_tokens(request)[0, z] and sample([request], 0) == ["a"]


def test_a_bad_grammar_fails_its_request_with_the_cause(admit, monkeypatch):
    assert "$ref" in admit(json_schema='{"$ref": "#/nowhere"}').to_finish.message
    signed_by_another = turn_tag()
    monkeypatch.setenv(KEY_VARIABLE, "ours")
    assert "not signed" in admit(structural_tag=signed_by_another).to_finish.message
    assert admit(structural_tag=turn_tag()).to_finish is None


@pytest.mark.parametrize("flag", ["--api-key", "--grammar-backend", "--no-such-flag"])
def test_a_flag_that_would_do_nothing_stops_the_start(flag):
    with pytest.raises(ValueError, match=flag):
        read_flags(".", [flag, "xgrammar"])
