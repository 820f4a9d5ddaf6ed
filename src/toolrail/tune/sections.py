"""What every section of the config file is made of."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "")) / path.expanduser()


ConfigPath = Annotated[Path, AfterValidator(_beside_config)]
"""A relative path starts at the config file, so that a run is the same from any folder."""
Share = Annotated[float, Field(ge=0, le=1)]
