"""From any deterministic automaton to the one canonical table of its language."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from toolrail.pacing import pace
from toolrail.schema.patterns.charsets import Alphabet, bits
from toolrail.schema.patterns.limits import check_table

Edges = dict[int, int]
"""What leaves one state: for each target, the bit set of the classes that lead there."""


class Tables(NamedTuple):
    starts: tuple[int, ...]
    classes: tuple[int, ...]
    table: tuple[tuple[int, ...], ...]
    accepting: tuple[bool, ...]


def minimize(alphabet: Alphabet, edges: Sequence[Edges], accepting: Sequence[bool]) -> Tables:
    """Equal languages give equal tables, whatever alphabet and states they came with."""
    sources: list[list[tuple[int, int]]] = [[] for _ in edges]
    for state, leaving in enumerate(edges):
        pace()
        for target, classes in leaving.items():
            sources[target].append((state, classes))
    live = _live_states(sources, accepting)
    if 0 not in live:
        return Tables((0,), (0,), (), ())
    block_of = _equivalent_states(live, sources, accepting)

    # Number the blocks breadth first, taking edges in the order of their first code point.
    order, number, merged = [0], {block_of[0]: 0}, []
    for state in order:
        pace()
        row: Edges = {}
        for target, classes in sorted(edges[state].items(), key=lambda edge: edge[1] & -edge[1]):
            if target in live:
                renamed = number.setdefault(block_of[target], len(order))
                if renamed == len(order):
                    order.append(target)
                row[renamed] = row.get(renamed, 0) | classes
        merged.append(row)
    return _tabulate(alphabet, merged, tuple(accepting[state] for state in order))


def _live_states(sources: list[list[tuple[int, int]]], accepting: Sequence[bool]) -> set[int]:
    pending = [state for state, accepts in enumerate(accepting) if accepts]
    live = set(pending)
    for state in pending:
        for source, _ in sources[state]:
            if source not in live:
                live.add(source)
                pending.append(source)
    return live


def _equivalent_states(
    live: set[int], sources: list[list[tuple[int, int]]], accepting: Sequence[bool]
) -> list[int]:
    """Hopcroft's refinement, splitting on all classes at once. Gives each live state's block."""
    block_of = [int(accepts) for accepts in accepting]
    blocks = [{state for state in live if block_of[state] == block} for block in (0, 1)]
    pending = {0, 1}
    while pending:
        pace()
        entering: dict[int, int] = defaultdict(int)
        for state in blocks[pending.pop()]:
            for source, classes in sources[state]:
                entering[source] |= classes
        groups: dict[tuple[int, int], set[int]] = defaultdict(set)
        for source, classes in entering.items():
            groups[block_of[source], classes].add(source)
        for (block, _), group in groups.items():
            rest = blocks[block]
            if len(group) == len(rest):
                continue
            rest -= group
            for state in group:
                block_of[state] = len(blocks)
            # One half is enough to split by, and the smaller keeps long chains near linear.
            pending.add(len(blocks) if block in pending or len(group) <= len(rest) else block)
            blocks.append(group)
    return block_of


def _tabulate(alphabet: Alphabet, edges: list[Edges], accepting: tuple[bool, ...]) -> Tables:
    """Merge the classes that no state tells apart, and write the rows out."""
    check_table(len(edges), max(alphabet.classes) + 1)
    labels = {classes for row in edges for classes in row.values()}
    labels_with: dict[int, list[int]] = defaultdict(list)
    for index, label in enumerate(labels):
        for class_ in bits(label):
            labels_with[class_].append(index)
    number: dict[tuple[int, ...], int] = {}
    renamed = {
        class_: number.setdefault(tuple(labels_with[class_]), len(number))
        for class_ in dict.fromkeys(alphabet.classes)
    }

    starts: list[int] = []
    classes: list[int] = []
    for start, class_ in zip(alphabet.starts, alphabet.classes, strict=True):
        if not classes or classes[-1] != renamed[class_]:
            starts.append(start)
            classes.append(renamed[class_])
    columns = {label: {renamed[class_] for class_ in bits(label)} for label in labels}
    table = []
    for row in edges:
        pace()
        cells = [-1] * len(number)
        for target, label in row.items():
            for column in columns[label]:
                cells[column] = target
        table.append(tuple(cells))
    return Tables(tuple(starts), tuple(classes), tuple(table), accepting)
