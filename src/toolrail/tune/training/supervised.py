"""The supervised stage: the references of all axes, with a loss on the answers alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from datasets import Dataset  # type: ignore[import-untyped]
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import Trainer

from toolrail.files import Json
from toolrail.tune.config import Config
from toolrail.tune.items import Answer
from toolrail.tune.training.stages import Stage
from toolrail.tune.training.tree import Tree
from toolrail.tune.training.turns import Turns

IGNORED = -100
Example = tuple[list[int], list[int]]
"""A prompt's tokens and its answer's."""


def supervised_trainer(
    model: Any, arguments: Any, stage: Stage, config: Config, turns: Turns
) -> Trainer:
    join = as_tree if config.train.share_prefixes else as_rows
    return Trainer(
        model=model,
        args=arguments,
        train_dataset=Dataset.from_dict({"number": range(len(stage.items))}),
        data_collator=partial(_collate, join, stage, turns),
        processing_class=turns.tokenizer,
    )


def _collate(join: Any, stage: Stage, turns: Turns, rows: Sequence[Json]) -> Any:
    items = [stage.items[row["number"]] for row in rows]
    prompts = zip(items, map(turns.prompt, items), strict=True)
    return join([(p.tokens, turns.write(p, item.reference or Answer())) for item, p in prompts])


def as_rows(examples: Sequence[Example]) -> dict[str, Tensor]:
    def padded(rows: list[list[int]], padding: int) -> Tensor:
        return pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=padding)

    return {
        "input_ids": padded([prompt + answer for prompt, answer in examples], 0),
        "attention_mask": padded([[1] * len(prompt + answer) for prompt, answer in examples], 0),
        "labels": padded([[IGNORED] * len(p) + answer for p, answer in examples], IGNORED),
    }


def as_tree(examples: Sequence[Example]) -> dict[str, Tensor]:
    tree, parents = Tree(torch.device("cpu")), []
    for prompt, answer in examples:
        parents += tree.add(prompt + answer[:-1])[-len(answer) :]
    targets = torch.tensor([[token for _, answer in examples for token in answer]])
    return {**tree.inputs(parents), "labels": targets, "shift_labels": targets}
