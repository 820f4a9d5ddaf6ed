"""Tokens a step from our speculator for vLLM 0.35, on recorded calls. It needs no engine or model.

    python benchmarks/speculator.py results.jsonl --name NAME

The calls are those that server NAME made in a run of engines.py. A step keeps its draft as far as
the recording agrees, and adds one token.
"""

import argparse
import json
from pathlib import Path
from types import SimpleNamespace as Fields
from unittest.mock import patch

import torch
from drafts import MODEL, Text
from engines import calls_of, read_rounds
from vllm.sampling_params import SamplingParams

from toolrail.formats import get_format
from toolrail.generation.sources import TurnSource, rebuild_matcher
from toolrail.runtimes.interface import Recipe
from toolrail.runtimes.remote.envelope import seal
from toolrail.runtimes.vllm import speculator, speculator_config
from toolrail.runtimes.vllm.extra_args import KEY, SALT_KEY
from toolrail.schema import read_tools

FORMAT = get_format("hermes")


def build(states, width):
    config = Fields(
        model_config=Fields(tokenizer=MODEL, tokenizer_revision=None, revision=None),
        speculative_config=Fields(num_speculative_tokens=width),
        device_config=Fields(device_type="cuda"),
    )
    alone = Fields(is_first_rank=True, broadcast=lambda tokens: tokens)
    speculator_config.install(rebuild_matcher)
    with patch.object(speculator, "get_tp_group", lambda: alone):
        return speculator.Speculator(config, torch.device("cpu"), states)


def replay(drafting, states, text, exchange):
    """The turn's tokens, and the steps that it takes."""
    calls = [(call["name"], json.loads(call["arguments"]), 0) for call in calls_of(exchange)]
    turn = text.turn(exchange["request"], FORMAT.render_calls(calls))
    source = TurnSource(FORMAT, read_tools(exchange["request"]["tools"]), choice="auto")
    params = SamplingParams(extra_args={KEY: seal(Recipe(source), text.vocabulary), SALT_KEY: ""})
    drafting.add_request(0, Fields(req_id="", sampling_params=params, prompt_token_ids=turn.prompt))
    drafting._drafts.requests[""].prepared.result()  # An engine is busy with the prompt meanwhile.
    states.prompt_len = Fields(np=[len(turn.prompt)])
    states.all_token_ids = Fields(gpu=torch.tensor([turn.prompt + turn.output]))
    done = steps = 1
    while done < len(turn.output):
        states.total_len = Fields(gpu=torch.tensor([len(turn.prompt) + done]))
        (draft,) = drafting.propose(Fields(req_ids=[""], num_reqs=1)).tolist()
        right = [a == b for a, b in zip(draft, turn.output[done:], strict=False)]
        done, steps = done + 1 + [*right, False].index(False), steps + 1
    drafting.on_requests_finished([""])
    return len(turn.output), steps


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("--name", required=True)
    parser.add_argument("--draft-tokens", type=int, default=speculator_config.DRAFT_TOKENS)
    options = parser.parse_args()
    rounds = (entry for entry in read_rounds(options.results) if entry["name"] == options.name)
    exchanges = [each for entry in rounds for each in entry["exchanges"] if calls_of(each)]
    states, text = Fields(req_id_to_index={"": 0}), Text()
    drafting = build(states, options.draft_tokens)
    counts = [replay(drafting, states, text, exchange) for exchange in exchanges]
    tokens, steps = map(sum, zip(*counts, strict=True))
    print(f"{len(counts)} turns, {tokens} tokens, {steps} steps: {tokens / steps:.2f} a step")


if __name__ == "__main__":
    main()
