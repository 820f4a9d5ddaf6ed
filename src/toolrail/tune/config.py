"""The one TOML file that drives analysis, training, merging and evaluation."""

from __future__ import annotations

import tomllib
from pathlib import Path

from pydantic import Field, ValidationError

from toolrail.evals.files import EvalError, describe, read_text
from toolrail.tune.items import Axis
from toolrail.tune.sections import ConfigPath, Section, Share


class Evaluate(Section):
    search_share: Share = 0.25
    max_tokens: int = Field(512, ge=1)
    batch_size: int = Field(32, ge=1)


class Config(Section):
    model: str = Field(min_length=1)
    out: ConfigPath
    format: str | None = None
    seed: int = Field(0, ge=0, lt=2**32)
    evaluate: Evaluate = Evaluate()

    @property
    def data_folder(self) -> Path:
        return self.out / "data"

    @property
    def benchmark_path(self) -> Path:
        return self.data_folder / "benchmark.jsonl"

    def training_path(self, axis: Axis) -> Path:
        return self.data_folder / f"{axis}.jsonl"

    def model_folder(self, name: str) -> Path:
        """`name` is sft, an axis, joint or merged."""
        return self.out / "models" / name


def read_config(path: Path) -> Config:
    try:
        content = tomllib.loads(read_text(path))
        return Config.model_validate(content, context={"folder": path.resolve().parent})
    except (tomllib.TOMLDecodeError, ValidationError) as fault:
        raise EvalError(f"{path}: {describe(fault)}") from None
