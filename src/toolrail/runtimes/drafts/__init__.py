"""Guesses at the next tokens, from the grammar and from the text so far.

A wrong guess costs a little arithmetic and changes nothing, so everything here is heuristic.
"""

from toolrail.runtimes.drafts.drafter import Draft, Drafter
from toolrail.runtimes.drafts.history import History

__all__ = ["Draft", "Drafter", "History"]
