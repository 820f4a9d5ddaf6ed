"""Calls whose markup is broken or missing, found in the text that a format's own reading left.

It knows no format, since a model that drifts may borrow any, and a gateway isn't told which.
"""

from toolrail.constraint.recovery.markup import (
    OPENER,
    START,
    bare_name,
    is_in_code,
    is_stray_markup,
)
from toolrail.constraint.recovery.scanning import Recovered, Recovery, recovery_note

__all__ = [
    "OPENER",
    "START",
    "Recovered",
    "Recovery",
    "bare_name",
    "is_in_code",
    "is_stray_markup",
    "recovery_note",
]
