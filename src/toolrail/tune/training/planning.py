"""From a config and its training sets to the stages that they call for."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random

from toolrail.errors import RunError
from toolrail.tune.config import Config
from toolrail.tune.items import AXES, Axis, Item, read_items, refuse_overlap
from toolrail.tune.training.keys import digest, judge_identity, stage_key, without_hardware
from toolrail.tune.training.mix import schedule
from toolrail.tune.training.settings import StageName
from toolrail.tune.training.stages import Stage
from toolrail.tune.training.turns import Turns

log = logging.getLogger("toolrail")
Sets = Mapping[Axis, Sequence[Item]]


def plan(config: Config, turns: Turns) -> list[Stage]:
    train, sets = config.train, _training_sets(config, turns)
    stages = [_supervised(config, sets, turns)] if train.sft.steps else []
    weights = {axis: steps for axis in sets if (steps := getattr(train, axis).steps)}
    for axis, steps in weights.items():
        stages.append(_reinforced(axis, {axis: steps}, steps, config, sets))
    steps = sum(weights.values()) if train.joint.steps is None else train.joint.steps
    if steps and (len(weights) > 1 or train.joint.steps):
        stages.append(_reinforced("joint", weights or dict.fromkeys(sets, 1), steps, config, sets))
    if not stages:
        raise RunError("every stage that has data has steps = 0, so there is nothing to train")
    if train.sft.steps:
        start, inherited = str(config.model_folder("sft")), stages[0].key
        stages[1:] = [replace(s, start=start, key=digest(inherited, s.key)) for s in stages[1:]]
    return stages


def _training_sets(config: Config, turns: Turns) -> Sets:
    sets, limit = {}, config.train.max_prompt_tokens
    benchmark = read_items(config.benchmark_path) if config.benchmark_path.exists() else []
    for axis in AXES:
        if not (path := config.training_path(axis)).exists():
            log.warning("There is no %s, so no %s expert is trained.", path, axis)
            continue
        items = read_items(path)
        if stray := next((item for item in items if item.axis != axis), None):
            raise RunError(f"{path} holds {stray.id}, an item of the {stray.axis} axis")
        refuse_overlap(path, items, benchmark)
        if ungated := sum(item.reference is None for item in items):
            log.warning("%s: %d items have no reference, so no quality gate.", path, ungated)
        sets[axis] = [item for item in items if len(turns.prompt(item).tokens) <= limit]
        too_long = f"prompts in {path} are over train.max_prompt_tokens ({limit})"
        _allow_dropping(len(items) - len(sets[axis]), len(items), too_long, config)
    if not sets:
        raise RunError(f"{config.data_folder} has no training set; run `toolrail tune analyze`")
    return sets


def _allow_dropping(dropped: int, total: int, why: str, config: Config) -> None:
    """What is left of a set that loses much is no longer like the traffic."""
    if not dropped:
        return
    share = config.train.max_dropped_share
    if dropped == total or dropped / total > share:
        limit = "that leaves none" if dropped == total else f"train.max_dropped_share is {share:g}"
        raise RunError(f"{dropped} of {total} {why}, and {limit}")
    log.warning("%d of %d %s, and are left out.", dropped, total, why)


def _supervised(config: Config, sets: Sets, turns: Turns) -> Stage:
    taught = {
        axis: [i for i in items if i.reference and turns.can_write(i.reference)]
        for axis, items in sets.items()
    }
    for axis, items in sets.items():
        referenced = sum(item.reference is not None for item in items)
        unwritable = f"{axis} references have more calls than this format's turn holds"
        _allow_dropping(referenced - len(taught[axis]), referenced, unwritable, config)
    weights = {axis: len(items) for axis, items in taught.items() if items}
    if not weights:
        raise RunError("no training item has a reference; set train.sft.steps = 0")
    sft = config.train.sft
    items = schedule(taught, weights, sft.steps * sft.batch, config.train.calls, _random(config))
    if "steps" not in sft.model_fields_set and any(map(turns.opens_reasoning, items[: sft.batch])):
        cause = "references have no reasoning, so sft would teach this model to skip its own"
        raise RunError(f"{cause}; set train.sft.steps to 0, or to a number if you want that")
    key = stage_key(config, items, without_hardware(sft))
    return Stage("sft", config.model, items, sft.steps, 0, key)


def _reinforced(
    name: StageName, weights: Mapping[Axis, int], steps: int, config: Config, sets: Sets
) -> Stage:
    train = config.train
    items = schedule(sets, weights, steps * train.grpo.prompts, train.calls, _random(config, name))
    if "calls" in weights and all(item.wants_call for item in items if item.axis == "calls"):
        log.warning("%s has no text targets, so nothing curbs or monitors over-calling.", name)
    if "calls" in weights and not any(item.wants_call for item in items):
        log.warning("%s has no call targets, so it teaches only not to call.", name)
    sections = [getattr(train, section).model_dump() for section in (name, *weights)]
    judge = judge_identity(config, items)
    key = stage_key(config, items, [without_hardware(train.grpo), *sections, judge])
    return Stage(name, config.model, items, steps, getattr(train, name).kl, key)


def _random(config: Config, name: StageName = "sft") -> Random:
    return Random(f"{config.seed} {name}")
