"""Turns from an OpenAI-compatible server whose logits we can't reach: valid by retry."""

from toolrail.gateway.generator import Gateway
from toolrail.gateway.upstream import Endpoint

__all__ = ["Endpoint", "Gateway"]
