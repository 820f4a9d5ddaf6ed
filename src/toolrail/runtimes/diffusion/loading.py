"""From a hub id or folder to a network whose logits see in both directions. Never runs a pickle."""

from __future__ import annotations

from typing import Any

import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForMaskedLM

from toolrail.runtimes.diffusion.families import Family, Json
from toolrail.runtimes.transformers.loading import _cpu_has_bfloat16, _device, _dtype


def load_network(
    source: str, family: Family, config: Json, device: str, dtype: str, *, own_code: bool
) -> Any:
    """With `own_code`, by the repository's code. Every failure is a ValueError."""
    place = _device(device)
    try:
        loader, options = _loader(family, config, own_code)
        network, report = loader.from_pretrained(
            source,
            dtype=_precision(dtype, place, family),
            device_map=None if place.type == "cpu" else place,
            trust_remote_code=own_code,
            use_safetensors=True,
            output_loading_info=True,
            **options,
        )
        if missing := sorted(report["missing_keys"]):
            raise ValueError(f"it lacks {len(missing)} of its weights, such as {missing[0]}")
        if options and (extra := sorted(report["unexpected_keys"])):
            raise ValueError(f"it has weights that its family lacks, such as {extra[0]}")
    except Exception as error:  # A configuration, or a repository's code, can fail in any way.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        cause = f"the key {cause} is missing" if isinstance(error, KeyError) else cause
        hint = _hint(family, config, own_code)
        raise ValueError(f"it can't be loaded as a masked language model: {cause}{hint}") from error
    return network.eval().requires_grad_(False)


def _loader(family: Family, config: Json, own_code: bool) -> tuple[Any, Json]:
    if own_code:
        return (
            AutoModelForMaskedLM if "AutoModelForMaskedLM" in config["auto_map"] else AutoModel
        ), {}
    if not family.as_causal:
        return AutoModelForMaskedLM, {}
    settings: Json = {**family.as_causal(config), "use_cache": False}
    causal = AutoConfig.for_model(**settings)
    return AutoModelForCausalLM, {"config": causal, "key_mapping": dict(family.renames) or None}


def _precision(name: str, device: torch.device, family: Family) -> torch.dtype:
    if name == "auto" and device.type == "cpu":  # LLaDA and Dream have billions of weights.
        return torch.bfloat16 if family.as_causal and _cpu_has_bfloat16() else torch.float32
    return _dtype(name, device, None)


def _hint(family: Family, config: Json, own_code: bool) -> str:
    if own_code and family.as_causal:
        return ". Without --trust-remote-code, transformers' own classes run this family"
    if not own_code and config.get("auto_map"):
        return ". It comes with code of its own, which runs only with --trust-remote-code"
    return ""
