"""From verdicts to a summary's numbers, alone and beside an earlier run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from toolrail.evals.replies import Reply
from toolrail.evals.statistics import bootstrap, fields, percentiles, rate
from toolrail.evals.verify.verdicts import Verdict
from toolrail.files import Json

TASK_CALLS = 50
BASELINE_MEASURES = {
    "schema_accuracy": "schema accuracy",
    "clean_rate": "the share of requests without a fault",
    "successful_call_rate": "the share of requests that end in a successful call",
}


def measure(verdicts: Sequence[Verdict]) -> Json:
    """The `count_` names are Moonshot's."""
    answered = [verdict.reply for verdict in verdicts if not verdict.reply.error]
    counted = [verdict.successful for verdict in verdicts if verdict.successful is not None]
    reasons = Counter(str(reply.finish_reason) for reply in answered)
    accuracy = rate(counted)
    kinds = Counter(kind for verdict in verdicts for kind in sorted(verdict.kinds))
    first_tokens = [r.first_token_seconds for r in answered if r.first_token_seconds is not None]
    return {
        "requests": len(verdicts),
        "answered": len(answered),
        "failed": len(verdicts) - len(answered),
        "retried": sum(verdict.reply.attempts > 1 for verdict in verdicts),
        **fields(schema_accuracy=accuracy),
        "count_finish_reason_tool_calls": len(counted),
        "count_successful_tool_call": sum(counted),
        "schema_validation_error_count": len(counted) - sum(counted),
        "finish_reasons": dict(sorted(reasons.items())),
        "cut_replies": reasons["length"],
        "cut_calls": sum(verdict.cut and verdict.reply.tries_to_call for verdict in verdicts),
        **fields(
            clean_rate=rate(verdict.clean for verdict in verdicts),
            pass_rate=rate(verdict.clean and not verdict.cut for verdict in verdicts),
            successful_call_rate=rate(bool(verdict.successful) for verdict in verdicts),
            clean_50_call_task=accuracy and accuracy.map(lambda share: share**TASK_CALLS),
        ),
        "faults": dict(kinds.most_common()),
        "wire_unchecked": sum(verdict.wire_unchecked for verdict in verdicts),
        "conflicts": dict(Counter(c.outcome for v in verdicts for c in v.reply.conflicts)),
        "seconds": percentiles([reply.seconds for reply in answered]),
        "first_token_seconds": percentiles(first_tokens),
    }


def trigger_agreement(verdicts: Sequence[Verdict], reference: Sequence[Reply | None]) -> Json:
    """Whether the endpoint calls when the reference does, over the requests that both answered."""
    pairs = [
        (verdict.triggered, truth.finish_reason == "tool_calls")
        for verdict, truth in zip(verdicts, reference, strict=True)
        if truth and not truth.error and not verdict.reply.error
    ]
    cells = [(ours and theirs, ours and not theirs, theirs and not ours) for ours, theirs in pairs]
    counts = Counter(pairs)
    return {
        **fields(tool_call_f1=bootstrap(cells, lambda tp, fp, fn: 2 * tp / (2 * tp + fp + fn))),
        "trigger": {
            "compared": len(pairs),
            "true_positives": counts[True, True],
            "false_positives": counts[True, False],
            "false_negatives": counts[False, True],
            "true_negatives": counts[False, False],
            **fields(
                precision=rate(theirs for ours, theirs in pairs if ours),
                recall=rate(ours for ours, theirs in pairs if theirs),
            ),
        },
    }


def gate_failures(summary: Json, fail_under: float | None) -> list[str]:
    failures = [] if summary["answered"] else ["no request was answered"]
    if fail_under is not None and summary["answered"]:
        accuracy, passed = summary["schema_accuracy"], summary["pass_rate"]
        if accuracy is None:
            failures.append("no reply finished with tool_calls, so there is no schema accuracy")
        elif accuracy < fail_under:
            failures.append(f"schema accuracy is {accuracy:.4g}, under {fail_under:g}")
        if passed < fail_under:  # Or an endpoint could pass by dropping its hard calls.
            share = "the share of requests answered whole and without a fault"
            failures.append(f"{share} is {passed:.4g}, under {fail_under:g}")
    baseline = summary["baseline"] or {}
    for name, words in BASELINE_MEASURES.items():
        if (interval := baseline.get(f"{name}_interval")) and interval[1] < 0:
            failures.append(f"{words} is {-100 * baseline[name]:.1f} points below the baseline")
    return failures
