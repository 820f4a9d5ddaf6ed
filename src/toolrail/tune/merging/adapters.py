"""PEFT's LoRA adapters, added to their base's weights as those are read."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from toolrail.tune.merging.errors import MergeError
from toolrail.tune.merging.weights import Rows, Weight

_FACTOR = re.compile(r"(.+)\.lora_(embedding_)?([AB])(?:\.weight)?")
# Each of these is honoured, shows in the saved tensors, or has no bearing on the weights.
_KNOWN = {
    *("peft_type", "peft_version", "task_type", "auto_mapping", "inference_mode", "runtime_config"),
    *("base_model_name_or_path", "revision", "megatron_core", "qalora_group_size", "eva_config"),
    *("r", "rank_pattern", "lora_alpha", "alpha_pattern", "use_rslora", "fan_in_fan_out"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "bias"),
    *("modules_to_save", "modules_to_tie", "target_modules_to_tie", "ensure_weight_tying"),
    *("lora_dropout", "init_lora_weights"),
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
) -> dict[str, Weight]:
    weights = dict(base)
    factors: dict[tuple[str, bool], dict[str, Weight]] = {}
    for key, weight in saved.items():
        key = key.removeprefix("base_model.model.")
        if factor := _FACTOR.fullmatch(key):
            factors.setdefault((factor[1], bool(factor[2])), {})[factor[3]] = weight
        elif ".lora_" in key:
            raise _unsupported(name, key)
        else:  # A module in modules_to_save, a trained bias, or a resized embedding.
            target = _target(name, key.replace(".base_layer.", "."), base)
            if weight.shape != base[target].shape:
                raise _misfit(name, target, weight.shape, base[target].shape)
            weights[target] = replace(weight, dtype=base[target].dtype)

    # PEFT saves the flag of whichever module it wrapped last, so shapes come first.
    conv1d = settings.get("fan_in_fan_out") or config.get("model_type") in _CONV1D_MODELS
    for (module, embedding), pair in factors.items():
        target = _target(name, f"{module}.weight", base)
        rank, scale = _rank_and_scale(name, settings, module)
        if len(pair) < 2 or any(len(each.shape) != 2 for each in pair.values()):
            raise MergeError(f"{name} lacks a matrix lora_A or lora_B for {module}")
        a, b, shape = pair["A"], pair["B"], base[target].shape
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


def _target(name: str, key: str, base: Mapping[str, Weight]) -> str:
    """Some checkpoints, such as GPT-2's, are saved without the outermost module's name."""
    for candidate in (key, key.partition(".")[2]):
        if candidate in base:
            return candidate
    raise MergeError(f"the adapter {name} changes {key}, which its base doesn't have")


def _misfit(name: str, key: str, shape: tuple[int, ...], wanted: tuple[int, ...]) -> MergeError:
    shapes = f"shape {list(shape)} in the adapter {name}, and {list(wanted)} in its base"
    return MergeError(f"{key} has {shapes}")


def _unsupported(name: str, feature: str) -> MergeError:
    advice = "save it with PEFT's merge_and_unload, and merge that"
    return MergeError(f"{name} uses {feature}, which is not plain LoRA; {advice}")
