"""Rules: what a call must satisfy besides its schema. `docs/rules.md` explains each key."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from toolrail.chat.counts import Count
from toolrail.errors import FileError
from toolrail.files import describe, read_text

MAX_RULES = 1024

Source = Literal["user", "system", "results"]
Language = Literal["python", "javascript"]
RuleSource = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else list(value) if type(value) is tuple else value


Name = Annotated[str, Field(min_length=1, max_length=256)]
Names = Annotated[list[Name], BeforeValidator(_listed), Field(min_length=1, max_length=64)]
Sources = Annotated[list[Source], BeforeValidator(_listed), Field(min_length=1, max_length=64)]


class Rule(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, serialize_by_alias=True)

    tool: Name
    argument: Name | None = None
    sources: Sources | None = Field(default=None, alias="from")
    after: Name | None = None
    same: Names | None = None
    limit: Count | None = Field(default=None, ge=0)
    repeats: Count | None = Field(default=None, ge=1)
    differ: Names | None = None
    program: Language | None = None

    def covers(self, tool: str) -> bool:
        return matches(tool, self.tool)

    def __str__(self) -> str:
        written = self.model_dump(exclude_none=True)
        return ", ".join(f"{key} = {value!r}" for key, value in written.items())

    @model_validator(mode="after")
    def _refuse_idle_keys(self) -> Rule:
        if self.same and not self.after:
            raise ValueError("same needs after")
        if self.differ and len(set(self.differ)) < max(len(self.differ), 2):
            raise ValueError("differ needs two or more different arguments")
        if (self.sources or self.program) and not self.argument:
            raise ValueError(f"{'from' if self.sources else 'program'} needs argument")
        if self.argument and not (self.sources or self.program):
            raise ValueError("argument needs from or program")
        if self.after == self.tool:
            raise ValueError("after must name another tool")
        if not (self.argument or self.after or self.repeats or self.differ) and self.limit is None:
            raise ValueError("a rule needs from, after, limit, repeats, differ or program")
        return self


def matches(tool: str, glob: str) -> bool:
    """A namespace, as in `shop__refund`, doesn't hide a tool from its rules."""
    is_in_namespace = "__" in tool and fnmatchcase(tool, f"*__{glob}")
    return tool == glob or is_in_namespace or fnmatchcase(tool, glob)


def read_rules(source: RuleSource) -> tuple[Rule, ...]:
    """From a TOML file of `[[rule]]` tables, or from the same tables as dicts."""
    if not isinstance(source, str | os.PathLike):
        return _rules([source] if isinstance(source, Mapping) else source)
    text = read_text(path := Path(source).expanduser())
    try:
        tables = tomllib.loads(text)
        if tables.keys() != {"rule"} or not isinstance(tables["rule"], list):
            raise ValueError("it must hold [[rule]] tables, and nothing else")
        return _rules(tables["rule"])
    except tomllib.TOMLDecodeError as fault:
        raise FileError(f"{path} is not valid TOML: {fault}") from None
    except ValueError as fault:
        raise FileError(f"{path}: {fault}") from None


def _rules(tables: Iterable[object]) -> tuple[Rule, ...]:
    rules = []
    for number, table in enumerate(tables, 1):
        try:
            rules.append(Rule.model_validate(table))
        except ValueError as fault:
            raise ValueError(f"rule {number}: {describe(fault)}") from None
    return tuple(rules)
