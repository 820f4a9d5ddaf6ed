"""The config file's [merge] section."""

from typing import Annotated, Literal

from pydantic import Field

from toolrail.tune.sections import Section, Share

Stages = Annotated[tuple[Share | Literal["paper"], ...], Field(min_length=1, max_length=2)]


class Merge(Section):
    candidates: tuple[Stages, ...] = Field(default=(("paper",),), min_length=1)
    """Each has one t for all stages, or one for each. Several are searched."""
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
