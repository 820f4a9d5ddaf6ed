"""`toolrail audit`, from logs to a report."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from toolrail.errors import RunError
from toolrail.evals.audit.proposals import rules_file
from toolrail.evals.audit.sections import RULES, SKIPPED, headline, sections
from toolrail.evals.audit.tally import Tally
from toolrail.evals.log_progress import progress_through
from toolrail.evals.report import PAGE, SUMMARY, RunReport
from toolrail.files import read_records, write_atomically, writing_atomically
from toolrail.logs.neutral import ConversationReader
from toolrail.logs.reader import log_files, read_rows
from toolrail.logs.rows import Skipped
from toolrail.logs.skips import Skips
from toolrail.logs.turns import NO_TOOLS, read_turns
from toolrail.schema import Tool, read_tools

VERSION = 1
"""Of the summary and of the list of skipped rows."""
_NAMES_SHOWN = 3


def audit(
    paths: Sequence[Path], out: Path, *, tools: Path | None = None, show_text: bool = False
) -> RunReport:
    """Writes the skipped rows and the proposed rules to `out`, and returns the report."""
    files = _files_to_read(paths, out)
    reader = ConversationReader(_tools_in(tools) if tools else ())
    tally, skips, formats = Tally(keeps_text=show_text), Skips(), Counter[str]()
    try:
        out.mkdir(0o700, parents=True, exist_ok=True)
        with writing_atomically(out / SKIPPED) as listing, progress_through(files) as on_bytes:
            for turn in read_turns(read_rows(files, on_bytes), reader):
                if isinstance(turn, Skipped):
                    if turn.reason == NO_TOOLS:
                        turn = replace(turn, reason=f"{NO_TOOLS}; give them with --tools")
                    skips.add(turn)
                    entry = {"version": VERSION, "row": str(turn.place), "reason": turn.reason}
                    entry |= {"fault": turn.fault} if show_text and turn.fault else {}
                    listing.write(json.dumps(entry).encode() + b"\n")
                else:
                    tally.add(turn)
                    formats[turn.row.format] += 1
            if not formats:
                raise skips.nothing_in(paths, "an answer")
        if proposals := tally.proposals():
            write_atomically(out / RULES, rules_file(proposals))
        else:
            (out / RULES).unlink(missing_ok=True)
    except OSError as fault:
        raise RunError(f"can't write to {out}: {fault.strerror or fault}") from None
    log = {"formats": formats, "skipped": dict(skips.counts.most_common()), "shows_text": show_text}
    summary = {"version": VERSION, **tally.summary(proposals), "log": log}
    names = [path.absolute().name for path in paths]
    return RunReport(
        title="Tool-call audit",
        subject=", ".join(names[:_NAMES_SHOWN]) + (" and others" if names[_NAMES_SHOWN:] else ""),
        summary=summary,
        results=None,
        headline=headline(summary),
        sections=list(sections(summary, tally, proposals)),
    )


def _tools_in(path: Path) -> list[Tool]:
    entries = read_records(path, lambda entry: read_tools(entry.get("tools") or [entry]))
    return [tool for _, tools in entries for tool in tools]


def _files_to_read(paths: Sequence[Path], out: Path) -> list[Path | Skipped]:
    """An earlier audit is replaced, and is no log even if it lies among them."""
    taken = [path for path in (out / SUMMARY, out / PAGE) if path.exists()]
    if taken and not _holds_an_audit(out):
        raise RunError(f"{taken[0]} is not from an audit; move it, or choose another folder")
    written = {(out / name).resolve() for name in (SUMMARY, PAGE, RULES, SKIPPED)}
    return log_files(paths, without=written)


def _holds_an_audit(out: Path) -> bool:
    try:
        return "proposed_rules" in json.loads((out / SUMMARY).read_bytes())
    except (OSError, ValueError, TypeError):
        return False
