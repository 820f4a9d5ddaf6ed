"""BFCL's multi-turn base set, with the simulators and checks of the package `bfcl-eval`."""

from __future__ import annotations

import ast
import copy
import inspect
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from toolrail.errors import RunError
from toolrail.evals.bfcl import as_tool
from toolrail.evals.tasks.worlds import Action, Simulators, Task, Turn
from toolrail.files import Json, read_records

TASK_FILE = "BFCL_v4_multi_turn_base.json"
INSTALL = "pip install --no-deps bfcl-eval==2026.3.23 mpmath"


def read_tasks(globs: Sequence[str] = (), limit: int | None = None) -> list[Task]:
    """Those with the fewest APIs come first, and those with the same tools are together."""
    rows = _rows(TASK_FILE)
    for glob in globs:
        if not any(fnmatchcase(row["id"], glob) for row in rows):
            raise RunError(f"no task's id matches {glob!r}; the first is {rows[0]['id']}")
    chosen = [row for row in rows if any(fnmatchcase(row["id"], g) for g in globs or ["*"])]
    chosen.sort(key=lambda row: (len(row["involved_classes"]), row["involved_classes"]))
    answers = {row["id"]: row["ground_truth"] for row in _rows(f"possible_answer/{TASK_FILE}")}
    return [_task(row, answers[row["id"]]) for row in chosen[:limit]]


def _task(row: Json, solutions: list[list[str]]) -> Task:
    backends = _module("constants.executable_backend_config")
    checker = _module("eval_checker.multi_turn_eval.multi_turn_checker")
    classes = {
        api: getattr(_module(backends.CLASS_FILE_PATH_MAPPING[api].partition(".")[2]), api)
        for api in row["involved_classes"]
    }

    def simulators() -> Simulators:
        made = {api: simulator() for api, simulator in classes.items()}
        for api in made.keys() - backends.STATELESS_CLASSES:
            made[api]._load_scenario(copy.deepcopy(row["initial_config"].get(api, {})))
        return made

    files = (backends.MULTI_TURN_FUNC_DOC_FILE_MAPPING[api] for api in classes)
    return Task(
        id=row["id"],
        tools=[as_tool(each) for file in files for each in _rows(f"multi_turn_func_doc/{file}")],
        turns=[
            Turn(messages, [_action(source, list(classes.values())) for source in solution])
            for messages, solution in zip(row["question"], solutions, strict=True)
        ],
        simulators=simulators,
        same_state=lambda ours, theirs: checker.state_checker(ours, theirs)["valid"],
        has_results=lambda ours, theirs: checker.response_checker(ours, theirs, 0)["valid"],
    )


def _action(source: str, classes: Sequence[type]) -> Action:
    """A solution's calls are Python source, which is parsed and never run."""
    call: Any = ast.parse(source, mode="eval").body
    method = next(getattr(each, call.func.id) for each in classes if hasattr(each, call.func.id))
    _, *names = inspect.signature(method).parameters
    nodes = dict(zip(names, call.args, strict=False)) | {k.arg: k.value for k in call.keywords}
    return Action(call.func.id, {name: ast.literal_eval(node) for name, node in nodes.items()})


@cache
def _rows(name: str) -> list[Json]:
    folder = Path(_module("constants").__path__[0]).with_name("data")
    return [row for _, row in read_records(folder / name, dict)]


def _module(name: str) -> ModuleType:
    try:
        return import_module(f"bfcl_eval.{name}")
    except ImportError as fault:
        raise RunError(f"{fault}. The tasks need: {INSTALL}") from None
