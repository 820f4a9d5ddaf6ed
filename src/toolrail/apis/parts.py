"""What the requests of several APIs have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from toolrail import exact_json
from toolrail.apis.habits import own_effort
from toolrail.apis.wire import Json, W, Wire, read
from toolrail.chat.errors import RequestError
from toolrail.chat.request import Thinking
from toolrail.constraint import JsonAnswer

Effort = Annotated[
    Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None,
    BeforeValidator(own_effort),
]


class Unread(Wire):
    """A part whose `type` tells how to read the rest of it."""

    def read_as(self, model: type[W], at: str) -> W:
        used = type(self).model_fields.keys() - model.model_fields.keys()
        given = {name: value for name, value in self if value is not None and name not in used}
        return read(model, given, at)

    def unknown_fields(self) -> list[str]:
        """None is known to be unknown until it is read."""
        return []


class Typed(Unread):
    type: str


class JsonSchema(Wire):
    name: str = Field(min_length=1)
    schema_: Json = Field(alias="schema")
    strict: bool | None = None  # The schema is enforced either way.
    description: str | None = None

    def answer(self) -> JsonAnswer:
        return JsonAnswer(self.schema_, bool(self.strict), self.name, self.description)


class Part(Wire):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: Any = None


def bad_field(at: str, problem: str = "Field required.") -> RequestError:
    return RequestError(f"{at}: {problem}", param=at)


def refuse_fields(
    body: Wire, advice: Mapping[str, str], asks: Callable[[Any], bool] = bool
) -> None:
    """For fields that ask for something that the client would miss, reporting is not enough."""
    for name, value in (body.model_extra or {}).items():
        if name in advice and asks(value):
            raise RequestError(f"{name} is not supported. {advice[name]}.", param=name)


def thinking_at(effort: Effort, enabled: bool | None, budget: int | None) -> Thinking:
    """An effort turns thinking on or off, unless the request has a switch too."""
    if enabled is None and effort:
        enabled = effort != "none"
    return Thinking(enabled, None if effort == "none" else effort, budget)


def arguments_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else exact_json.dumps(arguments or {})
