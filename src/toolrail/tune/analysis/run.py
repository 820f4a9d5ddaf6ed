"""`toolrail tune analyze`, from traffic to a report and the files that training reads."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from toolrail.apis.chat_response import message_json
from toolrail.chat.conversation import Assistant, ToolCall
from toolrail.errors import RunError
from toolrail.evals.judging import Fault
from toolrail.evals.replies import Reply
from toolrail.evals.report import RESULTS, SUMMARY, RunReport, results_file
from toolrail.files import Json, write_atomically
from toolrail.tune.analysis.cases import gather
from toolrail.tune.analysis.families import families
from toolrail.tune.analysis.sections import headline, sections
from toolrail.tune.analysis.settings import Analyze
from toolrail.tune.analysis.sorting import Pair, Sorted, sort_case
from toolrail.tune.analysis.splitting import Split, split
from toolrail.tune.analysis.summary import summarise
from toolrail.tune.analysis.traffic import read_traffic
from toolrail.tune.items import AXES, read_items, write_items
from toolrail.tune.judge import Judge, JudgeSettings
from toolrail.tune.quality import PAR

PAIRS_VERSION = 1
PAIRS = "preferences.jsonl"
_SETS = ("benchmark", *AXES)
_DATA_FILES = (PAIRS, *(f"{name}.jsonl" for name in _SETS))


def analyze(
    settings: Analyze,
    out: Path,
    *,
    seed: int = 0,
    judge: JudgeSettings | None = None,
    trained: Sequence[Path] = (),
) -> RunReport:
    """Writes the data sets to `out`, and returns the report.

    `trained` are the models that were made from the sets that `out` holds now.
    """
    _check_paths(settings, out)
    traffic, references = read_traffic(settings.traffic), read_traffic(settings.references)
    cases = list(map(sort_case, gather(traffic.exchanges, references.exchanges)))
    for reason, places in references.skipped.items():
        traffic.skipped.setdefault(reason, []).extend(places)

    related = families([each for each in cases if each.item or each.pair], settings.similarity)
    items = sum(bool(each.item) for family in related for each in family)
    size = settings.benchmark_size or max(round(settings.benchmark_share * items), 1)
    shares = Counter((each.axis, each.stratum) for each in cases for _ in each.findings)
    chosen = split(related, shares, size, seed)
    _check_held_out(chosen, out, trained)
    try:
        out.mkdir(0o700, parents=True, exist_ok=True)  # It holds users' conversations.
        judged = _judge_open_answers(Judge(judge, journal=out), cases) if judge else None
        _write_sets(chosen, out)
    except OSError as fault:
        raise RunError(f"can't write to {out}: {fault.strerror or fault}") from None

    summary = {**summarise(cases, chosen, size), "skipped": traffic.skipped, "judge": judged}
    return RunReport(
        title="Error analysis",
        subject=", ".join(map(str, settings.traffic)),
        summary=summary,
        results=_results(cases),
        headline=headline(summary),
        sections=list(sections(summary, cases)),
    )


def _check_paths(settings: Analyze, out: Path) -> None:
    if not settings.traffic:
        raise RunError("there is nothing to analyse: list files as traffic under [analyze]")
    written = [(out / name).resolve() for name in (*_DATA_FILES, RESULTS, SUMMARY)]
    for path in map(results_file, (*settings.traffic, *settings.references)):
        if path.resolve() in written:
            raise RunError(f"the analysis would overwrite {path}; choose another output folder")
    if (taken := next(filter(Path.exists, written), None)) and not _holds_an_analysis(out):
        raise RunError(f"{taken} is not from an analysis; move it, or choose another folder")


def _holds_an_analysis(out: Path) -> bool:
    try:
        return "preference_pairs" in json.loads((out / SUMMARY).read_bytes())
    except (OSError, ValueError, TypeError):
        return False


def _check_held_out(chosen: Split, out: Path, trained: Sequence[Path]) -> None:
    """Other traffic or settings move the split, and old models would be scored on their data."""
    if not trained or not (earlier := out / "benchmark.jsonl").exists():
        return
    if new := {item.id for item in chosen.benchmark} - {item.id for item in read_items(earlier)}:
        raise RunError(
            f"{len(new)} items would join the benchmark, and {trained[0]} may have been trained "
            "on them; delete the run's models and checkpoints, or choose another out"
        )


def _judge_open_answers(judge: Judge, cases: Sequence[Sorted]) -> Json:
    calibration = judge.calibration
    asked = [
        (each.item, finding)
        for each in cases
        for finding in each.findings
        if each.axis == "general" and each.labelled and each.item and not finding.faults
    ]
    texts = [finding.exchange.reply.content for _, finding in asked]
    scores = judge.score([item for item, _ in asked], texts)
    for (_, finding), score in zip(asked, scores, strict=True):
        if score < PAR:
            finding.faults.append(Fault("worse_than_reference", f"the judge gives {score:.2f}"))
    return {
        "url": judge.endpoint.public_url,
        "model": judge.endpoint.model,
        "answers_judged": len(asked),
        "unreadable_verdicts": judge.unreadable,
        "calibration": calibration and calibration.summary,
    }


def _write_sets(chosen: Split, out: Path) -> None:
    training = [each.item for each in chosen.training if each.item]
    sets = [chosen.benchmark, *([item for item in training if item.axis == a] for a in AXES)]
    pairs = [_pair_json(each, each.pair) for each in chosen.training if each.pair]
    # An earlier analysis's sets go first: beside a new benchmark, they would overlap it.
    for name in _DATA_FILES:
        (out / name).unlink(missing_ok=True)
    if pairs:
        lines = (json.dumps(pair, ensure_ascii=False) for pair in pairs)
        write_atomically(out / PAIRS, "".join(f"{line}\n" for line in lines))
    for name, items in reversed(list(zip(_SETS, sets, strict=True))):
        if items:
            write_items(out / f"{name}.jsonl", items)


def _pair_json(each: Sorted, pair: Pair) -> Json:
    def messages(reply: Reply) -> list[Json]:
        calls = (ToolCall(f"call_{n}", c.name, c.arguments) for n, c in enumerate(reply.calls))
        return [message_json(Assistant(reply.content, calls=tuple(calls)))]

    return {
        "version": PAIRS_VERSION,
        "id": each.case.id,
        "prompt": each.case.request["messages"],
        "tools": each.case.request.get("tools", []),
        "chosen": messages(pair.chosen),
        "rejected": messages(pair.rejected),
        "fault": pair.fault.kind,
    }


def _results(cases: Sequence[Sorted]) -> list[Json]:
    return [
        {
            "id": finding.exchange.id,
            "item": each.case.id,
            "axis": each.axis,
            "stratum": each.stratum,
            "faults": list(map(asdict, finding.faults)),
        }
        for each in cases
        for finding in each.findings
    ]
