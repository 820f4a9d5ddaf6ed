"""A report as one HTML file, with no script and nothing to fetch."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

import numpy as np

from toolrail.evals.blocks import (
    Block,
    Curves,
    Examples,
    Figures,
    Histogram,
    Intervals,
    Listing,
    Section,
    Shares,
    Table,
)

MAX_EXAMPLE_LENGTH = 2000
# Should any text ever escape its element, the browser still runs and loads nothing.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_WIDTH, _LEFT, _RIGHT, _ROW = 760, 270, 700, 26


class _Markup(str):
    """Made by `_tag`, and so safe. Any other string is escaped."""


def _tag(name: str, *children: object, **attributes: object) -> _Markup:
    listed = "".join(f' {k.rstrip("_")}="{escape(str(v))}"' for k, v in attributes.items())
    inside = "".join(c if isinstance(c, _Markup) else escape(str(c)) for c in children)
    return _Markup(f"<{name}{listed}>{inside}</{name}>")


def render_page(
    title: str, subject: str, failures: Sequence[str], sections: Sequence[Section]
) -> str:
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    body = _tag(
        "main",
        _tag("h1", title),
        _tag("p", subject, class_="subject"),
        *(_tag("p", f"Failed: {failure}.", class_="failure") for failure in failures),
        *(_tag("section", _tag("h2", s.heading), *map(_block, s.blocks)) for s in sections),
    )
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"{_tag('title', title)}\n<style>\n{style}</style>\n{body}\n</html>\n"
    )


def _block(block: Block) -> _Markup:
    match block:
        case str():
            return _tag("p", block)
        case Table():
            return _table(block)
        case Intervals():
            return _intervals(block)
        case Histogram():
            return _histogram(block)
        case Curves():
            return _curves(block)
        case Examples():
            return _examples(block)
        case Figures():
            return _figures(block)
        case Shares():
            return _shares(block)
        case Listing():
            return _tag("details", _tag("summary", block.name), _tag("pre", block.text))


def _figures(block: Figures) -> _Markup:
    tiles = (
        _tag("div", _tag("strong", value), meaning, _tag("small", note))
        for value, meaning, note in block.figures
    )
    return _tag("div", *tiles, class_="figures")


def _shares(block: Shares) -> _Markup:
    parts, keys = [], []
    for number, (label, count) in enumerate(block.counts.items()):
        if count:
            series = f"series-{(number + 1) % 4}"
            parts.append(_tag("div", class_=series, style=f"flex: {count}"))
            keys.append(_tag("span", f"{label} {count:,}", class_=series))
    return _tag("div", _tag("div", *parts, class_="bar"), _tag("p", *keys, class_="key"))


def _table(table: Table) -> _Markup:
    def row(cell: str, values: Iterable[object]) -> _Markup:
        kinds = ("text" if i < table.text_columns else "number" for i in range(len(table.headers)))
        return _tag("tr", *(_tag(cell, v, class_=k) for v, k in zip(values, kinds, strict=True)))

    rows = (row("td", values) for values in table.rows)
    return _tag("div", _tag("table", row("th", table.headers), *rows), class_="wide")


def _examples(block: Examples) -> _Markup:
    def entry(label: str, text: str) -> tuple[_Markup, _Markup]:
        shown = text if len(text) <= MAX_EXAMPLE_LENGTH else f"{text[:MAX_EXAMPLE_LENGTH]} […]"
        return _tag("dt", label), _tag("dd", shown or "(nothing)")

    lists = (
        _tag("dl", *(part for pair in example.items() for part in entry(*pair)))
        for example in block.examples
    )
    return _tag("details", _tag("summary", block.heading), *lists)


def _intervals(plot: Intervals) -> _Markup:
    rows = {label: each for label, each in plot.rows.items() if each}
    if not rows:
        return _Markup()
    reach = max(max(-each.low, each.high, 0.01) for each in rows.values())
    steps = 250 if plot.fitted and reach < 0.02 else 25
    high = math.ceil(reach * steps) / steps if plot.signed or plot.fitted else 1.0
    low, bottom = -high if plot.signed else 0.0, len(rows) * _ROW + 6

    def x(value: float) -> float:
        return round(_LEFT + (value - low) / (high - low) * (_RIGHT - _LEFT), 1)

    shapes = []
    for tick in np.linspace(low, high, 5):
        kind = "zero" if plot.signed and abs(tick) < 1e-9 else "grid"
        text = f"{100 * tick:+z.0f}" if plot.signed else f"{100 * tick:.3g}%"
        shapes.append(_tag("line", x1=x(tick), x2=x(tick), y1=0, y2=bottom, class_=kind))
        shapes.append(_tag("text", text, x=x(tick), y=bottom + 16, class_="tick"))
    for number, (label, each) in enumerate(rows.items()):
        y = number * _ROW + 16
        value = f"{100 * each.value:+z.1f}" if plot.signed else f"{each.value:.1%}"
        shapes += [
            _tag("text", label, x=_LEFT - 14, y=y + 4, class_="label"),
            _tag("line", x1=x(each.low), x2=x(each.high), y1=y, y2=y, class_="interval"),
            _tag("circle", cx=x(each.value), cy=y, r=4.5),
            _tag("text", value, x=_WIDTH - 2, y=y + 4, class_="label"),
        ]
    return _figure(shapes, bottom + 24, "Estimates with their 95% intervals")


def _histogram(plot: Histogram) -> _Markup:
    if not plot.values:
        return _Markup()
    counts, edges = np.histogram(plot.values, bins=30, range=(0, max(plot.values) or 1))
    step, bottom = (_RIGHT - 60) / len(counts), 130
    shapes = [_tag("line", x1=60, x2=_RIGHT, y1=bottom, y2=bottom, class_="grid")]
    for number in np.flatnonzero(counts).tolist():
        left, height = round(60 + number * step, 1), round(110 * counts[number] / counts.max(), 1)
        shapes.append(_tag("rect", x=left, y=bottom - height, width=step - 2, height=height))
        above = {"x": left + step / 2 - 1, "y": bottom - height - 5}
        shapes.append(_tag("text", counts[number], **above, class_="tick"))
    for number in range(0, len(edges), 5):
        text = f"{edges[number]:.3g} {plot.unit}"
        shapes.append(_tag("text", text, x=60 + number * step, y=bottom + 16, class_="tick"))
    return _figure(shapes, bottom + 24, "A histogram")


def _curves(plot: Curves) -> _Markup:
    points = [point for series in plot.series.values() for point in series]
    if not points:
        return _Markup()
    first = math.floor(math.log2(min(place for place, _ in points)))
    last = max(math.ceil(math.log2(max(place for place, _ in points))), first + 1)
    low, high, bottom = 0, 1, 220
    if not plot.of_rates:
        low = math.floor(min(each.low for _, each in points))
        high = low + 4 * math.ceil((max(each.high for _, each in points) - low) / 4 + 1e-9)

    def x(place: float) -> float:
        return round(80 + (math.log2(place) - first) / (last - first) * (_RIGHT - 100), 1)

    def y(value: float) -> float:
        return round(bottom - (value - low) / (high - low) * (bottom - 36), 1)

    shapes = [_tag("text", plot.unit, x=_WIDTH / 2, y=bottom + 36, class_="tick")]
    for tick in np.linspace(low, high, 5):
        text = f"{tick:.0%}" if plot.of_rates else f"{tick:g}"
        shapes.append(_tag("line", x1=60, x2=_RIGHT, y1=y(tick), y2=y(tick), class_="grid"))
        shapes.append(_tag("text", text, x=36, y=y(tick) + 4, class_="tick"))
    for place in (2.0**power for power in range(first, last + 1)):
        shapes.append(_tag("text", f"{place:g}", x=x(place), y=bottom + 18, class_="tick"))
    for number, (label, series) in enumerate(plot.series.items()):
        # Each series stands a little aside, or equal places would hide each other's intervals.
        placed = [(x(place) + 5 * (number - 1), each) for place, each in series]
        line = " ".join(f"{at},{y(each.value)}" for at, each in placed)
        marks = [_tag("polyline", points=line), _tag("circle", cx=80 + 130 * number, cy=12, r=4.5)]
        marks.append(_tag("text", label, x=92 + 130 * number, y=16))
        for at, each in placed:
            ends = {"y1": y(each.low), "y2": y(each.high)}
            marks.append(_tag("line", x1=at, x2=at, **ends, class_="interval"))
            marks.append(_tag("circle", cx=at, cy=y(each.value), r=4.5))
        shapes.append(_tag("g", *marks, class_=f"series-{number}"))
    return _figure(shapes, bottom + 44, f"Estimates by {plot.unit}, with their 95% intervals")


def _figure(shapes: Sequence[_Markup], height: int, title: str) -> _Markup:
    svg = _tag("svg", _tag("title", title), *shapes, viewBox=f"0 0 {_WIDTH} {height}", role="img")
    return _tag("div", svg, class_="wide")
