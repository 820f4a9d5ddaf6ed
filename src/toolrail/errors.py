"""The errors that callers are expected to catch."""


class SchemaError(ValueError):
    """A schema, pattern or tool is malformed, unsatisfiable, unenforceable or past a limit."""

    def __init__(
        self, reason: str, *, tool: str | None = None, pointer: str = "", keyword: str | None = None
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.tool = tool
        self.pointer = pointer
        self.keyword = keyword

    def __str__(self) -> str:
        place = []
        if self.tool is not None:
            place.append(f"tool {self.tool!r}")
        if self.keyword is not None:
            place.append(f"keyword {self.keyword!r}")
        if self.pointer or self.keyword is not None:
            place.append(f"at #{self.pointer}")
        return f"{', '.join(place)}: {self.reason}" if place else self.reason


class BudgetError(ValueError):
    """The token budget is too small for any valid output."""


class RunError(Exception):
    """An evaluation or tuning run can't start or can't go on. The message names the cause."""


class FileError(RunError, ValueError):
    """A user's file can't be read. The message names the cause."""
