"""The samplers study's figures, and its report."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from toolrail.evals.blocks import NOTHING, Curves, Section, Table, percent, signed
from toolrail.evals.statistics import estimate_in, fields, mean, paired, rate
from toolrail.files import Json

PROPOSALS = {
    "local": "Local masks",
    "gcd": "GCD",
    "pgcd": "P-GCD",
    "pgcd_undiscounted": "Undiscounted P-GCD",
}
SAVING = 4
"""The claim under test is that a budget-aware proposal needs this many times fewer particles."""
_COSTS = ("seconds", "cpu_seconds", "predictions")


def summarise(results: Sequence[Json], counts: Sequence[int]) -> Json:
    runs: dict[tuple[str, int], dict[str, Json]] = {}
    for result in results:
        for run in _with_errors(result["runs"]):
            runs.setdefault((run["proposal"], run["particles"]), {})[result["id"]] = run

    def scores(proposal: str, count: int) -> dict[str, float]:
        return {item: float(run["right"]) for item, run in runs[proposal, count].items()}

    return {
        "conditions": [
            {"proposal": name, "particles": count, **_measure(list(runs[name, count].values()))}
            for name in PROPOSALS
            for count in counts
        ],
        "comparisons": [
            {
                "proposal": name,
                "particles": count,
                **paired(scores("local", SAVING * count), scores(name, count)),
            }
            for name in PROPOSALS
            for count in counts
            if name != "local" and SAVING * count in counts
        ],
    }


def _with_errors(runs: Sequence[Json]) -> list[Json]:
    """How far each run's estimate of the total probability is from that of all the problem's runs.

    A run without a valid output estimates zero. Leaving it out would flatter the runs that fail.
    """
    logs = np.array([run.get("log_total", -np.inf) for run in runs])
    errors = np.ones(len(runs))
    if logs.max() > -np.inf:
        totals = np.exp(logs - logs.max())
        errors = abs(totals / np.average(totals, weights=[run["particles"] for run in runs]) - 1)
    return [{**run, "total_error": each} for run, each in zip(runs, errors.tolist(), strict=True)]


def _measure(runs: Sequence[Json]) -> Json:
    valid = [run for run in runs if run["valid"]]
    return fields(
        **{name: rate(run[name] for run in runs) for name in ("valid", "right")},
        logprob=mean([run["logprob"] for run in valid]),
        **{name: mean([run[name] for run in runs]) for name in ("total_error", *_COSTS)},
    )


def headline(summary: Json) -> Table:
    rows = [
        (
            PROPOSALS[each["proposal"]],
            each["particles"],
            percent(each, "valid"),
            percent(each, "right"),
            NOTHING if each["logprob"] is None else f"{each['logprob']:.1f}",
            f"{each['seconds']:.2f}",
            f"{each['cpu_seconds']:.2f}",
        )
        for each in summary["conditions"]
    ]
    return Table(("Proposal", "Particles", "Valid", "Right", "Logprob", "Seconds", "CPU"), rows)


def sections(summary: Json) -> list[Section]:
    comparisons = [
        (PROPOSALS[each["proposal"]], each["particles"], SAVING * each["particles"], signed(each))
        for each in summary["comparisons"]
    ]
    columns = ("Proposal", "Its particles", "Local masks' particles", "Right, in points")
    return [
        Section(
            "Results",
            [
                "Each run weighs and resamples its particles, and returns one. Local masks ignore "
                "the budget, so their run has no valid output if it cuts every particle. Times "
                "leave out the prompt, and include P-GCD's automaton and table. Intervals are 95%.",
                headline(summary),
            ],
        ),
        Section("Right answers", _plots(summary, "right", is_rate=True)),
        Section(
            "The model's log-probability of valid outputs",
            [
                "A low figure means that the output was forced on the model. Local masks are "
                "measured only on the runs that they finish, which are the easier ones.",
                *_plots(summary, "logprob", is_rate=False),
            ],
        ),
        Section(
            "Error in the total probability of valid outputs",
            [
                "Each run's estimate is compared with the mean of all its problem's runs, weighed "
                "by particles. A run without a valid output estimates zero: an error of 1.",
                *_plots(summary, "total_error", is_rate=False),
            ],
        ),
        Section(
            "Against local masks with four times the particles",
            [Table(columns, comparisons) if comparisons else "No count is four times another."],
        ),
    ]


def _plots(summary: Json, measure: str, *, is_rate: bool) -> list[Curves]:
    plots = []
    for axis in ("particles", "seconds"):
        curves = {
            label: [
                (each[axis], estimate)
                for each in summary["conditions"]
                if each["proposal"] == name and (estimate := estimate_in(each, measure))
            ]
            for name, label in PROPOSALS.items()
        }
        plots.append(Curves(curves, axis, is_rate))
    return plots
