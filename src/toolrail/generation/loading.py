"""Loading a model: its tokenizer, template and format first, as those fail soonest."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from toolrail.chat.prompt import Prompter
from toolrail.chat.request import OnBudget
from toolrail.chat.tokenizer import load_tokenizer
from toolrail.constraint import compile_turn
from toolrail.generation.local import LocalGenerator
from toolrail.generation.plan import Planner, StrictLevel
from toolrail.runtimes import RUNTIMES, load_runtime
from toolrail.vocabulary import Vocabulary

log = logging.getLogger("toolrail")


def load_generator(
    model: str,
    *,
    runtime: str = "transformers",
    format: str | None = None,
    chat_template: Path | None = None,
    on_budget: OnBudget = "length",
    strict_level: StrictLevel = "parameter",
    engine_args: Sequence[str] = (),
) -> LocalGenerator:
    """Load a hub id or a folder. Raises ValueError, with the cause, if it can't be served."""
    if runtime not in RUNTIMES:
        raise ValueError(f"unknown runtime {runtime!r}; choose from {', '.join(RUNTIMES)}")
    log.info("Loading %s", model)
    tokenizer = load_tokenizer(model, chat_template)
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    prompter = Prompter(tokenizer, vocabulary, format=format)
    log.info("Tool-call format: %s", prompter.format.name)
    compile_turn([], vocabulary, prompter.format, choice="none")  # Builds the token trie ahead.
    loaded = load_runtime(
        runtime, model, tokenizer=tokenizer, vocabulary=vocabulary, engine_args=engine_args
    )
    planner = Planner(prompter, vocabulary, loaded.context_length, on_budget, strict_level)
    return LocalGenerator(model, planner, loaded)
