"""The abstention study's report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from toolrail.evals.blocks import (
    NOTHING,
    Block,
    Examples,
    Intervals,
    Section,
    Table,
    percent,
    signed,
)
from toolrail.evals.statistics import estimate_in
from toolrail.files import Json

EXAMPLES_SHOWN = 10
EFFECTS = {
    "stop": ("free", "stop"),
    "enum": ("stop", "enum"),
    "total": ("free", "enum"),
    "default": ("free", "default"),
}
"""Each is the second condition less the first."""
_LANGUAGES = {"en": "English", "ko": "Korean"}
_PROMPTS = {
    "label": "A tool's name, or NONE",
    "reason": "A reason, and then the name or NONE",
    "native": "A reply, with the tools in the model's own template",
}
_CONDITIONS = {
    "free": "No mask",
    "stop": "No mask; ends at the first line break",
    "enum": "Masked to the names and NONE",
    "default": "What toolrail serve does under tool_choice auto",
}


def cell_name(cell: Json) -> str:
    return f"{cell['prompt']}, {_LANGUAGES[cell['language']]}"


def headline(cells: Sequence[Json]) -> Table:
    def effect(cell: Json, name: str) -> str:
        return signed(cell["effects"][name]) if name in cell["effects"] else NOTHING

    rows = [[cell_name(cell), *(effect(cell, name) for name in EFFECTS)] for cell in cells]
    return Table(["Effect, in points", *EFFECTS], rows)


def sections(summary: Json, results: Sequence[Json]) -> Iterator[Section]:
    defined = "; ".join(f"{name} = {after} − {before}" for name, (before, after) in EFFECTS.items())
    note = (
        f"Effects: {defined}. Ranges are 95% intervals, paired by item. "
        "The built-in items are model-written, model-labelled and model-translated."
    )
    prompts = Table(["Prompt", "Asks for"], list(_PROMPTS.items()), 2)
    conditions = Table(["Condition", "Decoding"], list(_CONDITIONS.items()), 2)
    yield Section("Conditions", [prompts, conditions, note])
    yield _part("Abstention, where no tool fits", summary["no_tool"])
    if summary["tool_needed"]:
        yield _part("Choosing the right tool, where one fits", summary["tool_needed"])
    yield _repairs([cell for cell in summary["no_tool"] if "repairs" in cell])
    if flips := list(_flips(results)):
        yield Section("Answers whose score changed", flips)


def _part(heading: str, cells: Sequence[Json]) -> Section:
    rows = [
        [cell_name(cell), cell["items"], *(percent(cell["correct"], name) for name in _CONDITIONS)]
        for cell in cells
    ]
    plotted = {
        cell_name(cell): estimate_in(cell["effects"][effect], "difference")
        for cell in cells
        for effect in ("total", "default")
        if effect in cell["effects"]
    }
    right = Table(["Right answers", "Items", *_CONDITIONS], rows)
    return Section(heading, [right, headline(cells), Intervals(plotted, True)])


def _repairs(cells: Sequence[Json]) -> Section:
    note = (
        "A repair is an answer, to an item that no tool fits, that is wrong when free and right "
        "with the enum. A prose refusal declines in words that the scorer doesn't accept. A cell "
        "counts if the free model abstains on 30% of it, and under 5% of repairs were such prose."
    )
    columns = {
        "repaired": "Repairs",
        "unreadable": "Was unreadable",
        "wrong_tool": "Was a tool",
        "prose_refusal": "Was a prose refusal",
        "spoiled": "Spoiled",
    }
    rows = [
        [cell_name(cell), "Yes" if cell["counts"] else "No", *map(cell["repairs"].get, columns)]
        for cell in cells
    ]
    return Section("Repairs", [note, Table(["Cell", "Counts", *columns.values()], rows, 2)])


def _flips(results: Sequence[Json]) -> Iterator[Block]:
    for effect, (before, after) in EFFECTS.items():
        flipped = [
            {
                "Item": f"{result['id']} ({cell_name(result)})",
                "Asked": result["asked"],
                "Expected": result["expected"],
                **{name: answers[name]["text"] for name in (before, after)},
            }
            for result in results
            if after in (answers := result["answers"])
            and answers[before]["correct"] != answers[after]["correct"]
        ]
        if flipped:
            yield Examples(f"Changed by {effect}: {len(flipped)}", flipped[:EXAMPLES_SHOWN])
