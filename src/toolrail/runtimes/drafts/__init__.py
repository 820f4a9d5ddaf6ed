"""Guesses at the next tokens, from the grammar and from the text so far.

A wrong guess costs a little arithmetic and changes nothing, so everything here is heuristic.

`calls` reads how far the output has got, against the last `message` and each tool's `parameters`.
From that, `names`, `values` and `endings` make guesses and give clues to each, and `history` finds
what followed the same text before. `candidates` turns all these into tokens, `chances` weighs
their clues, and `drafter` decides how far to go.
"""

from toolrail.runtimes.drafts.drafter import Draft, Drafter
from toolrail.runtimes.drafts.history import History

__all__ = ["Draft", "Drafter", "History"]
