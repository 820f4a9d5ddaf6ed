"""Saying why rows were skipped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from toolrail.errors import FileError
from toolrail.files import BAD_LINES_SHOWN
from toolrail.logs.rows import Skipped


class Skips:
    """How many rows were skipped for each reason, and the first few broken ones."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.broken: list[Skipped] = []

    def add(self, skipped: Skipped) -> None:
        self.counts[skipped.reason] += 1
        if skipped.fault and len(self.broken) < BAD_LINES_SHOWN:
            self.broken.append(skipped)

    def nothing_in(self, paths: Iterable[Path], wanted: str) -> FileError:
        """The error for logs in which every row was skipped."""
        names = ", ".join(map(str, paths))
        if not self.counts:
            return FileError(f"{names} is empty")
        causes = "; ".join(f"{reason}: {count}" for reason, count in self.counts.most_common())
        faults = f". {faults_in(self.broken[:3])}" if self.broken else ""
        return FileError(f"no row of {names} holds {wanted} ({causes}){faults}")


def faults_in(broken: Sequence[Skipped]) -> str:
    by_file: dict[Path, list[str]] = {}
    for each in broken:
        by_file.setdefault(each.place.path, []).append(f"line {each.place.in_file}: {each.fault}")
    return ". ".join(f"{path}: {'; '.join(faults)}" for path, faults in by_file.items())
