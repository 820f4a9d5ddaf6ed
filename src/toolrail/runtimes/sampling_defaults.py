"""How a model's makers want it sampled, as fields of `Sampling`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Protocol, runtime_checkable

from pydantic import BaseModel, Field, NonNegativeFloat, PositiveFloat, ValidationError

from toolrail.files import read_text
from toolrail.vocabulary.locations import finder

Share = Annotated[float, Field(ge=0, le=1)]


@runtime_checkable
class KnowsSamplingDefaults(Protocol):
    """A runtime that finds them somewhere other than in generation_config.json."""

    def sampling_defaults(self) -> Mapping[str, Any]: ...


class _Settings(BaseModel):
    do_sample: bool | None = None
    temperature: NonNegativeFloat | None = None
    top_p: Share | None = None
    top_k: int | None = None
    min_p: Share | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    repetition_penalty: PositiveFloat | None = None


def sampling_defaults(runtime: object, model: str) -> dict[str, Any]:
    try:
        if isinstance(runtime, KnowsSamplingDefaults):
            settings = _Settings.model_validate(runtime.sampling_defaults())
        else:
            path = finder(model)("generation_config.json")
            settings = _Settings.model_validate_json(read_text(path) if path else "{}")
    except ValidationError as error:
        fault = error.errors()[0]
        where = "".join(f"{name}: " for name in fault["loc"])
        raise ValueError(f"its generation config is wrong: {where}{fault['msg']}") from None
    defaults = settings.model_dump(exclude_none=True)
    if defaults.pop("do_sample", None) is False:
        defaults["temperature"] = 0.0
    if defaults.get("top_k", 1) < 1:
        del defaults["top_k"]
    return defaults
