"""The config file's settings as the arguments of transformers' and TRL's trainers."""

from __future__ import annotations

import dataclasses
import os
from typing import Any

import torch
from transformers import TrainingArguments
from trl.trainer.grpo_config import GRPOConfig

from toolrail.errors import RunError
from toolrail.files import Json
from toolrail.tune.config import Config
from toolrail.tune.training.stages import Stage, checkpoint_folder

# GRPO's standard loss, with the paper's clipping. TRL defaults to DAPO's, clipped symmetrically.
_GRPO_DEFAULTS = {
    "loss_type": "grpo",
    "epsilon": 0.2,
    "epsilon_high": 0.28,
    "temperature": 1.0,
    "lr_scheduler_type": "constant",
    "use_bias_correction_kl": False,
    "disable_dropout": True,
}
_REFUSED = {
    "chat_template_kwargs": "prompts follow each request's own chat_template_kwargs",
    "model_init_kwargs": "the model is loaded before the trainer",
    "num_train_epochs": "a stage's length is its steps",
    "eval_strategy": "evaluation is `toolrail tune evaluate`",
    "auto_find_batch_size": "it would change the size of an update; lower micro_batch",
    "parallelism_config": "each process must have a share of the batch to itself",
}


def arguments_for(stage: Stage, config: Config) -> Any:
    if stage.name == "sft":
        sft = config.train.sft
        fixed = _fixed(stage, config, sft.learning_rate, updates=1)
        fixed |= _batches("sft", sft.batch, sft.micro_batch)
        schedule = {"lr_scheduler_type": "linear", "warmup_steps": sft.steps // 20}
        return _build(TrainingArguments, "sft", schedule, sft.trainer, fixed)
    grpo = config.train.grpo
    fixed = _fixed(stage, config, grpo.learning_rate, grpo.updates)
    fixed |= _batches("grpo", grpo.prompts // grpo.updates * grpo.rollouts, grpo.micro_batch)
    fixed |= {
        "generation_batch_size": grpo.prompts * grpo.rollouts,
        "num_generations": grpo.rollouts,
        "max_completion_length": grpo.max_tokens,
        "beta": stage.kl,
        "num_iterations": 1,
        "shuffle_dataset": False,
    }
    return _build(GRPOConfig, "grpo", _GRPO_DEFAULTS, grpo.trainer, fixed)


def _fixed(stage: Stage, config: Config, learning_rate: float, updates: int) -> Json:
    """A trainer's step is one update, and ours is one batch of rollouts."""
    return {
        "output_dir": str(checkpoint_folder(config, stage.name)),
        "seed": config.seed,
        "learning_rate": learning_rate,
        "max_steps": stage.steps * updates,
        "logging_steps": updates,
        "save_steps": config.train.checkpoint_steps * updates,
        "save_strategy": "steps",
        "logging_strategy": "steps",
        "logging_first_step": False,
        "bf16": config.train.dtype == "bfloat16",
        "remove_unused_columns": False,
        "disable_tqdm": True,
    }


def _batches(section: str, sequences: int, micro_batch: int) -> Json:
    processes = int(os.environ.get("WORLD_SIZE", 1))
    size = max(min(micro_batch, sequences // processes), 1)
    if sequences % (size * processes):
        raise RunError(
            f"train.{section}: the {sequences} sequences of an update can't be split into "
            f"micro-batches of {size} on {processes} process{'es' * (processes > 1)}"
        )
    passes = sequences // (size * processes)
    return {"per_device_train_batch_size": size, "gradient_accumulation_steps": passes}


def _build(kind: type[Any], section: str, defaults: Json, given: Json, fixed: Json) -> Any:
    place = f"train.{section}.trainer"
    known = {field.name for field in dataclasses.fields(kind) if field.init}
    for key in given:
        if key not in known:
            raise RunError(f"{place}.{key}: {kind.__name__} has no such argument")
        if key in _REFUSED:
            raise RunError(f"{place}.{key} can't be used, as {_REFUSED[key]}")
        if key in fixed:
            raise RunError(f"{place}.{key}: this is set from the config file's own keys")
    usual = {
        "report_to": "none",
        "use_cpu": not torch.accelerator.is_available(),
        "activation_checkpointing": torch.accelerator.is_available(),
        "max_grad_norm": 1.0,
        "save_total_limit": 2,
        "ddp_find_unused_parameters": False,
    }
    try:
        arguments = kind(**usual | defaults | given | fixed)
    except (ValueError, TypeError) as error:
        raise RunError(f"train.{section}: {error}") from None
    _check_devices(arguments)
    return arguments


def _check_devices(arguments: Any) -> None:
    if arguments.n_gpu > 1:  # The trainer would multiply every batch by their number.
        launch = "accelerate launch -m toolrail.cli tune train CONFIG"
        raise RunError(
            f"one process sees {arguments.n_gpu} GPUs; run `{launch}`, or set CUDA_VISIBLE_DEVICES"
        )
    deepspeed = arguments.deepspeed_plugin.deepspeed_config if arguments.deepspeed_plugin else {}
    sharing = [os.environ.get(f"PARALLELISM_CONFIG_{kind}_SIZE", 1) for kind in ("TP", "CP", "SP")]
    sharing.append(deepspeed.get("tensor_parallel", {}).get("autotp_size", 1))
    if max(map(int, sharing)) > 1:  # Those processes see the same sequences.
        cause = "tensor, context or sequence parallelism would shrink every batch"
        raise RunError(f"{cause}; shard the model with FSDP or ZeRO-3")
    zero, switch = (
        deepspeed.get("zero_optimization", {}),
        "stage3_gather_16bit_weights_on_model_save",
    )
    if zero.get("stage") == 3 and not zero.get(switch):
        advice = f"set {switch} (zero3_save_16bit_model in Accelerate's config)"
        raise RunError(f"ZeRO-3 would save no whole model; {advice}")
