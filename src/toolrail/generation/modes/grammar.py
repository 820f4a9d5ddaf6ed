"""The mode for a turn whose answer, or a custom tool's input, follows a grammar."""

from __future__ import annotations

from dataclasses import replace

from toolrail.constraint import Constraint, TurnReader
from toolrail.generation.grammar_spans import GrammarSpanReader, GrammarSpans
from toolrail.generation.modes.masked import masked_mode
from toolrail.generation.modes.mode import Mode, TurnSetting


def grammar_mode(setting: TurnSetting, constraint: Constraint, spans: GrammarSpans) -> Mode:
    masked = masked_mode(replace(setting, closes=False), constraint)
    return replace(
        masked,
        new_reader=lambda: GrammarSpanReader(TurnReader(constraint), spans),
        notes=masked.notes + setting.cut_notes(),
    )
