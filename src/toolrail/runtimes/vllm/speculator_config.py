"""The speculative method `toolrail`. Every process loads this, but only workers the speculator."""

from __future__ import annotations

from typing import Any, ClassVar

from vllm.v1.worker.gpu.spec_decode import speculator_config as methods

from toolrail.runtimes.remote.envelope import Rebuild
from toolrail.runtimes.vllm import PLUGIN

DRAFT_TOKENS = 8


class Config(methods.SpeculatorConfig):  # type: ignore[misc]
    speculator_class = "toolrail.runtimes.vllm.speculator.Speculator"
    rebuild: ClassVar[Rebuild]

    @classmethod
    def configure(cls, spec: Any) -> None:
        spec.num_speculative_tokens = spec.num_speculative_tokens or DRAFT_TOKENS
        super().configure(spec)


def install(rebuild: Rebuild) -> None:
    Config.rebuild = staticmethod(rebuild)
    methods.register_speculative_method(PLUGIN, Config)
