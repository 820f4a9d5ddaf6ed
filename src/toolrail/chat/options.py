"""A request's own settings: the `toolrail` key, which is the same in every API."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from toolrail.chat.errors import RequestError

OnBudget = Literal["length", "close"]

_SAMPLERS_THAT_TAKE = {"particles": ("smc", "pgcd"), "attempts": ("retry",), "scope": ("retry",)}


def whole_number(value: object) -> object:
    """Some languages write every number with a fraction."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if isinstance(value, float) and is_whole else value


Count = Annotated[int, BeforeValidator(whole_number)]


class Options(BaseModel):
    """None takes the server's default, or the template's, or the sampler's."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    on_budget: OnBudget | None = None
    key_order: Literal["any", "declared"] = "any"
    clean_history: bool = False
    thinking: bool | None = None
    thinking_budget: Count | None = Field(default=None, ge=0)
    sampler: Literal["mask", "gcd", "retry", "smc", "pgcd"] = "mask"
    particles: Count | None = Field(default=None, ge=1)
    attempts: Count | None = Field(default=None, ge=1, le=256)
    scope: Literal["call", "turn"] | None = None
    max_pressure: float | None = Field(default=None, ge=0, le=1)
    on_pressure: Literal["retry", "refuse"] | None = None

    @model_validator(mode="after")
    def _refuse_idle_options(self) -> Options:
        for name, samplers in _SAMPLERS_THAT_TAKE.items():
            if getattr(self, name) is not None and self.sampler not in samplers:
                message = f"{name} needs the sampler to be {' or '.join(samplers)}."
                raise RequestError(message, param=f"toolrail.{name}")
        if self.on_pressure and self.max_pressure is None:
            raise RequestError("on_pressure needs max_pressure.", param="toolrail.on_pressure")
        return self
