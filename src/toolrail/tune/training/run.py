"""Training the stages in turn, each from where it stopped."""

from __future__ import annotations

import gc
import logging
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

from accelerate import PartialState  # type: ignore[import-untyped]
from peft import LoraConfig, get_peft_model
from transformers import PrinterCallback, Trainer, set_seed

from toolrail.errors import RunError
from toolrail.runtimes.transformers.loading import TransformersOptions, load_model
from toolrail.sampling.transformers import without_cudnn_attention
from toolrail.tune.adapters import expand
from toolrail.tune.config import Config
from toolrail.tune.merging.shards import read_shards
from toolrail.tune.quality import Quality
from toolrail.tune.scoring import quality_for
from toolrail.tune.training import tree
from toolrail.tune.training.arguments import arguments_for
from toolrail.tune.training.grpo import ServedPrompts, SharedPrefixes
from toolrail.tune.training.moving import record_model, update_adapter_base
from toolrail.tune.training.planning import plan
from toolrail.tune.training.progress import Progress
from toolrail.tune.training.settings import STAGES
from toolrail.tune.training.stages import (
    Stage,
    checkpoint_folder,
    last_checkpoint,
    refuse_leftovers,
    write_record,
)
from toolrail.tune.training.supervised import supervised_trainer
from toolrail.tune.training.turns import Turns

log = logging.getLogger("toolrail")


def train(config: Config, only: Collection[str] = (), quality: Quality | None = None) -> None:
    """Train every stage that is not finished, or of those `only` the named ones."""
    if unknown := [name for name in only if name not in STAGES]:
        raise RunError(f"there is no stage {unknown[0]!r}; choose from {', '.join(STAGES)}")
    turns = Turns(config.model, config.format)
    planned = plan(config, turns)
    if absent := [name for name in only if name not in {stage.name for stage in planned}]:
        raise RunError(f"the {absent[0]} stage has no steps or no data")
    stages = [stage for stage in planned if not only or stage.name in {"sft", *only}]
    for stage in stages:  # The last stage's mistakes are found before the first one runs.
        refuse_leftovers(config, stage)
        arguments_for(stage, config)
    record_model(config)
    quality = quality or quality_for(config)
    for stage in stages:
        if config.model_folder(stage.name).exists():
            log.info("%s is already trained.", stage.name)
            update_adapter_base(config.model_folder(stage.name), stage.start)
        else:
            _train_stage(stage, config, turns, quality)
            gc.collect()  # A trainer's reference cycles would keep its model in memory.


@without_cudnn_attention()
def _train_stage(stage: Stage, config: Config, turns: Turns, quality: Quality) -> None:
    arguments, progress = arguments_for(stage, config), Progress(stage, config)
    model = _load(stage, config, turns)
    if stage.name == "sft":
        trainer = supervised_trainer(model, arguments, stage, config, turns)
    else:
        kind = SharedPrefixes if config.train.share_prefixes else ServedPrompts
        trainer = kind(model, arguments, stage, config, turns, quality)
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(progress)
    if checkpoint := last_checkpoint(checkpoint_folder(config, stage.name)):
        log.info("Resuming from %s.", checkpoint)
    trainer.train(resume_from_checkpoint=checkpoint)
    _save(trainer, stage, config, progress)


def _load(stage: Stage, config: Config, turns: Turns) -> Any:
    rank = config.train.lora_rank
    # Weights that are trained stay in float32, as an update can be smaller than a bfloat16 step.
    options = TransformersOptions(device="cpu", dtype=config.train.dtype if rank else "float32")
    try:
        model: Any = load_model(stage.start, options)
        if config.train.share_prefixes:
            tree.prepare(model)
    except ValueError as error:
        raise RunError(str(error)) from None
    model.generation_config.eos_token_id = turns.end_tokens
    if not rank:
        return model.requires_grad_(True)
    set_seed(config.seed)
    lora = LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    return get_peft_model(model, lora)


def _save(trainer: Trainer, stage: Stage, config: Config, progress: Progress) -> None:
    """The model's folder appears whole or not at all, so it tells that the stage is done."""
    checkpoints, target = checkpoint_folder(config, stage.name), config.model_folder(stage.name)
    saved: Path = checkpoints / "final"
    if trainer.is_fsdp_enabled:  # With sharded state, the trainer saves nothing.
        trainer.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
    trainer.save_model(str(saved))
    processes = PartialState()
    processes.wait_for_everyone()
    if processes.is_main_process:
        if not any(weight.size for weight in read_shards(saved.glob("*.safetensors")).values()):
            raise RunError(f"the trainer saved no weights; its checkpoints stay in {checkpoints}")
        if stage.name == "sft" and config.train.lora_rank:  # The experts' adapters need a base.
            saved = expand(saved, checkpoints / "expanded")
        (saved / "training_args.bin").unlink(missing_ok=True)
        write_record(saved, stage, progress.history(trainer.state))
        target.parent.mkdir(exist_ok=True)
        saved.rename(target)
        shutil.rmtree(checkpoints)
    processes.wait_for_everyone()
