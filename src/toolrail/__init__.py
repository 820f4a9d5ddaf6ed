"""Tool calls that are valid by construction. Only the names below are public."""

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

__all__ = [
    "BudgetError",
    "Call",
    "Constraint",
    "Format",
    "LogitsProcessor",
    "Matcher",
    "Note",
    "Overruled",
    "SchemaError",
    "Turn",
    "Vocabulary",
    "apply_mask",
    "compile_regex",
    "compile_schema",
    "compile_tools",
    "fill_masks",
    "parse",
    "tool_definition",
]
