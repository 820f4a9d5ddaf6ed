"""What a stage shows while it runs: a line a step, and at each checkpoint the plot."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from toolrail.files import Json
from toolrail.tune.config import Config
from toolrail.tune.training.monitors import MONITORS, alarms
from toolrail.tune.training.plot import plot
from toolrail.tune.training.settings import STAGES, StageName
from toolrail.tune.training.stages import Stage, read_record, write_record

log = logging.getLogger("toolrail")
PLOT = "training.png"

_GRPO_NAMES = {
    "reward": "reward",
    "kl": "kl",
    "frac_reward_zero_std": "equal_groups",
    "completions/mean_length": "tokens",
    "completions/clipped_ratio": "cut_short",
    **{monitor.key: monitor.key for monitor in MONITORS},
}


def histories(config: Config) -> dict[StageName, list[Json]]:
    records = {name: read_record(config, name) for name in STAGES}
    return {name: record["history"] for name, record in records.items() if record}


class Progress(TrainerCallback):
    def __init__(self, stage: Stage, config: Config) -> None:
        self._stage, self._config = stage, config
        self._began, self._first_update = time.monotonic(), 0

    def history(self, state: Any) -> list[Json]:
        return list(self._entries(state.log_history, state.max_steps // self._stage.steps))

    def _entries(self, logs: list[Json], updates: int) -> Iterator[Json]:
        names = {"loss": "loss"} if self._stage.name == "sft" else _GRPO_NAMES
        for entry in logs:
            if "loss" in entry:
                values = {ours: entry[k] for k, ours in names.items() if entry.get(k) is not None}
                yield {"step": entry["step"] // updates, **values}

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._began, self._first_update = time.monotonic(), state.global_step
        plural = "es" * (args.world_size > 1)
        log.info("Training %s on %d process%s.", self._stage.name, args.world_size, plural)

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not state.is_world_process_zero:
            return
        for entry in self._entries(state.log_history[-1:], args.logging_steps):
            pace = (time.monotonic() - self._began) / (state.global_step - self._first_update)
            left = timedelta(seconds=round(pace * (state.max_steps - state.global_step)))
            place = f"{self._stage.name} {entry.pop('step')}/{self._stage.steps}"
            values = ", ".join(f"{name} {value:.3g}" for name, value in entry.items())
            log.info("%s: %s; %s left", place, values, left)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not state.is_world_process_zero:
            return
        folder, history = Path(args.output_dir), self.history(state)
        write_record(folder, self._stage, history)
        write_record(folder / f"checkpoint-{state.global_step}", self._stage, history)
        plot(histories(self._config), self._config.out / PLOT)
        for alarm in alarms(history):
            log.warning("%s: %s.", self._stage.name, alarm)
