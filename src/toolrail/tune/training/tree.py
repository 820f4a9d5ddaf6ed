"""Running a batch as one tree of tokens, so that what its sequences share is computed once.

A group's rollouts share their prompt, prompts share their tools, and calls share their markup.
The tree is one row, in which each token has its depth as its position and sees only its ancestors.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as attention
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from toolrail.sampling.transformers import attends_fully, without_cudnn_attention

ROOT = -1
_ATTENTION = "toolrail_tree"
_QUERIES_AT_ONCE = 64


class Tree:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._tokens: list[int] = []
        self._paths: list[NDArray[np.intp]] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self._tokens)

    def add(self, tokens: Sequence[int], node: int = ROOT) -> list[int]:
        """The node of each token, as they follow `node`."""
        nodes = []
        for token in tokens:
            if (node, token) not in self._children:
                self._children[node, token] = len(self)
                above = self._paths[node] if node != ROOT else np.empty(0, np.intp)
                self._paths.append(np.append(above, len(self)))
                self._tokens.append(token)
            nodes.append(node := self._children[node, token])
        return nodes

    def seal(self) -> None:
        """Whatever is added from now on gets new nodes."""
        self._children.clear()

    def inputs(self, scored: Sequence[int], start: int = 0) -> dict[str, Tensor]:
        """A model's arguments for the nodes from `start` on, to give the logits after `scored`."""
        paths = self._paths[start:]
        mask = np.zeros((1, 1, len(paths), len(self)), dtype=bool)
        for row, path in zip(mask[0, 0], paths, strict=True):
            row[path] = True
        values: dict[str, Any] = {
            "input_ids": [self._tokens[start:]],
            "position_ids": [[len(path) - 1 for path in paths]],
            "attention_mask": mask,
            "logits_to_keep": [node - start for node in scored],
        }
        return {name: torch.as_tensor(each, device=self._device) for name, each in values.items()}


def prepare(model: Any) -> None:
    """Give the model an attention whose cost grows with a tree's depth, and not with its size."""
    if not attends_fully(model) or model.config._attn_implementation != "sdpa":
        raise ValueError("train.share_prefixes needs a model whose every layer has full attention")
    AttentionInterface.register(_ATTENTION, _attend)
    AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
    model.set_attn_implementation(_ATTENTION)


@without_cudnn_attention()
def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **more: Any) -> Any:
    if mask is None or len(query) > 1:
        return sdpa_attention_forward(module, query, key, value, mask, **more)
    # On a CPU the bfloat16 kernel is compiled anew for each shape, and no two trees are alike.
    dtype = torch.float32 if query.is_cpu else value.dtype
    queries, masks = (torch.split(each, _QUERIES_AT_ONCE, 2) for each in (query.to(dtype), mask))
    options = {
        "scale": more.get("scaling"),
        "dropout_p": more.get("dropout", 0),
        "enable_gqa": True,
    }
    parts = []
    with torch.autocast(query.device.type, enabled=False):
        for rows, visible in zip(queries, masks, strict=True):
            seen = visible[0, 0].any(0).nonzero()[:, 0]
            keys, values = (each.index_select(2, seen).to(dtype) for each in (key, value))
            parts.append(attention(rows, keys, values, visible[..., seen], **options))
    return torch.cat(parts, 2).to(value.dtype).transpose(1, 2).contiguous(), None


def score(
    model: Any, ids: Tensor, mask: Tensor, length: int, temperature: float
) -> tuple[Tensor, Tensor]:
    """The log-probabilities and entropies of each padded row's last `length` places."""
    tree, parents = Tree(ids.device), []
    is_scored = mask[:, -length:].bool()
    for row, kept, count in zip(ids, mask.bool(), is_scored.sum(1).tolist(), strict=True):
        if count:
            parents += tree.add(row[kept][:-1].tolist())[-count:]
    if not parents:  # Every rollout was masked, yet the loss must still reach the weights.
        parents, is_scored = tree.add([0]), torch.zeros_like(is_scored)
    distinct, rows = np.unique(parents, return_inverse=True)
    logits = model(**tree.inputs(distinct.tolist()), use_cache=False).logits[0]
    table = (logits.float() / temperature).log_softmax(-1)
    with torch.no_grad():
        entropies = -(table.exp() * table).sum(-1)
    targets = ids[:, -length:][is_scored]
    index = torch.as_tensor(rows[: len(targets)], device=ids.device)
    zeros = table.new_zeros(is_scored.shape)
    return (
        zeros.masked_scatter(is_scored, table[index, targets]),
        zeros.masked_scatter(is_scored, entropies[index]),
    )


@torch.no_grad()
def sample(
    model: Any,
    prompts: Sequence[Sequence[int]],
    max_tokens: int,
    end_tokens: Collection[int],
    temperature: float,
) -> list[list[int]]:
    """One independent completion of each prompt, with its end token if it has one."""
    tree, cache, start = Tree(model.device), DynamicCache(), 0
    completions: list[list[int]] = [[] for _ in prompts]
    live = {number: tree.add(prompt)[-1] for number, prompt in enumerate(prompts)}
    for _ in range(max_tokens):
        distinct, rows = np.unique(list(live.values()), return_inverse=True)
        output = model(**tree.inputs(distinct.tolist(), start), cache=cache, use_cache=True)
        start = len(tree)
        tree.seal()
        # torch.multinomial would draw a random number for every token of every row.
        totals = (output.logits[0].float() / temperature).softmax(-1).cumsum(-1)[rows]
        draws = (1 - torch.rand(len(rows), 1, device=totals.device)) * totals[:, -1:]
        tokens = torch.searchsorted(totals, draws)[:, 0].tolist()
        for number, token in zip(list(live), tokens, strict=True):
            completions[number].append(token)
            if token in end_tokens:
                del live[number]
            else:
                (live[number],) = tree.add([token], live[number])
        if not live:
            break
    return completions
