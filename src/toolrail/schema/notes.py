"""Notes: every place where what is enforced differs from what a schema says."""

from dataclasses import dataclass
from typing import Literal

NoteKind = Literal["interpreted", "narrowed", "unenforced", "uncallable"]


@dataclass(frozen=True, slots=True)
class Note:
    """One difference between a schema and its constraint.

    `kind` is `interpreted` for a sloppy or unknown form, `narrowed` when some valid values can't be
    written, `unenforced` when masks alone allow invalid values, and `uncallable` for a tool left
    out. `compile_*` raise instead of noting the last two.
    """

    tool: str | None
    pointer: str
    keyword: str
    how: str
    kind: NoteKind
