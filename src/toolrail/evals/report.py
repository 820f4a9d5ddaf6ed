"""A run's findings as plain data, and the files that they are written to."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from toolrail import exact_json
from toolrail.errors import RunError
from toolrail.evals.blocks import Section, Table
from toolrail.evals.page import render_page
from toolrail.evals.runner import VERSION
from toolrail.files import Json, write_atomically

RESULTS = "results.jsonl"
SUMMARY = "summary.json"
PAGE = "report.html"


@dataclass(frozen=True, slots=True)
class RunReport:
    title: str
    subject: str
    summary: Json
    results: Sequence[Json] | None
    headline: Table
    """What the terminal shows."""
    sections: Sequence[Section]
    failures: Sequence[str] = ()
    """Why the command should exit with 1."""

    def write(self, out: Path) -> None:
        results = ({"version": VERSION, **result} for result in self.results or ())
        lines = (exact_json.dumps(result, ensure_ascii=False) for result in results)
        summary = json.dumps({"version": VERSION, **self.summary}, indent=2, ensure_ascii=False)
        page = render_page(self.title, self.subject, self.failures, self.sections)
        try:
            out.mkdir(0o700, parents=True, exist_ok=True)
            if self.results is not None:
                write_atomically(out / RESULTS, "".join(f"{line}\n" for line in lines))
            write_atomically(out / PAGE, page)
            write_atomically(out / SUMMARY, f"{summary}\n")
        except OSError as fault:
            raise RunError(f"can't write to {out}: {fault.strerror or fault}") from None


def results_file(path: Path) -> Path:
    """A run can be named by its folder or its summary."""
    folder = path.parent if path.name == SUMMARY else path
    return folder / RESULTS if folder.is_dir() else path
