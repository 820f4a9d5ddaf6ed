"""Lets SGLang's official wheel serve on a CPU, where it computes with plain torch.

It imports its GPU kernels and its readers of images and sound all the same, so they get stand-ins.
scripts/conformance.sh has every process of its environment call `install`.
"""

import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

ABSENT = {"sgl_kernel", "soundfile", "torchvision", "triton"}
NEEDS_TORCHVISION = "sglang.srt.multimodal.exact_gpu_image_preprocess"
HASH_KERNEL = "sglang.kernels.ops.sampling.murmur_hash"


def install():
    os.environ["SGLANG_USE_CPU_ENGINE"] = "1"
    sys.modules.update({name: _StandIn(name) for name in (NEEDS_TORCHVISION, HASH_KERNEL)})
    sys.modules[HASH_KERNEL].murmur_hash32 = _random_bits
    sys.meta_path.append(_Finder())


def _random_bits(seeds, positions, tokens):
    """A seeded request's noise. Any that depends only on the seed and the position will do."""
    import numpy as np
    import torch

    places = zip(seeds.tolist(), positions.tolist(), strict=True)
    rows = [np.random.default_rng(place).integers(2**32, size=len(tokens)) for place in places]
    return torch.from_numpy(np.stack(rows))


class _Finder:
    def find_spec(self, name, path, target=None):
        """Only SGLang is fooled. torch and transformers cope without these packages."""
        if name.partition(".")[0] not in ABSENT:
            return None
        importer = sys._getframe(1)
        while importer.f_code.co_filename.startswith("<frozen"):
            importer = importer.f_back
        is_for_sglang = importer.f_globals["__name__"].startswith("sglang")
        return ModuleSpec(name, self, is_package=True) if is_for_sglang or "." in name else None

    def create_module(self, spec):
        return _StandIn(spec.name)

    def exec_module(self, module):
        pass


class _StandInClass(type):
    def __getattr__(cls, name):
        if not name.isupper():  # Only the members of enumerations are read on import.
            raise AttributeError(name)
        return name


class _StandIn(ModuleType):
    """Has every attribute, and as a decorator changes nothing."""

    __version__ = "3.0.0"

    def __getattr__(self, name):
        if name.startswith("__") or name == "driver":  # Triton's would name a GPU.
            raise AttributeError(name)
        if name[0].isupper():
            return _StandInClass(name, (), {"__init__": lambda *given, **options: None})
        return _StandIn(f"{self.__name__}.{name}")

    def __call__(self, *given, **options):
        return given[0] if given and callable(given[0]) else self

    def __or__(self, other):
        return self

    __ror__ = __or__
