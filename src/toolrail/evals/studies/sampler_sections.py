"""The samplers study's figures, and its report."""

from __future__ import annotations

import math
from collections.abc import Sequence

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
WORST_ERROR = 20.0
"""In nats. It is also the error of a run without a valid output."""
_COSTS = ("seconds", "cpu_seconds", "predictions")


def summarise(results: Sequence[Json], counts: Sequence[int]) -> Json:
    runs: dict[tuple[str, int], dict[str, Json]] = {}
    for result in results:
        for run in _with_errors(result["runs"], result.get("reference")):
            runs.setdefault((run["proposal"], run["particles"]), {})[result["id"]] = run

    def scores(proposal: str, count: int) -> dict[str, float]:
        return {item: run["score"] for item, run in runs[proposal, count].items()}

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


def _with_errors(runs: Sequence[Json], reference: float | None) -> Sequence[Json]:
    """A run without a valid output estimates zero. Leaving it out would flatter those that fail."""
    if reference is None:
        return runs
    errors = (abs(run.get("log_total", -math.inf) - reference) for run in runs)
    return [{**run, "error": min(e, WORST_ERROR)} for run, e in zip(runs, errors, strict=True)]


def _measure(runs: Sequence[Json]) -> Json:
    means = ("score", "logprob", "error", *_COSTS)
    return fields(
        valid=rate(run["valid"] for run in runs),
        **{name: mean([run[name] for run in runs if name in run]) for name in means},
    )


def headline(summary: Json) -> Table:
    rows = [
        (
            PROPOSALS[each["proposal"]],
            each["particles"],
            percent(each, "valid"),
            percent(each, "score"),
            NOTHING if each["logprob"] is None else f"{each['logprob']:.1f}",
            f"{each['seconds']:.2f}",
            f"{each['cpu_seconds']:.2f}",
        )
        for each in summary["conditions"]
    ]
    return Table(("Proposal", "Particles", "Valid", "Score", "Logprob", "Seconds", "CPU"), rows)


def sections(summary: Json) -> list[Section]:
    comparisons = [
        (PROPOSALS[each["proposal"]], each["particles"], SAVING * each["particles"], signed(each))
        for each in summary["comparisons"]
    ]
    columns = ("Proposal", "Its particles", "Local masks' particles", "Score, in points")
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
        Section(
            "Scores",
            [
                "A sentence scores its BLEU, and a call or query 100% if it is right. A run "
                "without a valid output scores 0.",
                *_plots(summary, "score", is_rate=True),
            ],
        ),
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
                "In nats, against separate runs with many particles, on the problems that had "
                f"them. An error counts as at most {WORST_ERROR:g}, as does a run that fails.",
                *_plots(summary, "error", is_rate=False),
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
    return [plot for plot in plots if any(plot.series.values())]
