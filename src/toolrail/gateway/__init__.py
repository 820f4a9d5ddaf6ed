"""Turns from an OpenAI-compatible server whose logits we can't reach: valid by retry."""

from toolrail.client.endpoint import Endpoint
from toolrail.gateway.generator import Gateway

__all__ = ["Endpoint", "Gateway"]
