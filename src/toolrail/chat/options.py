"""A request's own settings: the `toolrail` key, which is the same in every API."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from toolrail.chat.counts import Count
from toolrail.chat.errors import RequestError
from toolrail.chat.rules import MAX_RULES, Rule

OnBudget = Literal["length", "close"]
OnConflict = Literal["tell", "force", "error"]

_SAMPLERS_THAT_TAKE = {"particles": ("smc", "pgcd"), "attempts": ("retry",), "scope": ("retry",)}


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
    on_conflict: OnConflict | None = None
    stream_calls: Literal["whole", "eager"] = "whole"
    rules: list[Rule] = Field(default=[], max_length=MAX_RULES)
    defer_tools: Count | None = Field(default=None, ge=0)

    @property
    def has_own_sampler(self) -> bool:
        return self.sampler not in ("mask", "gcd")

    @property
    def conflict_policy(self) -> OnConflict:
        return "force" if self._needs_force else self.on_conflict or "tell"

    @property
    def _needs_force(self) -> str | None:
        """The option that leaves no room to take a call back, if there is one."""
        if self.stream_calls == "eager":
            return "stream_calls 'eager'"
        return f"The {self.sampler} sampler" if self.has_own_sampler else None

    def with_default(self, on_conflict: OnConflict) -> Options:
        return self.model_copy(update={"on_conflict": self.on_conflict or on_conflict})

    def holding_calls(self) -> Options:
        update = {"stream_calls": "whole", "on_conflict": self.conflict_policy}
        return self.model_copy(update=update)

    def deferring(self, defer_tools: int | None) -> Options:
        own = self.defer_tools
        return self.model_copy(update={"defer_tools": defer_tools if own is None else own})

    @model_validator(mode="after")
    def _refuse_idle_options(self) -> Options:
        for name, samplers in _SAMPLERS_THAT_TAKE.items():
            if getattr(self, name) is not None and self.sampler not in samplers:
                message = f"{name} needs the sampler to be {' or '.join(samplers)}."
                raise RequestError(message, param=f"toolrail.{name}")
        if self._needs_force and self.on_conflict not in (None, "force"):
            message = f"{self._needs_force} masks at once, so on_conflict can only be 'force'."
            raise RequestError(message, param="toolrail.on_conflict")
        return self
