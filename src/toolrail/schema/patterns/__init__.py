"""Regular languages: automata and their algebra, regular expressions and string formats."""

from toolrail.schema.patterns.constructors import ANY, from_lengths, from_words, without
from toolrail.schema.patterns.dfa import Dfa
from toolrail.schema.patterns.language import Language
from toolrail.schema.patterns.limits import PatternError, UnsupportedPattern
from toolrail.schema.patterns.regexes import full_language, pattern_matches, search_language
from toolrail.schema.patterns.string_formats import format_language, format_matches

__all__ = [
    "ANY",
    "Dfa",
    "Language",
    "PatternError",
    "UnsupportedPattern",
    "format_language",
    "format_matches",
    "from_lengths",
    "from_words",
    "full_language",
    "pattern_matches",
    "search_language",
    "without",
]
