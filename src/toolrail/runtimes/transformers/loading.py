"""From a hub id or folder to a model on a suitable device."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedModel,
)

from toolrail.runtimes.options import DTYPES, SchedulerOptions, flag

# On a CPU, smaller models run in float32, where rounding hardly ever changes a token.
LARGE_MODEL = 2_000_000_000


@dataclass(frozen=True, slots=True)
class TransformersOptions(SchedulerOptions):
    device: str = "auto"
    dtype: str = flag("auto", choices=DTYPES)


def load_model(source: str, options: TransformersOptions) -> PreTrainedModel:
    """Download with a progress bar if need be. Never runs the repository's code or a pickle."""
    device = _device(options.device)
    with _explained(source, device):
        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    _refuse_mlx_weights(config)
    with _explained(source, device):
        loaded: Any = _auto_class(config).from_pretrained(
            source,
            dtype=_dtype(options.dtype, device, config),
            device_map=None if device.type == "cpu" else device,
            trust_remote_code=False,
            use_safetensors=True,
            output_loading_info=True,
        )
    model: PreTrainedModel = loaded[0]
    if missing := sorted(loaded[1]["missing_keys"]):
        raise ValueError(f"{source!r} lacks {len(missing)} of its weights, such as {missing[0]}")
    return model.requires_grad_(False)


@contextmanager
def _explained(source: str, device: torch.device) -> Iterator[None]:
    try:
        yield
    except ImportError as error:  # Each way of quantising has a package, which the text names.
        raise ValueError(f"it needs another package: {' '.join(str(error).split())}") from error
    except RuntimeError as error:
        if "out of memory" not in str(error):  # CUDA has a class for it, but MPS doesn't.
            raise
        remedy = "choose a smaller or quantised model, or another --device"
        raise ValueError(f"it doesn't fit in the memory of {device}: {remedy}") from error
    except (OSError, ValueError, SafetensorError) as error:
        raise ValueError(
            f"cannot load {source!r} as a causal language model with safetensors weights "
            f"and no code of its own: {error}"
        ) from error


def _refuse_mlx_weights(config: Any) -> None:
    if "group_size" in (getattr(config, "quantization", None) or {}):
        raise ValueError(
            "its weights are quantised for MLX. Use the model that they were made from, or, "
            "best on Apple silicon, pip install 'toolrail[mlx]' and pass --runtime mlx"
        )


def _auto_class(config: Any) -> Any:
    """Most image-text models have no class for text alone, but run without an image."""
    kind = type(config)
    reads_images = kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not config.is_encoder_decoder
    if reads_images and kind not in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def _device(name: str) -> torch.device:
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"cannot use --device {name}: {str(error).splitlines()[0]}") from error


def _dtype(name: str, device: torch.device, config: Any) -> torch.dtype:
    if name != "auto":
        dtype: torch.dtype = getattr(torch, name)
        return dtype
    if device.type == "cpu":
        narrow = _cpu_has_bfloat16() and _parameters(config) > LARGE_MODEL
        return torch.bfloat16 if narrow else torch.float32
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.float16
    return torch.bfloat16


def _cpu_has_bfloat16() -> bool:
    """Without the instructions, bfloat16 is emulated and several times slower than float32."""
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def _parameters(config: Any) -> int:
    with torch.device("meta"):
        model = _auto_class(config).from_config(config, trust_remote_code=False)
    return int(model.num_parameters())
