"""The config file's [merge] section."""

from typing import Annotated, Literal

from pydantic import Field

from toolrail.tune.sections import Section, Share

Stages = Annotated[tuple[Share | Literal["paper", "sum"], ...], Field(min_length=1, max_length=2)]
USUAL_CANDIDATES: tuple[Stages, ...] = (
    ("sum",),
    ("paper",),
    (0.5, 0.33),
    (0.7, 0.2),
    (0.5, 0.5),
    (0.35, 0.25),
)


class Merge(Section):
    candidates: tuple[Stages, ...] = Field(default=USUAL_CANDIDATES, min_length=1)
    """Each has one t for all stages, or one for each. Several are searched."""
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
