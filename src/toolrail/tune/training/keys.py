"""A digest of what decides a stage's outcome, which tells a run to resume from a different one."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

from toolrail.evals.runner import content_keys
from toolrail.files import Json, read_text
from toolrail.tune.config import Config
from toolrail.tune.items import Item
from toolrail.tune.training.moving import original_model
from toolrail.tune.training.settings import Grpo, Supervised

# These change where and how the work is done, so a run may resume with others.
_HARDWARE = (
    *("use_vllm", "vllm_*", "deepspeed", "ds3_*", "fsdp*", "ddp_*", "use_cpu", "tf32"),
    *("*_checkpointing*", "dataloader_*", "torch_compile*", "report_to", "log_*", "save_*"),
)


def stage_key(config: Config, items: Sequence[Item], settings: object) -> str:
    shared = original_model(config), config.format, config.seed, config.train.lora_rank
    return digest(shared, settings, [item.model_dump(exclude_defaults=True) for item in items])


def digest(*values: object) -> str:
    return content_keys([values])[0]


def without_hardware(section: Supervised | Grpo) -> Json:
    learning = {
        key: value
        for key, value in section.trainer.items()
        if not any(fnmatchcase(key, pattern) for pattern in _HARDWARE)
    }
    return {**section.model_dump(exclude={"micro_batch", "trainer"}), **learning}


def judge_identity(config: Config, items: Sequence[Item]) -> object:
    judge = config.judge
    if judge is None or all(item.axis == "calls" for item in items):
        return None
    return judge.model, judge.criteria, judge.labels and read_text(judge.labels)
