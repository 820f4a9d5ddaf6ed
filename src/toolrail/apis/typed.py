"""A part of a request whose `type` tells how to read the rest of it."""

from __future__ import annotations

from toolrail.apis.wire import W, Wire, read


class Unread(Wire):
    def read_as(self, model: type[W], at: str) -> W:
        given = {name: value for name, value in self if value is not None}
        return read(model, given, at)


class Typed(Unread):
    type: str
