"""Reads the keywords of one subschema into its node, each in its 2020-12 form."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Protocol

from toolrail.schema import values
from toolrail.schema.build_log import BuildLog
from toolrail.schema.nodes import ALL_KINDS, NUMBER, OBJECT, STRING, Node, Place, kind_of
from toolrail.schema.patterns import (
    PatternError,
    UnsupportedPattern,
    format_language,
)
from toolrail.schema.patterns.parser import parse
from toolrail.schema.references import Scope


class Subschemas(Protocol):
    """What reading one subschema needs from the document around it."""

    log: BuildLog
    dialect: int | None

    def subschema(self, place: Place, scope: Scope) -> Node: ...
    def referent(self, keyword: str, ref: str, place: Place, scope: Scope) -> Node: ...


class NodeReader:
    """Each method named in `READERS` takes the value of `self.keyword`."""

    __slots__ = ("document", "keyword", "node", "place", "schema", "scope")

    def __init__(
        self,
        document: Subschemas,
        node: Node,
        place: Place,
        schema: Mapping[str, Any],
        scope: Scope,
    ) -> None:
        self.document = document
        self.node = node
        self.place = place
        self.schema = schema
        self.scope = scope
        self.keyword = ""

    def read(self) -> None:
        try:
            for keyword, value in self.schema.items():
                self.keyword = keyword
                reader = READERS.get(keyword)
                if reader is None:
                    if keyword not in COMMON_ANNOTATIONS:
                        self._unknown(value)
                elif value is None and self.keyword != "const":
                    self.remark("null is read as if the keyword were absent")
                elif (result := reader(self, value)) is not None:
                    self.node.keywords[self.keyword] = result
        except values.Malformed as fault:
            raise self.document.log.error(self.place, self.keyword, str(fault)) from None

    def remark(self, how: str) -> None:
        self.document.log.interpreted(self.place, self.keyword, how)

    def _unknown(self, value: object) -> None:
        if (meant := keyword_meant(self.keyword)) is not None:
            self.remark(f"is no keyword, and has no effect; {meant!r} is one")
        elif isinstance(value, dict) and "type" in value and READERS.keys().isdisjoint(self.schema):
            self.remark("is no keyword, and has no effect; a property belongs under 'properties'")

    def _add(self, keywords: dict[str, Any], kinds: int = ALL_KINDS) -> None:
        self.node.all_of += (Node(keywords, self.place, kinds),)

    def child(self, value: object, *steps: str | int) -> Node:
        return self.document.subschema(self.place.child(value, self.keyword, *steps), self.scope)

    def children(self, value: object) -> list[Node]:
        if isinstance(value, Mapping):
            self.remark("a single schema is read as a list of one")
            return [self.child(value)]
        if not isinstance(value, list | tuple):
            raise values.expected("a list of schemas", value)
        return [self.child(item, index) for index, item in enumerate(value)]

    def branches(self, value: object) -> list[Node] | None:
        if not (nodes := self.children(value)):
            raise values.expected("at least one schema", value)
        return nodes

    def all_of(self, value: object) -> None:
        single = self.keyword == "extends" and isinstance(value, Mapping)
        self.node.all_of += (self.child(value),) if single else tuple(self.children(value))

    def reference(self, value: object) -> None:
        ref = values.read_text(value, self.remark)
        self.node.all_of += (self.document.referent(self.keyword, ref, self.place, self.scope),)

    def condition(self, value: object) -> Node | None:
        return self.child(value) if self.schema.get("if") is not None else None

    def type(self, value: object) -> None:
        if value == "string":  # By far the commonest.
            self.node.kinds &= STRING
            return
        kinds, integer = values.read_types(value, self.remark)
        self.node.kinds &= kinds
        if integer:
            self.node.keywords["integer"] = True

    def disallow(self, value: object) -> None:
        kinds, integer = values.read_types(value, self.remark)
        self._add({"not": Node({"integer": True} if integer else {}, self.place, kinds)})

    def enum(self, value: object) -> None:
        listed = values.read_listed([value] if self.keyword == "const" else value, self.remark)
        kinds = sum(set(map(kind_of, listed)))
        if "enum" in self.node.keywords:
            self._add({"enum": listed}, kinds)
        else:
            self.node.keywords["enum"] = listed
            self.node.kinds &= kinds

    def exclusive(self, value: object) -> object:
        is_low = self.keyword == "exclusiveMinimum"
        bound = "minimum" if is_low else "maximum"
        if isinstance(value, bool):
            if self.document.dialect not in (3, 4):
                self.remark(f"a boolean is read as in draft 4: whether {bound} is exclusive")
            if not value or (value := self.schema.get(bound)) is None:
                return None
        return (values.read_low if is_low else values.read_high)(value, self.remark)

    def divisible_by(self, value: object) -> None:
        self._add({"multipleOf": values.read_step(value, self.remark)})

    def pattern(self, value: object) -> str:
        pattern = values.read_text(value, self.remark)
        self.document.log.check_time()
        _check_syntax(pattern)
        return pattern

    def format(self, value: object) -> str | None:
        if isinstance(value, str) and format_language(value) is not None:
            return value
        known_on_numbers = self.node.kinds == NUMBER
        what = "a format of numbers" if known_on_numbers else "not a standard format"
        self.remark(f"{value!r:.80} is {what}, and has no effect")
        return None

    def items(self, value: object) -> Node | None:
        if not isinstance(value, list | tuple):
            return self.child(value)
        if self.document.dialect in (None, 2020):
            self.remark("a list is read as in draft 7: one schema for each position")
        tuple_form: dict[str, Any] = {"prefixItems": self.children(value)}
        if self.schema.get("additionalItems") is not None:
            self.keyword = "additionalItems"
            tuple_form["items"] = self.child(self.schema["additionalItems"])
        self._add(tuple_form)
        return None

    def additional_items(self, value: object) -> None:
        """Read together with a list of `items`, and without effect otherwise."""

    def properties(self, value: object) -> dict[str, Node]:
        nodes = {}
        for key, schema in values.read_map(value, self.remark).items():
            nodes[key] = self.child(schema, key)
            if isinstance(schema, dict) and schema.get("required") is True:
                self._require([key])
        return nodes

    def pattern_properties(self, value: object) -> dict[str, Node]:
        schemas = values.read_map(value, self.remark)
        return {self.pattern(key): self.child(schema, key) for key, schema in schemas.items()}

    def required(self, value: object) -> None:
        if not isinstance(value, bool):
            self._require(values.read_names(value, self.remark))
        elif self.document.dialect != 3:
            self.remark("a boolean is read as in draft 3: whether this property is required")

    def _require(self, names: list[str]) -> None:
        self.node.keywords.setdefault("required", []).extend(names)

    def dependencies(self, value: object) -> None:
        conditions = []
        for key, needs in values.read_map(value, self.remark).items():
            if isinstance(needs, Mapping) and needs.keys() == {"required"}:
                needs = needs["required"] if isinstance(needs["required"], list) else needs
            if isinstance(needs, list | tuple | str) or self.keyword == "dependentRequired":
                implied = self.node.keywords.setdefault("dependentRequired", {})
                implied.setdefault(key, []).extend(values.read_names(needs, self.remark))
            else:
                present = Node({"required": [key]}, self.place, OBJECT)
                conditions.append(Node({"if": present, "then": self.child(needs, key)}, self.place))
        self.node.all_of += tuple(conditions)


def keyword_meant(written: object) -> str | None:
    """The keyword with the same letters, as `maxLength` has those of `max_length`."""
    return _BY_LETTERS.get(str(written).replace("_", "").replace("-", "").lower())


@lru_cache(maxsize=256)
def _check_syntax(pattern: str) -> None:
    """Its automaton is built later, if it needs one at all."""
    try:
        parse(pattern)
    except UnsupportedPattern:
        pass
    except PatternError as fault:
        raise values.Malformed(str(fault)) from None


Reader = Callable[[NodeReader, Any], object]


def _simple(read: Callable[[object, values.Remark], object]) -> Reader:
    return lambda reader, value: read(value, reader.remark)


_READERS: dict[str, Reader] = {
    "type": NodeReader.type,
    "disallow": NodeReader.disallow,
    "enum const": NodeReader.enum,
    "$ref $dynamicRef $recursiveRef": NodeReader.reference,
    "allOf extends": NodeReader.all_of,
    "anyOf oneOf": NodeReader.branches,
    "not contains propertyNames additionalProperties": NodeReader.child,
    "unevaluatedProperties unevaluatedItems": NodeReader.child,
    "if then else": NodeReader.condition,
    "minimum": _simple(values.read_low),
    "maximum": _simple(values.read_high),
    "exclusiveMinimum exclusiveMaximum": NodeReader.exclusive,
    "multipleOf": _simple(values.read_step),
    "divisibleBy": NodeReader.divisible_by,
    "minLength minItems minProperties minContains": _simple(values.read_count),
    "maxLength maxItems maxProperties maxContains": _simple(values.read_most),
    "pattern": NodeReader.pattern,
    "format": NodeReader.format,
    "items": NodeReader.items,
    "additionalItems": NodeReader.additional_items,
    "prefixItems": NodeReader.children,
    "uniqueItems": _simple(values.read_flag),
    "properties": NodeReader.properties,
    "patternProperties": NodeReader.pattern_properties,
    "required": NodeReader.required,
    "dependencies dependentRequired dependentSchemas": NodeReader.dependencies,
}
READERS = {keyword: reader for names, reader in _READERS.items() for keyword in names.split()}
_BY_LETTERS = {keyword.lower(): keyword for keyword in READERS}
COMMON_ANNOTATIONS = frozenset({"description", "title", "default"})
