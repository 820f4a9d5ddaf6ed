"""What the APIs share: reading a body, our `toolrail` key, and the writer of a response."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from toolrail import exact_json
from toolrail.chat.conflicts import ConflictError
from toolrail.chat.counts import whole_number
from toolrail.chat.errors import RequestError
from toolrail.chat.turn import Finished, Report, TurnEvent
from toolrail.pacing import pace

Json = dict[str, Any]

# What clients and their SDKs add to a message as they send it back. None of it asks for anything.
ECHOES = frozenset(
    [
        *("annotations", "cache_control", "index", "parsed", "parsed_arguments", "type"),
        *("id", "status", "signature", "encrypted_content", "phase", "caller", "citations"),
    ]
)

_unused: ContextVar[list[str] | None] = ContextVar("unused", default=None)


class Wire(BaseModel):
    """Part of a request. Fields that it doesn't declare are kept, so that they can be reported."""

    model_config = ConfigDict(extra="allow", strict=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _whole_number(cls, value: object) -> object:
        pace()
        return whole_number(value)

    def unknown_paths(self) -> list[str]:
        """The unknown fields, then its parts' that say something, without list positions."""
        paths = self.unknown_fields()
        for name in type(self).model_fields:
            value = getattr(self, name)
            for part in value if isinstance(value, list) else [value]:
                if isinstance(part, Wire):
                    paths += part.unknown_paths_at(name)
        return list(dict.fromkeys(paths))

    def unknown_paths_at(self, at: str) -> list[str]:
        extra = self.model_extra or {}
        said = (path for path in self.unknown_paths() if extra.get(path, True))
        place = ".".join(step for step in at.split(".") if not step.isdigit())
        return [f"{place}.{path}" for path in said if path not in ECHOES]

    def unknown_fields(self) -> list[str]:
        return [name for name, value in (self.model_extra or {}).items() if value is not None]


W = TypeVar("W", bound=Wire)


@contextmanager
def unused_fields() -> Iterator[list[str]]:
    """Gathers the unknown fields of the parts that are read meanwhile, however deep they lie."""
    found: list[str] = []
    token = _unused.set(found)
    try:
        yield found
    finally:
        _unused.reset(token)


def read(model: type[W], value: object, at: str = "") -> W:
    """Validate `value`, found at the dotted path `at`, or refuse it naming the field at fault."""
    try:
        part = model.model_validate(value)
    except ValidationError as error:
        # Of a union's alternatives, the one that got furthest is the one the client meant.
        problem = max(error.errors(include_url=False), key=lambda found: len(found["loc"]))
        param = ".".join(filter(None, [at, *_field_path(value, problem["loc"], problem["type"])]))
        message = f"{param or 'The request body'}: {problem['msg']}."
        raise RequestError(message, param=param or None) from None
    if (found := _unused.get()) is not None:
        found += part.unknown_paths_at(at)
    return part


def _field_path(value: Any, location: Sequence[int | str], problem: str) -> list[str]:
    """Pydantic's location, less the names that it gives to the branches of unions."""
    path = []
    for depth, step in enumerate(location, 1):
        in_list = isinstance(value, list) and isinstance(step, int)
        if in_list or (isinstance(value, dict) and step in value):
            value = value[step]
            path.append(str(step))
        elif problem == "missing" and depth == len(location):
            path.append(str(step))
    return path


def report_json(report: Report, ignored: Sequence[str] = ()) -> Json:
    """The `toolrail` key of a response, to be merged into it; empty if there is no news."""
    fields = {**asdict(report), "ignored_fields": list(dict.fromkeys(ignored))}
    said = {name: value for name, value in fields.items() if value}
    return {"toolrail": said} if said else {}


def conflicts_json(error: RequestError) -> Json:
    return (
        report_json(Report(conflicts=error.conflicts)) if isinstance(error, ConflictError) else {}
    )


def openai_error(error: RequestError) -> Json:
    kinds = {401: "authentication_error", 429: "rate_limit_error"}
    kind = (
        "server_error" if error.status >= 500 else kinds.get(error.status, "invalid_request_error")
    )
    fields = {"message": error.message, "type": kind, "param": error.param, "code": error.code}
    return {"error": fields, **conflicts_json(error)}


def anthropic_error(error: RequestError) -> Json:
    kinds = {
        401: "authentication_error",
        403: "permission_error",
        404: "not_found_error",
        413: "request_too_large",
        429: "rate_limit_error",
    }
    kind = "api_error" if error.status >= 500 else kinds.get(error.status, "invalid_request_error")
    details = {"details": {"error_code": error.code}} if error.code else {}
    return {
        "type": "error",
        "error": {"type": kind, "message": error.message, **details},
        **conflicts_json(error),
    }


def frame(data: Json, event: str | None = None) -> str:
    """One server-sent event. ASCII only, since some clients split lines at U+2028."""
    head = f"event: {event}\n" if event else ""
    return f"{head}data: {exact_json.compact(data)}\n\n"


class Writer(Protocol):
    """Puts one request's turns on the wire. `index` counts turns, for an API that has several."""

    def whole(self, turns: Sequence[Finished]) -> Json:
        """The unstreamed response."""
        ...

    def frames(self, index: int, event: TurnEvent) -> Iterable[str]: ...

    def keep_alive(self) -> str:
        """An event that says nothing. Clients' idle timers don't count comments."""
        ...

    def last_frames(self, turns: Sequence[Finished]) -> Iterable[str]:
        """What follows once every turn has finished."""
        ...

    def error_frames(self, error: RequestError) -> Iterable[str]:
        """What ends a stream that fails after it began."""
        ...
