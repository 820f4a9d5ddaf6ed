"""`toolrail eval --tasks`: how many tasks each arm finishes, and what it breaks on the way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import truediv

from toolrail.client.endpoint import Endpoint
from toolrail.evals.blocks import (
    Block,
    Examples,
    Intervals,
    Section,
    Table,
    last_question,
    percent,
    signed,
)
from toolrail.evals.replies import Reply
from toolrail.evals.report import RunReport
from toolrail.evals.runner import Runner
from toolrail.evals.sending import with_model
from toolrail.evals.statistics import bootstrap, estimate_in, fields, rate
from toolrail.evals.tasks.playing import Arm, player
from toolrail.evals.tasks.scoring import FAILURES
from toolrail.evals.tasks.worlds import Task
from toolrail.files import Json

EXAMPLES_SHOWN = 5
_TOTALS = ("turns", "turns_passed", "harmful_writes", "setbacks", "recoveries", "tokens", "seconds")
_DIFFERENCES = {  # What is counted, what it is counted per, the heading, and the scale shown.
    "task_rate": ("passed", "tasks", "Tasks, points", 100),
    "turn_rate": ("turns_passed", "turns", "Turns, points", 100),
    "harmful_writes": ("harmful_writes", "tasks", "Harmful writes in 100 tasks", 100),
    "recoveries": ("recoveries", "tasks", "Recoveries in 100 tasks", 100),
    "tokens": ("tokens", "tasks", "Tokens a task", 1),
    "seconds": ("seconds", "tasks", "Seconds a task", 1),
}
_DEFINITIONS = (
    "A task passes if all its turns do. A harmful write changes a simulator's state, is no call of "
    "the task's solution, and is in a turn that ends in the wrong state. A setback is a turn with "
    "a failed call or a reported conflict, and a recovery is one that passes. Tokens are those "
    "generated, with any that the endpoint reports as discarded. Intervals are 95%, over tasks."
)


def arms_for(
    endpoint: Endpoint, baseline: Endpoint | None, rules: Sequence[Json], peer: Endpoint | None
) -> dict[str, Arm]:
    def with_options(**options: object) -> Arm:
        body = endpoint.extra_body
        extra_body = {**body, "toolrail": {**body.get("toolrail", {}), **options}}
        return Arm(replace(endpoint, extra_body=extra_body))

    arms = {
        "unconstrained": baseline and Arm(baseline),
        "errors returned": baseline and Arm(baseline, validates=True),
        "force": baseline and with_options(on_conflict="force"),
        "default": Arm(endpoint),
        "rules": with_options(rules=list(rules)) if rules else None,
        "peer": peer and Arm(peer),
    }
    return {name: arm for name, arm in arms.items() if arm}


def compare(
    arms: dict[str, Arm], tasks: Sequence[Task], runner: Runner, max_steps: int
) -> RunReport:
    arms = {name: replace(arm, endpoint=with_model(arm.endpoint)) for name, arm in arms.items()}
    by_id = {task.id: task for task in tasks}
    jobs = [
        {"task": id, "arm": name, "source": arm.endpoint.source}
        for id in by_id
        for name, arm in arms.items()
    ]
    outcomes = runner.run(jobs, {"max_steps": max_steps}, player(arms, by_id, max_steps))
    results = [
        {"task": job["task"], "arm": job["arm"], **outcome}
        for job, outcome in zip(jobs, outcomes, strict=True)
    ]
    # Every arm is measured on the same tasks.
    errors = {result["task"]: result["error"] for result in results if "error" in result}
    scored = [result for result in results if result["task"] not in errors]
    by_arm = {name: [result for result in scored if result["arm"] == name] for name in arms}
    endpoint = arms["default"].endpoint
    summary: Json = {
        "url": endpoint.public_url,
        "model": endpoint.model,
        "tasks": len(tasks) - len(errors),
        "complete": not errors,
        "arms": {name: _measure(played) for name, played in by_arm.items()},
        "differences": {
            f"{name} less {control}": _difference(by_arm[control], by_arm[name])
            for at, control in enumerate(arms)
            if control in ("unconstrained", "errors returned", "default")
            for name in list(arms)[at + 1 :]
        },
    }
    table = _arms_table(summary)
    plot = Intervals({name: estimate_in(arm, "turn_rate") for name, arm in summary["arms"].items()})
    differences = [Section("Paired differences", [_differences_table(summary["differences"])])]
    return RunReport(
        title="Finished tasks on BFCL",
        subject=f"{endpoint.model} at {endpoint.public_url}",
        summary=summary,
        results=results,
        headline=table,
        sections=[
            Section("Tasks and turns", [_DEFINITIONS, table, "Turns passed:", plot]),
            *(differences if len(arms) > 1 else ()),
            Section("Failed turns", list(_failed_turns(summary["arms"], by_arm["default"], by_id))),
        ],
        failures=_failures(errors, scored),
    )


def _counts(result: Json) -> Json:
    turns = result["turns"]
    replies = [step["reply"] for turn in turns for step in turn["steps"]]
    setbacks = [turn for turn in turns if any(map(_is_setback, turn["steps"]))]
    return {
        "tasks": 1,
        "passed": not any(turn["failure"] for turn in turns),
        "turns": len(turns),
        "turns_passed": sum(not turn["failure"] for turn in turns),
        "harmful_writes": sum(len(turn["harmful_writes"]) for turn in turns),
        "setbacks": len(setbacks),
        "recoveries": sum(not turn["failure"] for turn in setbacks),
        "tokens": sum(reply["tokens"] or 0 for reply in replies),
        "seconds": sum(reply["seconds"] for reply in replies),
    }


def _is_setback(step: Json) -> bool:
    return bool(step["reply"]["conflicts"]) or any(each["failed"] for each in step["results"])


def _measure(results: Sequence[Json]) -> Json:
    counts = list(map(_counts, results))
    failures = Counter(turn["failure"] for result in results for turn in result["turns"])
    return {
        "tasks_passed": sum(each["passed"] for each in counts),
        **{name: sum(each[name] for each in counts) for name in _TOTALS},
        **fields(
            task_rate=rate(each["passed"] for each in counts),
            turn_rate=bootstrap([(c["turns_passed"], c["turns"]) for c in counts], truediv),
        ),
        "failures": {name: failures[name] for name in FAILURES},
    }


def _difference(before: Sequence[Json], after: Sequence[Json]) -> Json:
    pairs = list(zip(map(_counts, before), map(_counts, after), strict=True))
    estimates = {
        name: bootstrap([(new[count] - old[count], old[per]) for old, new in pairs], truediv)
        for name, (count, per, _, _) in _DIFFERENCES.items()
    }
    return fields(**estimates)


def _arms_table(summary: Json) -> Table:
    rows = [
        [
            name,
            f"{arm['tasks_passed']} of {summary['tasks']}",
            f"{arm['turns_passed']} of {arm['turns']}",
            percent(arm, "turn_rate"),
            arm["harmful_writes"],
            f"{arm['recoveries']} of {arm['setbacks']}",
            f"{arm['tokens']:,}",
            f"{arm['seconds']:,.0f}",
        ]
        for name, arm in summary["arms"].items()
    ]
    counts = ["Harmful writes", "Recoveries", "Tokens", "Seconds"]
    return Table(["Arm", "Tasks", "Turns", "Turns (95% interval)", *counts], rows)


def _differences_table(differences: Json) -> Table:
    rows = [
        [arms, *(signed(found, name, scale) for name, (*_, scale) in _DIFFERENCES.items())]
        for arms, found in differences.items()
    ]
    return Table(["Arms", *(heading for _, _, heading, _ in _DIFFERENCES.values())], rows)


def _failed_turns(arms: Json, results: Sequence[Json], tasks: dict[str, Task]) -> Iterator[Block]:
    rows = [
        [kind, meaning, *(arm["failures"][kind] for arm in arms.values())]
        for kind, meaning in FAILURES.items()
    ]
    yield Table(["Kind", "Meaning", *arms], rows, text_columns=2)
    examples: dict[str, list[dict[str, str]]] = {}
    for result in results:
        for turn, played in zip(tasks[result["task"]].turns, result["turns"], strict=True):
            if played["failure"]:
                example = {
                    "Task": result["task"],
                    "Asked": last_question({"messages": turn.messages}),
                    "Solution": "\n".join(f"{a.tool}({a.arguments})" for a in turn.solution),
                    "Played": "\n".join(map(_transcript, played["steps"])),
                }
                examples.setdefault(played["failure"], []).append(example)
                break  # Later failures often follow from the first.
    for kind, found in examples.items():
        yield Examples(f"Examples of {kind}, by default", found[:EXAMPLES_SHOWN])


def _transcript(step: Json) -> str:
    results = (f"→ {result['text']}" for result in step["results"])
    return "\n".join([Reply.model_validate(step["reply"]).transcript(), *results])


def _failures(errors: dict[str, str], scored: Sequence[Json]) -> list[str]:
    if errors:
        cause = f"{len(errors)} tasks met an outage ({next(iter(errors.values()))})"
        return [f"the run is incomplete: {cause}; the same command plays them again"]
    first = {(r["arm"], r["turns"][0]["steps"][0]["reply"]["error"]) for r in scored}
    refused = {arm: error for arm, error in first if (arm, None) not in first}
    return [f"every task of the arm {arm!r} was refused: {why}" for arm, why in refused.items()]
