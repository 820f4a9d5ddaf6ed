"""The abstention study's report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from toolrail.evals.blocks import Block, Examples, Intervals, Section, Table, percent, signed
from toolrail.evals.statistics import estimate_in
from toolrail.files import Json

EXAMPLES_SHOWN = 10
_COLUMNS = {"en": "English", "ko": "Korean", "both": "Both"}
_CONDITIONS = {
    "free": ("a tool's name or NONE", "No mask"),
    "stop": ("the same, byte for byte", "No mask; ends at the first line break"),
    "enum": ("the same, byte for byte", "As stop, and masked to the names and NONE"),
    "auto": ("the same, byte for byte", "Toolrail's constraint for tool_choice auto"),
    "native_free": ("a reply, with the tools in the model's template", "No mask"),
    "native_auto": ("the same, byte for byte", "Toolrail's constraint for tool_choice auto"),
}


def headline(part: Json) -> Table:
    rows = [
        [
            effect,
            *(signed(part[column]["effects"][effect]) for column in _COLUMNS),
            signed(contrast),
        ]
        for effect, contrast in part["korean_less_english"].items()
    ]
    return Table(["Effect, in points", *_COLUMNS.values(), "Korean less English"], rows)


def sections(
    summary: Json, results: Sequence[Json], effects: Mapping[str, tuple[str, str]]
) -> Iterator[Section]:
    rows = [[name, *about, summary["empty_answers"][name]] for name, about in _CONDITIONS.items()]
    table = Table(["Condition", "The prompt asks for", "Decoding", "Empty answers"], rows, 3)
    defined = "; ".join(f"{name} = {after} − {before}" for name, (before, after) in effects.items())
    note = (
        f"Effects: {defined}. Ranges are 95% intervals, paired by item. "
        "The items are model-written, model-labelled and model-translated."
    )
    yield Section("Conditions", [table, note])
    yield _part("Abstention, where no tool fits", summary["no_tool"])
    yield _part("Choosing the right tool, where one fits", summary["tool_needed"])
    yield _repairs(summary["repairs"])
    if flips := list(_flips(results, effects)):
        yield Section("Answers whose score changed", flips)


def _part(heading: str, part: Json) -> Section:
    rows = [
        [name, *(percent(part[column]["correct"], name) for column in _COLUMNS)]
        for name in _CONDITIONS
    ]
    plotted = {
        f"{effect}, {_COLUMNS[column]}": estimate_in(part[column]["effects"][effect], "difference")
        for effect in part["both"]["effects"]
        for column in ("en", "ko")
    }
    changed = [
        [effect, found["gains"], found["losses"], percent(found, "changed")]
        for effect, found in part["both"]["effects"].items()
    ]
    blocks: list[Block] = [
        Table(["Right answers", *_COLUMNS.values()], rows),
        headline(part),
        Table(["Effect, in both languages", "Gains", "Losses", "Items changed"], changed),
    ]
    return Section(f"{heading}: {part['both']['items']} items", [*blocks, Intervals(plotted, True)])


def _repairs(repairs: Json) -> Section:
    note = (
        "A repair is an answer, to an item that no tool fits, that is wrong without the enum and "
        "right with it. A prose refusal declines in words that the scorer doesn't accept."
    )
    keys = ("repaired", "unreadable", "wrong_tool", "prose_refusal", "spoiled")
    headers = [
        "Against",
        "Repairs",
        "Was unreadable",
        "Was a tool",
        "Was a prose refusal",
        "Spoiled",
    ]
    rows = [[baseline, *(counts[key] for key in keys)] for baseline, counts in repairs.items()]
    return Section("Repairs", [note, Table(headers, rows)])


def _flips(results: Sequence[Json], effects: Mapping[str, tuple[str, str]]) -> Iterator[Block]:
    for effect, pair in effects.items():
        flipped = [
            {
                "Item": result["id"],
                "Asked": result["asked"],
                "Expected": result["expected"],
                **{name: result["answers"][name]["text"] for name in pair},
            }
            for result in results
            if len({result["answers"][name]["correct"] for name in pair}) > 1
        ]
        if flipped:
            yield Examples(f"Changed by {effect}: {len(flipped)}", flipped[:EXAMPLES_SHOWN])
