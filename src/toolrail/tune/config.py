"""The one TOML file that drives analysis, training, merging and evaluation."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError, ValidationInfo, field_validator

from toolrail.errors import RunError
from toolrail.files import describe, read_text
from toolrail.tune.analysis.settings import Analyze
from toolrail.tune.items import Axis
from toolrail.tune.judge import JudgeSettings
from toolrail.tune.merging.settings import Merge
from toolrail.tune.sections import ConfigPath, Section
from toolrail.tune.training.settings import Train


class Evaluate(Section):
    search_share: float = Field(default=0.25, ge=0, lt=1)
    max_tokens: int = Field(default=512, ge=1)
    concurrency: int = Field(default=16, ge=1, le=1024)
    runtime: Literal["transformers", "vllm"] = "transformers"
    flags: tuple[str, ...] = ()


class Config(Section):
    model: str = Field(min_length=1)
    out: ConfigPath
    format: str | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)
    analyze: Analyze = Analyze()
    judge: JudgeSettings | None = None
    train: Train = Train()
    merge: Merge = Merge()
    evaluate: Evaluate = Evaluate()

    @field_validator("model")
    @classmethod
    def _folder_beside_config(cls, model: str, info: ValidationInfo) -> str:
        folder = Path((info.context or {}).get("folder", "")) / Path(model).expanduser()
        return str(folder.resolve()) if folder.is_dir() else model

    @property
    def evaluation_folder(self) -> Path:
        return self.out / "evaluation"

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
        raise RunError(f"{path}: {describe(fault)}") from None
