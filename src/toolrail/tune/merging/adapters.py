"""PEFT's LoRA adapters, added to their base's weights as those are read."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from toolrail.tune.merging.errors import MergeError
from toolrail.tune.merging.tying import is_an_end
from toolrail.tune.merging.weights import Rows, Weight

if TYPE_CHECKING:
    from toolrail.tune.merging.layout import Layout, Stack

_FACTOR = re.compile(r"(.+)\.lora_(embedding_)?([AB])(?:\.weight)?")
_WRAPPER = re.compile(r"\.(base_layer|modules_to_save(\.default)?)(?=\.)")
# Each of these is honoured, shows in the saved tensors, or has no bearing on the weights.
_KNOWN = {
    *("peft_type", "peft_version", "task_type", "auto_mapping", "inference_mode", "runtime_config"),
    *("base_model_name_or_path", "revision", "megatron_core", "qalora_group_size", "eva_config"),
    *("r", "rank_pattern", "lora_alpha", "alpha_pattern", "use_rslora", "fan_in_fan_out"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "bias"),
    *("modules_to_save", "modules_to_tie", "target_modules_to_tie", "ensure_weight_tying"),
    *("lora_dropout", "init_lora_weights", "target_parameters"),
}
# The others, such as PiSSA, change the base as well.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_CONV1D_MODELS = ("gpt2", "openai-gpt")


def check_supported(name: str, settings: Mapping[str, Any]) -> None:
    unsupported = [key for key, value in settings.items() if value and key not in _KNOWN]
    if settings.get("init_lora_weights", True) not in _PLAIN_STARTS:
        unsupported.insert(0, f"init_lora_weights={settings['init_lora_weights']}")
    if settings.get("peft_type", "LORA") != "LORA":
        unsupported.insert(0, str(settings["peft_type"]))
    if unsupported:
        raise _unsupported(name, unsupported[0])


def apply_adapter(
    name: str,
    settings: Mapping[str, Any],
    saved: Mapping[str, Weight],
    base: Mapping[str, Weight],
    config: Mapping[str, Any],
    folders: tuple[Path, ...],
) -> dict[str, Weight]:
    """`folders` are the adapter's and its base's."""

    @cache
    def layout() -> Layout:
        from toolrail.tune.merging.layout import Layout  # Slow, and most adapters need none.

        return Layout(folders[-1], base)

    def stored_as(key: str) -> str:
        return _target(name, key, base, layout if config else None)

    weights = dict(base)
    factors: dict[tuple[str, bool], dict[str, Weight]] = {}
    for key, weight in saved.items():
        key = key.removeprefix("base_model.model.")
        if factor := _FACTOR.fullmatch(key):
            factors.setdefault((factor[1], bool(factor[2])), {})[factor[3]] = weight
        elif ".lora_" in key:
            raise _unsupported(name, key)
        elif ".original_module." not in key:  # In modules_to_save, a bias, or an embedding.
            target = stored_as(_WRAPPER.sub("", key))
            fixed = slice(1 if is_an_end(target) else 0, None)  # An adapter may add tokens.
            if weight.shape[fixed] != base[target].shape[fixed]:
                raise _misfit(name, target, weight.shape, base[target].shape)
            weights[target] = weight

    stacks = layout().stacks(folders[0]) if settings.get("target_parameters") else {}
    # PEFT saves the flag of whichever module it wrapped last, so shapes come first.
    conv1d = settings.get("fan_in_fan_out") or config.get("model_type") in _CONV1D_MODELS
    for (module, embedding), pair in factors.items():
        if len(pair) < 2 or any(len(each.shape) != 2 for each in pair.values()):
            raise MergeError(f"{name} lacks a matrix lora_A or lora_B for {module}")
        a, b = pair["A"], pair["B"]
        if stack := stacks.get(module):
            if not a.shape[0] == b.shape[1] == stack.rank * stack.experts:
                raise MergeError(f"{module} in {name} doesn't have its config's rank {stack.rank}")
            for target, numbers in layout().rows_on_disk(stack.name).items():
                weights[target] = _with_stacked_update(weights[target], a, b, stack, numbers)
            continue
        target = stored_as(f"{module}.weight")
        shape, (rank, scale) = weights[target].shape, _rank_and_scale(name, settings, module)
        if not a.shape[0] == b.shape[1] == rank:
            raise MergeError(f"{module} in {name} has rank {a.shape[0]}; its config says {rank}")
        product = (b.shape[0], a.shape[1])
        if shape not in (product, product[::-1]):
            raise _misfit(name, target, product, shape)
        transposed = embedding or shape != product or bool(conv1d and shape[0] == shape[1])
        weights[target] = _with_update(weights[target], a, b, scale, transposed)
    return weights


def _with_update(base: Weight, a: Weight, b: Weight, scale: float, transposed: bool) -> Weight:
    def open() -> Rows:
        rows, left, right = base.open(), b.open()(slice(None)), a.open()(slice(None))
        if transposed:
            left, right = right.T, left.T
        return lambda chunk: rows(chunk).addmm(left[chunk], right, alpha=scale)

    return replace(base, open=open)


def _with_stacked_update(
    base: Weight, a: Weight, b: Weight, stack: Stack, numbers: torch.Tensor
) -> Weight:
    """`base` holds the stack's rows of those `numbers`. An expert has a run of A, a stride of B."""

    def open() -> Rows:
        rows, a_rows, b_rows = base.open(), a.open(), b.open()

        def update(expert: int, places: torch.Tensor) -> torch.Tensor:
            down = a_rows(slice(expert * stack.rank, (expert + 1) * stack.rank))
            if stack.transposed:
                return down.T[places] @ b_rows(slice(None))[:, expert :: stack.experts].T
            first = int(places.min())
            up = b_rows(slice(first, int(places.max()) + 1))
            return up[places - first, expert :: stack.experts] @ down

        def updated(chunk: slice) -> torch.Tensor:
            owners, places = numbers[chunk] // stack.height, numbers[chunk] % stack.height
            total = torch.zeros(len(owners), base.shape[-1], dtype=torch.float64)
            for expert in set(owners.tolist()):
                total[owners == expert] = update(expert, places[owners == expert])
            return rows(chunk).add(total, alpha=stack.scale)

        return updated

    return replace(base, open=open)


def _rank_and_scale(name: str, settings: Mapping[str, Any], module: str) -> tuple[int, float]:
    def setting(key: str, patterns: str) -> Any:
        for pattern, value in (settings.get(patterns) or {}).items():
            if re.fullmatch(rf"(.*\.)?({pattern})", module):
                return value
        return settings.get(key, 8)  # PEFT's default for both.

    try:
        rank, alpha = setting("r", "rank_pattern"), setting("lora_alpha", "alpha_pattern")
        return rank, alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank)
    except (TypeError, ValueError, AttributeError, ZeroDivisionError, re.error) as fault:
        raise MergeError(f"{name} has no usable rank and alpha for {module}: {fault}") from None


def _target(
    name: str, key: str, base: Mapping[str, Weight], layout: Callable[[], Layout] | None
) -> str:
    """Some checkpoints, such as GPT-2's, are saved without the outermost module's name."""
    for candidate in (key, key.partition(".")[2]):
        if candidate in base:
            return candidate
    if layout and len(sources := layout().sources.get(key, [])) == 1:
        return sources[0]
    raise MergeError(f"the adapter {name} changes {key}, which its base doesn't have")


def _misfit(name: str, key: str, shape: tuple[int, ...], wanted: tuple[int, ...]) -> MergeError:
    shapes = f"shape {list(shape)} in the adapter {name}, and {list(wanted)} in its base"
    return MergeError(f"{key} has {shapes}")


def _unsupported(name: str, feature: str) -> MergeError:
    advice = "save it with PEFT's merge_and_unload, and merge that"
    return MergeError(f"{name} uses {feature}, which is not plain LoRA; {advice}")
