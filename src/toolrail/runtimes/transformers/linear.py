"""Linear layers for CPUs, with their weights laid out once for the kernel that reads them.

Decoding multiplies each weight matrix by a handful of rows. For that, torch's default float32
kernel (MKL) is slow: on an AMD core, a pass over 4 tokens takes twice as long as a pass over 1,
which would cancel the gain from drafts and batching. With these kernels it takes about the same.
"""

from __future__ import annotations

import platform
from collections.abc import Callable

import torch
from torch import Tensor, nn

Kernel = Callable[[Tensor], Tensor]


def pack_linear_layers(model: nn.Module) -> None:
    """Speed up the model's linear layers in place, where this build of torch can."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return
    for module in model.modules():
        if type(module) is nn.Linear and (kernel := _kernel(module)):
            module.forward = kernel  # type: ignore[method-assign,assignment]


def release_unpacked_weights(model: nn.Module, trial: Callable[[], object]) -> None:
    """Free the originals, unless `trial` shows that the model's code reads one directly."""
    originals = {
        module: module.weight
        for module in model.modules()
        if type(module) is nn.Linear and "forward" in vars(module)
    }
    for module, weight in originals.items():
        module.weight = nn.Parameter(weight.new_empty(0), requires_grad=False)
    try:
        trial()
    except (RuntimeError, IndexError, ValueError):
        for module, weight in originals.items():
            module.weight = weight


def _kernel(layer: nn.Linear) -> Kernel | None:
    weight = layer.weight.detach()
    bias = None if layer.bias is None else layer.bias.detach()
    for build in (_fbgemm, _onednn):
        try:
            if kernel := build(weight, bias):
                kernel(weight.new_zeros(1, 1, layer.in_features))
                return kernel
        except (AttributeError, RuntimeError):
            continue  # Both are torch's own operators, but not every build or CPU has them.
    return None


def _fbgemm(weight: Tensor, bias: Tensor | None) -> Kernel | None:
    """Float32 arithmetic on weights stored in 16 bits: half the memory traffic.

    Checkpoints are mostly published in 16 bits, so this loses less than one float32 rounding.
    """
    if weight.dtype != torch.float32:
        return None
    if not (weight.half() - weight).norm() <= torch.finfo(torch.float32).eps * weight.norm():
        return None
    packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)
    multiply = torch.ops.quantized.linear_dynamic_fp16.default
    return lambda rows: multiply(rows, packed)


def _onednn(weight: Tensor, bias: Tensor | None) -> Kernel:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 16)
    multiply = torch.ops.mkldnn._linear_pointwise.default
    return lambda rows: multiply(rows, packed, bias, "none", [], "")
