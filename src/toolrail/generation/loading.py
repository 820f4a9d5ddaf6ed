"""Loading a model: its tokenizer, template and format first, as those fail soonest."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from toolrail.chat.options import OnBudget
from toolrail.chat.prompt import Prompter
from toolrail.constraint import compile_turn
from toolrail.generation.local import LocalGenerator
from toolrail.generation.modes.canvas import Canvas
from toolrail.generation.plan import Planner, StrictLevel
from toolrail.runtimes.interface import FillsCanvas
from toolrail.runtimes.registry import RUNTIMES, choose_runtime, load_runtime, load_text_tools
from toolrail.runtimes.sampling_defaults import sampling_defaults
from toolrail.sampling import HMM

log = logging.getLogger("toolrail")


def load_generator(
    model: str,
    *,
    runtime: str | None = None,
    format: str | None = None,
    chat_template: Path | None = None,
    on_budget: OnBudget | None = None,
    strict_level: StrictLevel = "parameter",
    hmm: Path | None = None,
    engine_args: Sequence[str] = (),
) -> LocalGenerator:
    """Load a hub id, folder or GGUF file. If it can't be served, ValueError says why."""
    runtime = choose_runtime(runtime, model)
    log.info("Loading %s", model)
    text = load_text_tools(runtime, model, chat_template, engine_args)
    tokenizer, vocabulary, encoder = text
    fills_canvas = RUNTIMES[runtime].fills_canvas
    if hmm and fills_canvas:
        raise ValueError(f"--hmm is for the pgcd sampler, which the {runtime} runtime lacks")
    guide = HMM.load(hmm) if hmm else None
    if guide and len(guide.bucket_of) != len(vocabulary):
        raise ValueError(f"{hmm} was distilled from a model with another vocabulary")
    # Few masked models have learnt any format, so there is none to fight.
    fallback = "hermes" if fills_canvas else None
    prompter = Prompter(
        tokenizer, vocabulary, format=format, encoder=encoder, fallback_format=fallback
    )
    log.info("Tool-call format: %s", prompter.format.name)
    compile_turn([], vocabulary, prompter.format, choice="none")  # Builds the token trie ahead.
    loaded = load_runtime(runtime, model, text, engine_args)
    canvas = Canvas(loaded.canvas) if isinstance(loaded, FillsCanvas) else None
    planner = Planner(
        prompter,
        vocabulary,
        loaded.context_length,
        on_budget or "length",
        strict_level,
        canvas,
        sampling_defaults(loaded, model),
    )
    return LocalGenerator(model, planner, loaded, guide)
