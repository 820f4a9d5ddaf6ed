"""The tool and field names that a model makes up, and the real names that it seems to mean."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from toolrail.evals.judging import offered_schemas
from toolrail.evals.replies import Call
from toolrail.evals.verify.verdicts import Verdict
from toolrail.files import Json

LEAST_LIKENESS = 0.6
MAX_DEPTH = 16


class _Invention(NamedTuple):
    kind: str
    place: str
    """For a field: its tool, and the path to its object."""
    name: str


_Sighting = tuple[_Invention, str | None]
"""With the real name that it stands in for, if any is near."""


def list_inventions(verdicts: Iterable[Verdict]) -> list[Json]:
    """The most frequent first. A model that keeps writing a name will do better with that name."""
    meant: defaultdict[_Invention, Counter[str | None]] = defaultdict(Counter)
    for verdict in verdicts:
        for call in () if verdict.cut else verdict.reply.calls:
            for invention, real in _sightings(call, offered_schemas(verdict.request)):
                meant[invention][real] += 1
    listed = []
    for invention, reals in sorted(meant.items(), key=lambda pair: (-pair[1].total(), pair[0])):
        real = next((name for name, _ in reals.most_common() if name), None)
        rename = {"from": real, "to": invention.name} if real else None
        listed.append({**invention._asdict(), "count": reals.total(), "rename": rename})
    return listed


def _sightings(call: Call, schemas: dict[str, Any]) -> Iterator[_Sighting]:
    arguments = call.parsed() or {}
    if call.name in schemas:
        yield from _fields(arguments, [schemas[call.name]], schemas[call.name], [call.name])
    elif call.name:
        fitting = [
            name
            for name, schema in schemas.items()
            if arguments and arguments.keys() <= _properties(_branches([schema], schema)).keys()
        ]
        yield _Invention("tool", "", call.name), _nearest(call.name, schemas) or _only(fitting)


def _fields(value: Any, schemas: list[Any], root: Any, path: list[str]) -> Iterator[_Sighting]:
    branches = _branches(schemas, root) if len(path) < MAX_DEPTH else []
    if isinstance(value, list) and branches:
        inner = [*path[:-1], f"{path[-1]}[]"]
        for item in value:
            yield from _fields(item, [each.get("items") for each in branches], root, inner)
    if not isinstance(value, dict) or not (declared := _properties(branches)):
        return
    is_open = any(b.get("additionalProperties") or b.get("patternProperties") for b in branches)
    absent = [name for name in declared if name not in value]
    required = [name for name in absent if any(name in _listed(b, "required") for b in branches)]
    for name, item in value.items():
        if name in declared:
            yield from _fields(item, declared[name], root, [*path, name])
        elif not is_open:
            alone = len(value.keys() - declared.keys()) == 1
            real = _nearest(name, absent) or (_only(required) if alone else None)
            yield _Invention("field", ".".join(path), name), real


def _branches(schemas: list[Any], root: Any) -> list[Json]:
    """The schemas, and all that they refer to or combine."""
    found: dict[int, Json] = {}
    waiting = list(schemas)
    while waiting:
        if isinstance(schema := waiting.pop(), dict) and id(schema) not in found:
            found[id(schema)] = schema
            waiting += [_resolve(schema.get("$ref"), root), schema.get("then"), schema.get("else")]
            for keyword in ("allOf", "anyOf", "oneOf"):
                waiting += _listed(schema, keyword)
    return list(found.values())


def _resolve(reference: Any, root: Any) -> Any:
    if not isinstance(reference, str) or reference.split("/")[0] != "#":
        return None
    for step in reference.split("/")[1:]:
        root = root.get(step) if isinstance(root, dict) else None
    return root


def _listed(schema: Json, keyword: str) -> list[Any]:
    return found if isinstance(found := schema.get(keyword), list) else []


def _properties(branches: list[Json]) -> dict[str, list[Any]]:
    declared: dict[str, list[Any]] = {}
    for branch in branches:
        if isinstance(properties := branch.get("properties"), dict):
            for name, schema in properties.items():
                declared.setdefault(name, []).append(schema)
    return declared


def _nearest(name: str, candidates: Collection[str]) -> str | None:
    likeness, best = max(((_likeness(name, each), each) for each in candidates), default=(0, None))
    return best if likeness >= LEAST_LIKENESS else None


def _likeness(first: str, second: str) -> float:
    """Of the spelling, or of the words in any order and case, whichever is greater."""
    left, right = _words(first), _words(second)
    shared = 2 * len(left & right) / max(len(left) + len(right), 1)
    return max(shared, SequenceMatcher(None, first.lower()[:100], second.lower()[:100]).ratio())


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _only(names: list[str]) -> str | None:
    return names[0] if len(names) == 1 else None
