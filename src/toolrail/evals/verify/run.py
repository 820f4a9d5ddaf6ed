"""`toolrail verify`, from requests to a report."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter

from toolrail.client.endpoint import Endpoint
from toolrail.errors import RunError
from toolrail.evals.replies import Reply
from toolrail.evals.report import RESULTS, SUMMARY, RunReport, results_file
from toolrail.evals.runner import Runner, content_keys
from toolrail.evals.sending import sender, with_model
from toolrail.evals.statistics import fields
from toolrail.evals.verify.comparison import compare
from toolrail.evals.verify.inventions import list_inventions
from toolrail.evals.verify.metrics import gate_failures, measure, trigger_agreement
from toolrail.evals.verify.requests import Request, read_requests, read_run
from toolrail.evals.verify.sections import LEFT_OUT, headline, sections
from toolrail.evals.verify.suite import suite
from toolrail.evals.verify.verdicts import Verdict, judge
from toolrail.files import Json, read_records

_NOTHING_LEFT_OUT: Json = {**dict.fromkeys(LEFT_OUT, 0), "skipped": {}, "fields_not_sent": []}


def verify(
    endpoint: Endpoint,
    path: Path | None,
    runner: Runner,
    *,
    limit: int | None = None,
    reference: Path | None = None,
    baseline: Path | None = None,
    fail_under: float | None = None,
) -> RunReport:
    # Every file is read first, so that a bad one costs no request.
    requests, left_out = read_requests(path) if path else (suite(), _NOTHING_LEFT_OUT)
    bodies = [request.body for request in requests[:limit]]
    requests = [replace(each, body=endpoint.redact(each.body)) for each in requests[:limit]]
    earlier = read_run(baseline, requests) if baseline else None
    truths = read_run(reference, requests) if reference else earlier

    endpoint = with_model(endpoint)
    # A gate speaks of the endpoint as it is now, which old answers can't.
    if fail_under is not None or (baseline and (runner.out / SUMMARY).exists()):
        runner = replace(runner, resume=False)
    worker = sender(endpoint, replay=any(request.recorded for request in requests))
    outcomes = runner.run(bodies, endpoint.source, worker)

    def judged(request: Request, reply: Reply) -> Verdict:
        return judge(request.id, {**request.body, **endpoint.extra_body}, reply)

    verdicts = list(map(judged, requests, map(Reply.model_validate, outcomes)))
    pairs = zip(requests, earlier or (), strict=False)
    before = [judged(request, reply) if reply else None for request, reply in pairs]
    model, url = endpoint.model, endpoint.public_url
    found = {"url": url, "model": model, **left_out}
    if truths:
        found |= trigger_agreement(verdicts, truths)
    if before:
        found["baseline"] = {"source": str(baseline), **compare(verdicts, before)}
    subject = f"{model} at {url}, on {path or 'the built-in suite'}"
    return _report(subject, requests, verdicts, found, fail_under)


def measure_baseline(
    endpoint: Endpoint, path: Path | None, runner: Runner, limit: int | None
) -> Path:
    """Verify another endpoint, in a folder inside the run's. It resumes only if the run does."""
    out = runner.out / "baseline"
    runner = replace(runner, out=out, resume=not (runner.out / SUMMARY).exists())
    verify(endpoint, path, runner, limit=limit).write(out)
    return out


def compare_runs(run: Path, baseline: Path, out: Path) -> RunReport:
    """Two finished runs, as each was judged at the time. Nothing is sent."""
    if (out / RESULTS).resolve() in (results_file(each).resolve() for each in (run, baseline)):
        raise RunError(f"the comparison would overwrite {out}; choose another output folder")
    new, old = _stored_verdicts(run), _stored_verdicts(baseline)
    if new.keys().isdisjoint(old):
        raise RunError(f"{run} and {baseline} have no request in common")
    verdicts, before = list(new.values()), list(map(old.get, new))
    found = {
        **_NOTHING_LEFT_OUT,
        **trigger_agreement(verdicts, [each.reply if each else None for each in before]),
        "baseline": {"source": str(baseline), **compare(verdicts, before)},
    }
    requests = [Request(verdict.id, verdict.request) for verdict in verdicts]
    return _report(f"The run in {run}", requests, verdicts, found, None)


def _report(
    subject: str,
    requests: list[Request],
    verdicts: list[Verdict],
    found: Json,
    fail_under: float | None,
) -> RunReport:
    summary = {
        **measure(verdicts),
        "streamed": measure([each for each in verdicts if each.request.get("stream")]),
        "unstreamed": measure([each for each in verdicts if not each.request.get("stream")]),
        "invented_names": list_inventions(verdicts),
        **fields(tool_call_f1=None),
        "baseline": None,
        **found,
    }
    summary["failures"] = gate_failures(summary, fail_under)
    return RunReport(
        title="Tool-call verification",
        subject=subject,
        summary=summary,
        results=list(map(_result, requests, verdicts)),
        headline=headline(summary),
        sections=list(sections(summary, verdicts)),
        failures=summary["failures"],
    )


def _stored_verdicts(run: Path) -> dict[str, Verdict]:
    """By the content of their requests."""
    read = TypeAdapter(Verdict).validate_python
    verdicts = [verdict for _, verdict in read_records(results_file(run), read)]
    return dict(zip(content_keys(each.request for each in verdicts), verdicts, strict=True))


def _result(request: Request, verdict: Verdict) -> Json:
    return {
        "id": verdict.id,
        "successful": verdict.successful,
        "faults": list(map(asdict, verdict.faults)),
        "reply": verdict.reply.model_dump(),
        "request": request.body,
    }
