"""The Responses API's tools and `tool_choice`, read into neutral ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field

from toolrail.apis.functions import Declaration, function_tool
from toolrail.apis.habits import flat_tool
from toolrail.apis.offer import built_in_note, is_direct
from toolrail.apis.parts import Typed, bad_field
from toolrail.apis.wire import Json, Wire, read
from toolrail.chat.conversation import AnyTool, CustomTool, Grammar
from toolrail.chat.history import paragraphs
from toolrail.chat.request import Deferral, ToolChoice, unused_search_name
from toolrail.schema import Tool
from toolrail.schema.notes import Note

SEARCH = "tool_search"
BUILT_IN = (
    "web_search",
    "file_search",
    "code_interpreter",
    "image_generation",
    "computer",
    "mcp",
    "local_shell",
    "shell",
    "apply_patch",
    "programmatic_tool_calling",
)
"""The starts of the types, which come in dated and preview versions."""


class Named(Declaration):
    name: str = Field(min_length=1)
    description: str | None = None
    defer_loading: bool | None = None
    allowed_callers: list[str] | None = None


class Function(Named):
    parameters: Any = None
    annotations: Json | None = None
    strict: bool | None = None


class GrammarFormat(Wire):
    type: Literal["grammar"]
    syntax: Literal["lark", "regex"]
    definition: str


class Custom(Named):
    format: Json | None = None


class Namespace(Named):
    tools: list[Typed]


class Search(Wire):
    execution: Literal["server", "client"] = "server"
    description: str | None = None
    parameters: Json | None = None


class Chosen(Wire):
    type: Literal["function", "custom", "tool_search"]
    name: str | None = None
    namespace: str | None = None


class AllowedTools(Wire):
    mode: Literal["auto", "required"]
    tools: list[Typed]


@dataclass(frozen=True, slots=True)
class Address:
    """How the client knows a tool. The model knows it by one flat name."""

    name: str
    namespace: str | None = None
    is_search: bool = False

    @property
    def flat(self) -> str:
        return f"{self.namespace.rstrip('_')}__{self.name}" if self.namespace else self.name


class Catalog:
    """Reads every list of tools in one request, and remembers each tool's address."""

    def __init__(self) -> None:
        self.addresses: dict[str, Address] = {}
        self.notes: list[Note] = []
        self.for_programs: dict[str, AnyTool] = {}
        self.deferral: Deferral | None = None
        self.deferred: dict[str, AnyTool] = {}
        """Those that the server searches."""
        self._declared: dict[str, AnyTool | None] = {}  # None is a tool only for programs.
        self._search_is_hosted = False

    def at_start(self, entries: Sequence[Typed], at: str) -> list[AnyTool]:
        """Unless the server searches, a deferred tool waits for the client to load it."""
        found = list(self._read(entries, at))
        self._declared = dict.fromkeys(self.for_programs) | {tool.name: tool for tool, _ in found}
        if self._search_is_hosted:
            self.deferred = {tool.name: tool for tool, deferred in found if deferred}
            name = unused_search_name(self.addresses)
            self.deferral = Deferral(frozenset(self.deferred), name, is_reported=True)
        return [tool for tool, deferred in found if self.deferral or not deferred]

    def loaded(self, entries: Sequence[Typed], at: str) -> list[AnyTool]:
        return [tool for tool, _ in self._read(entries, at)]

    def as_declared(self, found: Sequence[AnyTool]) -> list[AnyTool]:
        """The server's old search holds copies, which the request's own tools overrule."""
        return list(filter(None, (self._declared.get(tool.name, tool) for tool in found)))

    def _read(
        self, entries: Sequence[Typed], at: str, namespace: str | None = None
    ) -> Iterator[tuple[AnyTool, bool]]:
        for i, entry in enumerate(entries):
            place = f"{at}.{i}"
            if entry.type == "function":
                function = entry.read_as(Function, place)
                name = self._register(Address(function.name, namespace), place)
                tool = function_tool(
                    name,
                    function.description,
                    function.parameters,
                    function.strict,
                    place,
                    function.annotations,
                )
                yield from self._if_direct(tool, function)
            elif entry.type == "custom":
                custom = entry.read_as(Custom, place)
                name = self._register(Address(custom.name, namespace), place)
                yield from self._if_direct(_custom(custom, name, place), custom)
            elif entry.type == "namespace" and namespace is None:
                yield from self._namespace(entry.read_as(Namespace, place), place)
            elif entry.type == SEARCH:
                yield from self._search(entry.read_as(Search, place), place)
            elif entry.type.startswith(BUILT_IN):
                self.notes.append(built_in_note(entry.type))
            else:
                problem = f"A tool of type {entry.type!r} is not supported here."
                raise bad_field(f"{place}.type", problem)

    def _if_direct(
        self, tool: AnyTool, entry: Named, deferred: bool = False
    ) -> list[tuple[AnyTool, bool]]:
        if is_direct(entry.allowed_callers):
            return [(tool, deferred or bool(entry.defer_loading))]
        self.for_programs[tool.name] = tool
        return []

    def _namespace(self, namespace: Namespace, at: str) -> Iterator[tuple[AnyTool, bool]]:
        # Its description can be pages long, so only its first tool carries it.
        about = namespace.description and f"About {namespace.name}: {namespace.description}"
        for tool, deferred in self._read(namespace.tools, f"{at}.tools", namespace.name):
            described = replace(tool, description=paragraphs(tool.description, about) or None)
            yield from self._if_direct(described, namespace, deferred)
            about = None

    def _search(self, search: Search, at: str) -> Iterator[tuple[AnyTool, bool]]:
        if search.execution == "server":
            self._search_is_hosted = True
        else:
            name = self._register(Address(SEARCH, is_search=True), at)
            yield Tool(name, search.description, search.parameters or {"type": "object"}), False

    def _register(self, address: Address, at: str) -> str:
        if self.addresses.setdefault(address.flat, address) != address:
            raise bad_field(at, f"The model would see two different tools as {address.flat!r}.")
        return address.flat


def _custom(custom: Custom, name: str, at: str) -> CustomTool:
    if custom.format is None or custom.format.get("type") == "text":
        return CustomTool(name, custom.description)
    grammar = read(GrammarFormat, custom.format, f"{at}.format")
    return CustomTool(name, custom.description, Grammar(grammar.syntax, grammar.definition))


def definitions_of(names: Sequence[str], entries: Sequence[Json]) -> list[Json]:
    """The request's own definitions of these tools, in this order, each within its namespace."""
    known: dict[str, Json] = {}
    for entry in map(flat_tool, entries):
        if entry["type"] == "namespace":
            for inner in (each for each in entry["tools"] if "name" in each):
                known[Address(inner["name"], entry["name"]).flat] = {**entry, "tools": [inner]}
        elif entry["type"] in ("function", "custom"):
            known[entry["name"]] = entry
    return [known[name] for name in names if name in known]


def read_choice(choice: Literal["auto", "none", "required"] | Json | None) -> ToolChoice:
    if not isinstance(choice, dict):
        return ToolChoice(choice or "auto")
    if choice.get("type") != "allowed_tools":
        chosen = read(Typed, choice, "tool_choice")
        return ToolChoice("required", (_chosen_name(chosen, "tool_choice"),))
    allowed = read(AllowedTools, choice, "tool_choice")
    names = [
        _chosen_name(tool, f"tool_choice.tools.{i}")
        for i, tool in enumerate(allowed.tools)
        if not tool.type.startswith(BUILT_IN)
    ]
    return ToolChoice(allowed.mode, tuple(names))


def _chosen_name(entry: Typed, at: str) -> str:
    chosen = entry.read_as(Chosen, at)
    if chosen.type == SEARCH:
        return SEARCH
    if chosen.name is None:
        raise bad_field(f"{at}.name")
    return Address(chosen.name, chosen.namespace).flat
