"""The config file's [train] section."""

from __future__ import annotations

from typing import Any, Literal, Self, get_args

from pydantic import Field, model_validator

from toolrail.tune.sections import Section, Share

StageName = Literal["sft", "instructions", "calls", "general", "joint"]
STAGES: tuple[StageName, ...] = get_args(StageName)


class Supervised(Section):
    steps: int = Field(default=200, ge=0)
    batch: int = Field(default=32, ge=1)
    micro_batch: int = Field(default=4, ge=1)
    learning_rate: float = Field(default=1e-4, gt=0)
    trainer: dict[str, Any] = Field(default_factory=dict)


class Grpo(Section):
    prompts: int = Field(default=16, ge=1)
    mini_batch: int | None = Field(default=None, ge=1)
    rollouts: int = Field(default=8, ge=2)
    micro_batch: int = Field(default=8, ge=1)
    max_tokens: int = Field(default=512, ge=1)
    learning_rate: float = Field(default=2e-5, gt=0)
    trainer: dict[str, Any] = Field(default_factory=dict)

    @property
    def updates(self) -> int:
        """How many times the weights change in one step."""
        return self.prompts // (self.mini_batch or self.prompts)

    @model_validator(mode="after")
    def _divides(self) -> Self:
        if self.mini_batch and self.prompts % self.mini_batch:
            raise ValueError(f"mini_batch must divide the {self.prompts} prompts")
        return self


class Instructions(Section):
    steps: int = Field(default=100, ge=0)
    kl: float = Field(default=0.001, ge=0)
    quality_gate: bool = True


class Calls(Section):
    steps: int = Field(default=200, ge=0)
    kl: float = Field(default=0.001, ge=0)
    text_share: Share = 0.2
    refusal_share: Share = 0.1
    refusal: str = Field(default="None of my tools can do that.", pattern=r"\S")


class General(Section):
    steps: int = Field(default=150, ge=0)
    kl: float = Field(default=0.01, ge=0)
    length_penalty: bool = True


class Joint(Section):
    steps: int | None = Field(default=None, ge=0)
    """If absent, as many as the experts take together."""
    kl: float = Field(default=0.001, ge=0)


class Train(Section):
    lora_rank: int = Field(default=16, ge=0)
    dtype: Literal["bfloat16", "float32"] = "bfloat16"
    max_prompt_tokens: int = Field(default=4096, ge=1)
    max_dropped_share: Share = 0.1
    checkpoint_steps: int = Field(default=10, ge=1)
    share_prefixes: bool = False
    sft: Supervised = Supervised()
    grpo: Grpo = Grpo()
    instructions: Instructions = Instructions()
    calls: Calls = Calls()
    general: General = General()
    joint: Joint = Joint()
