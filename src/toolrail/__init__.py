"""Tool calls that are valid by construction. Only the names below are public."""

from typing import TYPE_CHECKING

from toolrail.chat.conflicts import ConflictError
from toolrail.chat.errors import RequestError
from toolrail.constraint import (
    Call,
    Constraint,
    LogitsProcessor,
    Matcher,
    Overruled,
    Turn,
    apply_mask,
    compile_regex,
    compile_schema,
    compile_tools,
    fill_masks,
    parse,
)
from toolrail.errors import BudgetError, SchemaError
from toolrail.formats import Format
from toolrail.schema.notes import Note
from toolrail.schema.tools import tool_definition
from toolrail.vocabulary import Vocabulary

if TYPE_CHECKING:
    from toolrail.model import BoundCall, Model, Reply, Stream, UnfinishedError, load
    from toolrail.sources import RemoteTool, SourceError, ToolError, open_tools
else:

    def __getattr__(name):
        """These need Pydantic and more, so they are imported at their first use."""
        if name not in __all__:
            raise AttributeError(f"module 'toolrail' has no attribute {name!r}")
        from toolrail import sources

        if name in sources.__all__:
            return getattr(sources, name)
        from toolrail import model

        return getattr(model, name)

    def __dir__():
        return __all__


__all__ = [
    "BoundCall",
    "BudgetError",
    "Call",
    "ConflictError",
    "Constraint",
    "Format",
    "LogitsProcessor",
    "Matcher",
    "Model",
    "Note",
    "Overruled",
    "RemoteTool",
    "Reply",
    "RequestError",
    "SchemaError",
    "SourceError",
    "Stream",
    "ToolError",
    "Turn",
    "UnfinishedError",
    "Vocabulary",
    "apply_mask",
    "compile_regex",
    "compile_schema",
    "compile_tools",
    "fill_masks",
    "load",
    "open_tools",
    "parse",
    "tool_definition",
]
