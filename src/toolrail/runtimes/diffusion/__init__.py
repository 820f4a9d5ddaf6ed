"""Diffusion language models: LLaDA, Dream and masked language models. One name is public."""

from toolrail.runtimes.diffusion.model import MaskedModel

__all__ = ["MaskedModel"]
