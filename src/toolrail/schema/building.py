"""Builds the pruned graph of shapes for a schema."""

from __future__ import annotations

import heapq
from dataclasses import dataclass, field
from typing import NamedTuple

from toolrail.errors import SchemaError
from toolrail.schema.algebra import SoundAlgebra
from toolrail.schema.ambiguity import too_ambiguous
from toolrail.schema.arrays import unpruned_arrays
from toolrail.schema.build_log import BuildLog
from toolrail.schema.evaluated import rewrite_unevaluated
from toolrail.schema.limits import MAX_COST, MAX_STACKS
from toolrail.schema.lowering import Site
from toolrail.schema.nodes import (
    ANYTHING,
    ARRAY,
    CONTAINERS,
    FALSE,
    NULL,
    NUMBER,
    OBJECT,
    STRING,
    TRUE,
    Node,
    conjuncts,
    meet,
    resolved,
)
from toolrail.schema.notes import Note
from toolrail.schema.numbers import ANY_INTEGER, ANY_NUMBER, number_shapes
from toolrail.schema.objects import closed, closing_clause, unpruned_objects
from toolrail.schema.patterns import Dfa, UnsupportedPattern
from toolrail.schema.plain import plain_shape
from toolrail.schema.pruning import EMPTY, pruned_array, pruned_object
from toolrail.schema.reading import read_schema
from toolrail.schema.shapes import (
    ANY_STRING,
    ANY_VALUE,
    Arrays,
    Numbers,
    Objects,
    Shape,
    Strings,
    automata_of,
)
from toolrail.schema.strings import string_shapes


@dataclass(frozen=True, slots=True)
class Spelling:
    """What a format can write (None: anything), in the root object itself and deeper."""

    top_key: Dfa | None = None
    top_string: Dfa | None = None
    nested_key: Dfa | None = None
    nested_string: Dfa | None = None


class Built(NamedTuple):
    shape: Shape
    notes: tuple[Note, ...]
    weight: int = 0
    """Of its automata, for bounding caches: a pattern of 20 letters can take megabytes."""


def build_shape(
    schema: object,
    *,
    tool: str | None = None,
    relax: bool = False,
    spelling: Spelling | None = None,
) -> Built:
    """The shape of a schema's values, or with `tool`, of that tool's arguments.

    Raises `SchemaError` if the schema is malformed, unsatisfiable or past a limit. It also does for
    a keyword that masks can't enforce, unless `relax`: then that is noted as unenforced.
    """
    if not spelling and (shape := plain_shape(schema, is_tool=tool is not None)):
        return Built(shape, ())
    return build_any_shape(schema, tool=tool, relax=relax, spelling=spelling)


def build_any_shape(
    schema: object, *, tool: str | None, relax: bool = False, spelling: Spelling | None = None
) -> Built:
    log = BuildLog(tool, relax)
    try:
        document = read_schema(schema, log)
        rewrite_unevaluated(document)
        shape = _Builder(log, spelling or _JSON).build(resolved(document.root))
    except RecursionError:
        reason = "combinators or listed values are nested past the limit of the Python stack"
        raise log.error(None, None, reason) from None
    except UnsupportedPattern as fault:
        raise log.error(None, "pattern", str(fault)) from None
    return Built(shape, log.notes, sum(dfa.weight for dfa in automata_of(shape)))


_JSON = Spelling()
_OBJECTS = Node({}, kinds=OBJECT)
_PLAIN_NUMBERS = {ANY_NUMBER: Numbers(), ANY_INTEGER: Numbers(integer=True)}
_ROOT, _TOP, _NESTED = range(3)
_LIKELY_CULPRITS = (
    *("enum", "not", "oneOf", "anyOf", "minimum", "exclusiveMinimum", "multipleOf", "minLength"),
    *("pattern", "minItems", "contains", "minProperties", "required"),
)


@dataclass(eq=False, slots=True)
class _Entry:
    """A shape that may hold containers, whose members are known only once its parts' are."""

    index: int
    node: Node
    level: int
    shape: Shape
    arrays: list[Arrays] = field(default_factory=list)
    objects: list[Objects] = field(default_factory=list)
    users: set[int] = field(default_factory=set)


class _Builder:
    def __init__(self, log: BuildLog, spelling: Spelling) -> None:
        self._log = log
        self._algebra = SoundAlgebra(log)
        self._keys = (spelling.top_key, spelling.nested_key, spelling.nested_key)
        self._strings = (None, spelling.top_string, spelling.nested_string)
        self._top = _TOP if spelling.top_string != spelling.nested_string else _NESTED
        self._shapes: dict[tuple[Node, int], Shape] = {}
        self._entries: dict[Shape, _Entry] = {}
        self._order: list[_Entry] = []
        if spelling.nested_key is None and spelling.nested_string is None:
            self._shapes[ANYTHING, _NESTED] = ANY_VALUE

    def build(self, root: Node) -> Shape:
        if self._log.tool is not None and root.kinds != OBJECT:
            if any(
                part.kinds and not part.kinds & OBJECT for part in conjuncts(root, disputed=True)
            ):
                raise self._log.error(None, "type", "a tool's parameters must be an object")
            root = meet(root, _OBJECTS)
        shape = self._shape(root, _ROOT)
        for entry in self._order:  # It grows meanwhile, so no depth of nesting recurses.
            self._lower(entry)
        self._settle()
        if shape.cost == EMPTY:
            raise self._log.dangling or self._unsatisfiable(shape)
        self._review()
        return shape

    def _shape(self, node: Node, level: int) -> Shape:
        if (
            node.kinds == STRING
            and not node.keywords
            and node.plain
            and self._strings[level] is None
        ):
            return ANY_STRING
        shape = self._shapes.get((node, level))
        if shape is None:
            self._log.spend(4)
            shape = self._shapes[node, level] = self._scalars(node, level)
            if node.kinds & CONTAINERS:
                self._entries[shape] = _Entry(len(self._order), node, level, shape)
                self._order.append(self._entries[shape])
        return shape

    def _scalars(self, node: Node, level: int) -> Shape:
        alternatives, log = self._algebra.alternatives, self._log
        shape, costs = Shape(), [EMPTY]
        if node.kinds & (NULL | TRUE | FALSE):
            flags = [bool(alternatives(node, kind)) for kind in (NULL, TRUE, FALSE)]
            shape.null, shape.true, shape.false = flags
            costs += [cost for cost, flag in zip((4, 4, 5), flags, strict=True) if flag]
        numbers: list[Numbers] = []
        for rule in alternatives(node, NUMBER):
            plain = _PLAIN_NUMBERS.get(rule)
            numbers += [plain] if plain else number_shapes(rule, node.place, log)
        strings: list[Strings] = []
        for rule in alternatives(node, STRING):
            strings += string_shapes(rule, self._strings[level], node.place, log)
        shape.numbers, shape.strings = tuple(numbers), tuple(strings)
        shape.cost = min(costs + [each.cost for each in numbers] + [each.cost for each in strings])
        return shape

    def _lower(self, entry: _Entry) -> None:
        node, level = entry.node, self._top if entry.level == _ROOT else _NESTED

        def shape_of(part: Node) -> Shape:
            shape = self._shape(part, level)
            if shape in self._entries:
                self._entries[shape].users.add(entry.index)
            return shape

        site = Site(self._algebra, self._log, node.place, self._keys[entry.level], shape_of)
        for rule in self._algebra.alternatives(node, ARRAY):
            entry.arrays += unpruned_arrays(rule, site)
        rules = self._algebra.alternatives(node, OBJECT)
        closing = None
        if rules and self._log.tool is not None:
            closing = closing_clause(node, is_root=entry.level == _ROOT)
        for rule in rules:
            entry.objects += unpruned_objects(closed(rule, *closing) if closing else rule, site)

    def _settle(self) -> None:
        """Lower every cost from `EMPTY` to its least, last found first: once each, in a tree."""
        queue = [-index for index in reversed(range(len(self._order)))]
        queued = set(range(len(self._order)))
        while queue:
            entry = self._order[-heapq.heappop(queue)]
            queued.remove(entry.index)
            shape = entry.shape
            shape.arrays = tuple(filter(None, map(pruned_array, entry.arrays)))
            shape.objects = tuple(filter(None, map(pruned_object, entry.objects)))
            costs = [each.cost for each in shape.arrays] + [each.cost for each in shape.objects]
            self._log.spend(1 + sum(1 + len(each.properties) // 16 for each in entry.objects))
            if costs and min(costs) < shape.cost:
                shape.cost = min(costs)
                for user in entry.users - queued:
                    heapq.heappush(queue, -user)
                queued |= entry.users

    def _review(self) -> None:
        """Refuse what is too long ever to write, and note what a user would want to know."""
        ambiguous = False
        for (node, _), shape in reversed(self._shapes.items()):  # Innermost first.
            if shape.cost == EMPTY:
                if node.plain and node.keywords:
                    how = "no value satisfies this subschema, so it is never written"
                    self._log.interpreted(node.place, _culprit(node) or "type", how)
                continue
            containers: tuple[Arrays | Objects, ...] = (*shape.arrays, *shape.objects)
            if any(each.cost > MAX_COST for each in containers):
                reason = f"its shortest value passes the limit of {MAX_COST:,} bytes"
                raise self._log.error(node.place, _culprit(node), reason)
            ambiguous |= (
                max(map(len, (shape.arrays, shape.objects, shape.numbers, shape.strings))) > 1
            )
            ambiguous |= any(each.counted for each in shape.arrays)
        if ambiguous and (widest := too_ambiguous(list(reversed(self._shapes.values())))):
            node = self._node_of(widest)
            how = f"of the branches that match a text so far, only {MAX_STACKS:,} are followed"
            self._log.narrowed(node.place, "oneOf" if "oneOf" in node.keywords else "anyOf", how)

    def _node_of(self, shape: Shape) -> Node:
        return next(node for (node, _), each in self._shapes.items() if each is shape)

    def _unsatisfiable(self, shape: Shape) -> SchemaError:
        """Blame the innermost value that is required and impossible."""
        seen = set()
        while shape in self._entries and shape not in seen:
            seen.add(shape)
            entry = self._entries[shape]
            parts = [o.properties[key] for o in entry.objects for key in sorted(o.required)]
            parts += [a.rest for a in entry.arrays if a.min_items > len(a.prefix)]
            shape = next((part for part in parts if part and part.cost == EMPTY), shape)
        node = self._node_of(shape)
        for note in self._log.notes:
            if note.kind == "narrowed":
                reason = f"no value is left that masks can enforce (at #{note.pointer}: {note.how})"
                return self._log.error(node.place, _culprit(node), reason)
        return self._log.error(node.place, _culprit(node), "no value satisfies this schema")


def _culprit(node: Node) -> str | None:
    """The keyword most likely to be what leaves a node without values."""
    present = {keyword for part in conjuncts(node, disputed=True) for keyword in part.keywords}
    return next((keyword for keyword in _LIKELY_CULPRITS if keyword in present), None)
