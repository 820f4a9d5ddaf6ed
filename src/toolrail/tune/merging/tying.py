"""Tied embeddings. Inputs are read as if untied, and the merge is tied if all of them are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from toolrail.tune.merging.weights import Weight

KEY = "tie_word_embeddings"
HEAD = "lm_head.weight"
_USUAL_EMBEDDING = "model.embed_tokens.weight"
_EMBEDDING = re.compile(
    r"(.*\.)?(embed_tokens|wte|word_embeddings|tok_embeddings|embeddings?)\.weight"
)


def embedding_in(names: Iterable[str]) -> str | None:
    return min(filter(_EMBEDDING.fullmatch, names), key=len, default=None)


def is_an_end(name: str) -> bool:
    """Whether the tensor has a row for each token."""
    return name.endswith(HEAD) or _EMBEDDING.fullmatch(name) is not None


def says_tied(config: Mapping[str, Any] | None) -> bool | None:
    """None if it doesn't say: older configs leave out what is the architecture's default."""
    nested = (config or {}).get("text_config") or {}
    said: bool | None = (config or {}).get(KEY, nested.get(KEY))
    return said


def with_both_ends(
    weights: dict[str, Weight], config: Mapping[str, Any] | None
) -> dict[str, Weight]:
    """With the tensor that a tied checkpoint leaves out, as another name for the one it keeps."""
    embedding = embedding_in(weights)
    if embedding and says_tied(config) is not False:
        return {HEAD: weights[embedding], **weights}
    if HEAD in weights and says_tied(config) and any(n.startswith("model.") for n in weights):
        return {_USUAL_EMBEDDING: weights[HEAD], **weights}  # As `save_model` leaves it.
    return weights


def is_tied(weights: Mapping[str, Weight]) -> bool:
    embedding = embedding_in(weights)
    return embedding is not None and HEAD in weights and weights[HEAD].equals(weights[embedding])


def leaves_head_out(models: Sequence[Mapping[str, Weight]]) -> bool:
    """Whether some input shows, by storing one tensor for both ends, that its loader ties them."""
    embedding = embedding_in(models[0])
    return embedding is not None and any(each.get(HEAD) is each[embedding] for each in models)
