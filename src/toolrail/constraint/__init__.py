"""Shapes and a format, compiled to a constraint; and the parse that its matchers report."""

from toolrail._native import Matcher
from toolrail.constraint.answers import Answer, ChoiceAnswer, JsonAnswer, RegexAnswer
from toolrail.constraint.calls import Call
from toolrail.constraint.compiling import compile_regex, compile_schema, compile_tools, compile_turn
from toolrail.constraint.constraint import Constraint
from toolrail.constraint.logits import apply_mask, fill_masks
from toolrail.constraint.overruled import Overruled
from toolrail.constraint.parsing import Turn, parse
from toolrail.constraint.processor import LogitsProcessor
from toolrail.constraint.reader import TurnReader

__all__ = [
    "Answer",
    "Call",
    "ChoiceAnswer",
    "Constraint",
    "JsonAnswer",
    "LogitsProcessor",
    "Matcher",
    "Overruled",
    "RegexAnswer",
    "Turn",
    "TurnReader",
    "apply_mask",
    "compile_regex",
    "compile_schema",
    "compile_tools",
    "compile_turn",
    "fill_masks",
    "parse",
]
