"""Whether checkpoints are versions of one model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations

from toolrail.files import Json
from toolrail.tune.merging.checkpoints import Checkpoint, read_json
from toolrail.tune.merging.errors import MergeError
from toolrail.tune.merging.tying import HEAD, KEY, is_tied, leaves_head_out, says_tied

# Where these differ, tensors of equal shape still mean different things.
_STRUCTURAL = {
    *("model_type", "hidden_act", "hidden_activation", "activation_function", "head_dim"),
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads", "n_head"),
}
_INCIDENTAL = {"transformers_version", "dtype", "torch_dtype", "use_cache", "_name_or_path", KEY}


def check_match(models: Sequence[Checkpoint]) -> list[str]:
    """Refuses a mismatch, and returns notes on the differences that a merge can live with."""
    notes: dict[str, None] = {}
    for first, other in combinations(models, 2):
        for fault in (*_tensor_faults(first, other), *_tokenizer_faults(first, other)):
            raise MergeError(f"the models don't match: {fault}")
        for key, mine, theirs in _differences(first.config or {}, other.config or {}):
            difference = f"{key} is {mine!r:.80} in {first.name} and {theirs!r:.80} in {other.name}"
            if key in _STRUCTURAL and None not in (mine, theirs):
                raise MergeError(f"the models don't match: {difference}")
            notes[f"{difference}; the merge takes the earlier"] = None
    return list(notes)


def _tensor_faults(first: Checkpoint, other: Checkpoint) -> Iterator[str]:
    for has, lacks in ((first, other), (other, first)):
        if missing := sorted(has.weights.keys() - lacks.weights.keys()):
            more = f" and {len(missing) - 1} more" if missing[1:] else ""
            yield f"{has.name} has the tensor {missing[0]}{more}, which {lacks.name} lacks"
            return
        # Only a config, or an adapter's change to one end, explains why the heads are unlike.
        unexplained = says_tied(lacks.config) is None and not has.is_adapter
        if unexplained and leaves_head_out([lacks.weights]) and not is_tied(has.weights):
            yield f"{has.name} has a tensor {HEAD} of its own, which {lacks.name} lacks"
    for name, mine in first.weights.items():
        theirs = other.weights[name]
        if mine.shape != theirs.shape:
            shapes = f"{list(mine.shape)} in {first.name} and {list(theirs.shape)} in {other.name}"
            yield f"{name} has shape {shapes}"
        elif mine.dtype.is_floating_point != theirs.dtype.is_floating_point:
            yield f"{name} is {mine.dtype} in {first.name} and {theirs.dtype} in {other.name}"
        elif not mine.dtype.is_floating_point and not mine.equals(theirs):
            yield f"the integer tensor {name} differs between {first.name} and {other.name}"


def _tokenizer_faults(first: Checkpoint, other: Checkpoint) -> Iterator[str]:
    mine, theirs = _tokens(first), _tokens(other)
    for number in sorted(mine.keys() & theirs.keys()):
        if mine[number] != theirs[number]:
            places = f"{mine[number]!r} in {first.name} and {theirs[number]!r} in {other.name}"
            yield f"their tokenizers differ: token {number} is {places}"
            return


def _tokens(model: Checkpoint) -> dict[int, str]:
    if not (path := model.files(("tokenizer.json",)).get("tokenizer.json")):
        return {}
    content = read_json(path)
    try:
        vocabulary = content.get("model", {}).get("vocab", {})
        if isinstance(vocabulary, list):  # A unigram model lists pieces with their scores.
            vocabulary = {piece: number for number, (piece, _) in enumerate(vocabulary)}
        added = {token["id"]: token["content"] for token in content.get("added_tokens", ())}
        return {number: piece for piece, number in vocabulary.items()} | added
    except (AttributeError, KeyError, TypeError, ValueError):
        raise MergeError(f"{path} is not a tokenizer") from None


def _differences(mine: Json, theirs: Json) -> Iterator[tuple[str, object, object]]:
    """Among the keys that both have: which ones are written changes with transformers' version."""
    for key in sorted(mine.keys() & theirs.keys() - _INCIDENTAL):
        if isinstance(mine[key], dict) and isinstance(theirs[key], dict):
            yield from _differences(mine[key], theirs[key])
        elif mine[key] != theirs[key]:
            yield key, mine[key], theirs[key]
