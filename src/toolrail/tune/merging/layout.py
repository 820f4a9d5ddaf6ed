"""Where a loaded model's tensors lie on disk.

PEFT names what transformers has loaded, and loading renames some tensors and stacks a mixture's
experts into one. The model is built here without weights, so nothing is read into memory.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, get_peft_model
from peft.tuners.lora.layer import ParamWrapper
from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping

from toolrail.tune.merging.errors import MergeError
from toolrail.tune.merging.weights import Weight


@dataclass(frozen=True, slots=True)
class Stack:
    """A parameter under LoRA: a matrix for each expert, or just one."""

    name: str
    experts: int
    height: int
    rank: int
    scale: float
    transposed: bool


class Layout:
    def __init__(self, folder: Path, stored: Mapping[str, Weight]) -> None:
        self._model, self._stored = _without_weights(folder), stored
        state = self._model.state_dict()
        self._shapes = {name: tuple(tensor.shape) for name, tensor in state.items()}
        steps = get_model_conversion_mapping(self._model)
        renamings = [each for each in steps if isinstance(each, loading.WeightRenaming)]
        converters = [each for each in steps if isinstance(each, loading.WeightConverter)]
        prefix = self._model.base_model_prefix
        self.sources: dict[str, list[str]] = {}
        for key in stored:
            name, _ = loading.rename_source_key(key, renamings, converters, prefix, state)
            self.sources.setdefault(name, []).append(key)
        self._model._weight_conversions = [each for each in steps if each.was_used()]

    def stacks(self, adapter: Path) -> dict[str, Stack]:
        """By the name of the module that holds the factors. Call it once: it wraps the model."""
        try:
            settings = LoraConfig.from_pretrained(str(adapter))
            settings.task_type = settings.base_model_name_or_path = None
            get_peft_model(self._model, settings, low_cpu_mem_usage=True)
        except (ValueError, TypeError) as fault:
            raise MergeError(f"PEFT can't put {adapter} on its base: {fault}") from None
        return {
            path: Stack(
                f"{path.replace('.base_layer', '')}.{layer.parameter_name}",
                layer.num_experts,
                getattr(layer.get_base_layer(), layer.parameter_name).shape[-2],
                layer.r["default"],
                layer.scaling["default"],
                getattr(layer.get_base_layer(), "is_transposed", False),
            )
            for path, layer in self._model.named_modules()
            if isinstance(layer, ParamWrapper)
        }

    def rows_on_disk(self, name: str) -> dict[str, torch.Tensor]:
        """The stored tensors that this one is made of, each with the numbers of its rows."""
        shape, sources = self._shapes[name], self.sources.get(name, [])
        numbers = torch.arange(torch.Size(shape[:-1]).numel(), dtype=torch.int32)
        if len(sources) == 1 and self._stored[sources[0]].shape == shape:
            return {sources[0]: numbers}
        # Saving a column of row numbers in the tensor's place shows where each row goes.
        parts = loading.revert_weight_conversion(self._model, {name: numbers.view(*shape[:-1], 1)})
        found = {key: (*part.shape[:-1], shape[-1]) for key, part in parts.items()}
        if found != {key: self._stored[key].shape for key in sources}:
            advice = "save the adapter with PEFT's merge_and_unload, and merge that"
            raise MergeError(f"the rows of {name} are not stored whole; {advice}")
        return {key: part.flatten() for key, part in parts.items()}


def _without_weights(folder: Path) -> Any:
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        kind: Any = transformers.AutoModelForImageTextToText
        with torch.device("meta"):
            kind = transformers.AutoModelForCausalLM if is_causal else kind
            return kind.from_config(config, trust_remote_code=False)
    except (OSError, ValueError) as fault:
        cause = str(fault).partition("\n")[0]
        raise MergeError(f"can't match an adapter's names to {folder}: {cause}") from None
