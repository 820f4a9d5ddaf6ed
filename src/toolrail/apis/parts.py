"""A part of a request whose `type` tells how to read the rest of it."""

from __future__ import annotations

from toolrail.apis.wire import W, Wire, read


class Unread(Wire):
    def read_as(self, model: type[W], at: str) -> W:
        used = type(self).model_fields.keys() - model.model_fields.keys()
        given = {name: value for name, value in self if value is not None and name not in used}
        return read(model, given, at)

    def unknown_fields(self) -> list[str]:
        """None is known to be unknown until it is read."""
        return []


class Typed(Unread):
    type: str
