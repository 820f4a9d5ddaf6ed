"""Sorting out the tools that can't be called, so that they don't fail calls to the others."""

from __future__ import annotations

import time
from collections.abc import Callable

from toolrail.chat.conversation import AnyTool, as_function
from toolrail.chat.errors import RequestError
from toolrail.chat.request import TurnRequest
from toolrail.errors import SchemaError
from toolrail.pacing import pace
from toolrail.schema.notes import Note

MAX_COMPILE_SECONDS = 30
"""Of processor time, for all the tools of a request. What was compiled stays cached."""
MAX_SCHEMA_DEPTH = 400
"""In levels of JSON. Rendering a prompt recurses through them."""


def admit_tools(
    request: TurnRequest, admit: Callable[[AnyTool], None]
) -> tuple[list[AnyTool], list[Note]]:
    """The callable tools that `admit` takes, and a note on each that it raises for."""
    how = "only programs may call it"
    notes = [Note(t.name, "", "allowed_callers", how, "uncallable") for t in request.program_tools]
    admitted, faults = [], []
    deadline = time.thread_time() + MAX_COMPILE_SECONDS
    for tool in request.callable_tools():
        pace()
        if time.thread_time() > deadline:
            message = f"The tools take over {MAX_COMPILE_SECONDS} s to compile, by {tool.name!r}."
            raise RequestError(message, param="tools", code="invalid_schema")
        try:
            if is_too_deep(tool):
                raise SchemaError(f"its schema nests over {MAX_SCHEMA_DEPTH} deep", tool=tool.name)
            admit(tool)
        except (SchemaError, RequestError) as fault:
            if as_function(tool).strict:
                raise
            faults.append(fault)
            notes.append(_note(tool.name, fault))
        else:
            admitted.append(tool)
    if request.tool_choice.mode == "required" and not admitted:
        raise faults[0]
    return admitted, notes


def is_too_deep(tool: AnyTool) -> bool:
    return nests_over(as_function(tool).parameters, MAX_SCHEMA_DEPTH)


def nests_over(root: object, depth: int) -> bool:
    level = [root]
    for _ in range(depth):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return False
        level = [item for c in containers for item in (c.values() if isinstance(c, dict) else c)]
    return True


def _note(tool: str, fault: SchemaError | RequestError) -> Note:
    if isinstance(fault, SchemaError):
        return Note(tool, fault.pointer, fault.keyword or "", fault.reason, "uncallable")
    return Note(tool, "", "format", fault.message, "uncallable")
