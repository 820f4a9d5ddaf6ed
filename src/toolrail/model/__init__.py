"""A model to call from Python, on the same turn loop as the server."""

from toolrail.model.loading import load
from toolrail.model.model import Model, Stream
from toolrail.model.reply import BoundCall, Reply, UnfinishedError

__all__ = ["BoundCall", "Model", "Reply", "Stream", "UnfinishedError", "load"]
