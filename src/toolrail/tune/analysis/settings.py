"""The config file's [analyze] section."""

from pydantic import Field

from toolrail.tune.sections import ConfigPath, Section


class Analyze(Section):
    traffic: tuple[ConfigPath, ...] = ()
    references: tuple[ConfigPath, ...] = ()
    """Like `traffic`, but its answers are taken to be right."""
    benchmark_share: float = Field(default=0.2, gt=0, le=0.5)
    benchmark_size: int | None = Field(default=None, ge=1)
    """Takes the place of the share."""
    similarity: float = Field(default=0.9, ge=0.5, le=1)
