"""`toolrail verify`, from requests to a report."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path

from toolrail.client.endpoint import Endpoint
from toolrail.evals.replies import Reply
from toolrail.evals.report import SUMMARY, RunReport
from toolrail.evals.runner import Runner
from toolrail.evals.sending import sender, with_model
from toolrail.evals.statistics import fields
from toolrail.evals.verify.inventions import list_inventions
from toolrail.evals.verify.metrics import changes, gate_failures, measure, trigger_agreement
from toolrail.evals.verify.requests import Request, read_requests, read_run
from toolrail.evals.verify.sections import LEFT_OUT, headline, sections
from toolrail.evals.verify.suite import suite
from toolrail.evals.verify.verdicts import Verdict, judge
from toolrail.files import Json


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
    nothing = {**dict.fromkeys(LEFT_OUT, 0), "fields_not_sent": []}
    requests, left_out = read_requests(path) if path else (suite(), nothing)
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
    summary = {
        "url": endpoint.public_url,
        "model": endpoint.model,
        **measure(verdicts),
        **(trigger_agreement(verdicts, truths) if truths else fields(tool_call_f1=None)),
        "streamed": measure([each for each in verdicts if each.request.get("stream")]),
        "unstreamed": measure([each for each in verdicts if not each.request.get("stream")]),
        "invented_names": list_inventions(verdicts),
        "baseline": changes(verdicts, before) if before else None,
        **left_out,
    }
    summary["failures"] = gate_failures(summary, fail_under)
    return RunReport(
        title="Tool-call verification",
        subject=f"{endpoint.model} at {endpoint.public_url}, on {path or 'the built-in suite'}",
        summary=summary,
        results=list(map(_result, requests, verdicts)),
        headline=headline(summary),
        sections=list(sections(summary, verdicts)),
        failures=summary["failures"],
    )


def _result(request: Request, verdict: Verdict) -> Json:
    return {
        "id": verdict.id,
        "successful": verdict.successful,
        "faults": list(map(asdict, verdict.faults)),
        "reply": verdict.reply.model_dump(),
        "request": request.body,
    }
