"""Reads whichever kind of file `check` is given, and gathers what there is to say of it."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from toolrail.chat.rules import read_rules
from toolrail.cli.check.lookalikes import Lookalike, lookalikes
from toolrail.cli.check.printing import say_skipped
from toolrail.cli.check.rule_trial import RuleTrial
from toolrail.cli.check.token_costs import token_counter
from toolrail.errors import FileError
from toolrail.evals.log_progress import progress_through
from toolrail.files import Json, decode_text
from toolrail.logs.reader import is_log, log_files, read_rows
from toolrail.logs.skips import Skips
from toolrail.logs.tools import tools_in_log
from toolrail.schema.enforcement import Enforcement, enforcement_in_text, enforcement_of_tool
from toolrail.schema.notes import Note
from toolrail.sources.opening import open_source, source_in


@dataclass(frozen=True, slots=True)
class Findings:
    tools: list[Enforcement]
    costs: list[int | None]
    lookalikes: list[Lookalike]
    trial: RuleTrial | None
    failures: list[str]
    """Of the servers whose tools are missing."""

    @property
    def ok(self) -> bool:
        is_enforced = all(each.status in ("exact", "narrowed") for each in self.tools)
        return is_enforced and not self.failures and not (self.trial and self.trial.misfits)

    def as_json(self) -> Json:
        extras = {
            "confusable": [each._asdict() for each in self.lookalikes],
            "rules": self.trial and self.trial.as_json(),
            "failures": self.failures,
        }
        tools = list(map(_record, self.tools, self.costs))
        return {"ok": self.ok, "tools": tools} | {key: it for key, it in extras.items() if it}


def findings_in(path: Path, rules: Path | None, tokenizer: str | None, timeout: float) -> Findings:
    # These fail before any program is started.
    trial, count = RuleTrial(read_rules(rules)) if rules else None, token_counter(tokenizer)
    failures: list[str] = []
    with _rereadable(path) as path:
        if is_log(path):
            tools = _logged_in(path, trial)
        elif document := source_in(text := decode_text(path.read_bytes())):
            tools, failures = _listed_by(document, timeout)
        else:
            tools = enforcement_in_text(text)
            if trial and '"role"' in text:  # Plain requests have calls in their history.
                say_skipped(trial.replay(read_rows([path])))
    definitions = [each.definition for each in tools if each.definition]
    if trial:
        trial.fit_to(definitions)
    costs = [count(each.definition) if each.definition else None for each in tools]
    return Findings(tools, costs, lookalikes(definitions), trial, failures)


@contextmanager
def _rereadable(path: Path) -> Iterator[Path]:
    if str(path) != "-" and not path.is_fifo():
        yield path
        return
    with TemporaryDirectory() as folder:
        content = path.read_bytes() if path.is_fifo() else sys.stdin.buffer.read()
        (copy := Path(folder, "input")).write_bytes(content)
        yield copy


def _logged_in(path: Path, trial: RuleTrial | None) -> list[Enforcement]:
    files, skips = log_files([path]), Skips()
    with progress_through(files * (2 if trial else 1)) as on_bytes:
        tools = tools_in_log(path, read_rows(files, on_bytes), skips)
        skips = trial.replay(read_rows(files, on_bytes)) if trial else skips
    say_skipped(skips)
    return list(map(enforcement_of_tool, tools))


def _listed_by(source: Json, timeout: float) -> tuple[list[Enforcement], list[str]]:
    # A server runs in a session of its own, so only our unwinding ends it.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with open_source(source, start_timeout=timeout) as listing:
            pass
    finally:
        signal.signal(signal.SIGTERM, before)
    if not listing.tools and not listing.left_out:
        raise FileError("; ".join(listing.failures) or "there are no tools in it")
    uncallable = [
        Enforcement(name, "broken", notes=(Note(name, "", "operation", why, "uncallable"),))
        for name, why in listing.left_out.items()
    ]
    return [*map(enforcement_of_tool, listing.tools), *uncallable], listing.failures


def _record(enforcement: Enforcement, tokens: int | None) -> Json:
    notes = [
        {"kind": note.kind, "pointer": note.pointer, "keyword": note.keyword, "how": note.how}
        for note in enforcement.notes
    ]
    return {
        "name": enforcement.tool,
        "status": enforcement.status,
        "enforced": enforcement.enforced,
        "notes": notes,
        "tokens": tokens,
    }
