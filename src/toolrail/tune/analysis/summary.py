"""The counts and rates of an analysis."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from toolrail.evals.statistics import fields, wilson
from toolrail.files import Json
from toolrail.tune.analysis.sorting import Sorted
from toolrail.tune.analysis.splitting import Split
from toolrail.tune.items import AXES


def summarise(cases: Sequence[Sorted], chosen: Split, size: int) -> Json:
    answered = [each for each in cases if each.findings or each.case.references]
    items = sum(bool(each.item) for each in cases)
    training, withheld = (sum(bool(c.item) for c in s) for s in (chosen.training, chosen.withheld))
    by_stratum: dict[str, list[Sorted]] = {}
    for each in answered:
        by_stratum.setdefault(each.stratum, []).append(each)
    in_benchmark = Counter(name for item in chosen.benchmark for name in (item.axis, item.stratum))
    trained = (each for each in chosen.training if each.item)
    in_training = Counter(name for each in trained for name in (each.axis, each.stratum))

    def measure(name: str, members: Sequence[Sorted]) -> Json:
        return {**_errors(members), "benchmark": in_benchmark[name], "training": in_training[name]}

    strata = {name: measure(name, members) for name, members in by_stratum.items()}
    return {
        "answers": sum(len(each.findings) for each in cases),
        "prompts": len(answered),
        "without_good_answer": len(answered) - items,
        "near_duplicates": items - training - withheld - len(chosen.benchmark),
        "withheld": withheld,
        "benchmark_wanted": size,
        "benchmark": len(chosen.benchmark),
        "training": training,
        "preference_pairs": sum(bool(each.pair) for each in chosen.training),
        "unusable_references": sum(bool(c.case.references) and not c.labelled for c in cases),
        "axes": {axis: measure(axis, [c for c in answered if c.axis == axis]) for axis in AXES},
        "strata": dict(sorted(strata.items(), key=lambda entry: -entry[1]["answers"])),
    }


def _errors(cases: Sequence[Sorted]) -> Json:
    findings = [finding for each in cases for finding in each.findings]
    errors = sum(bool(finding.faults) for finding in findings)
    kinds = Counter(kind for each in findings for kind in sorted({f.kind for f in each.faults}))
    # A prompt's repeats are not independent, so the interval is as wide as for distinct prompts.
    prompts = sum(bool(each.findings) for each in cases)
    return {
        "answers": len(findings),
        "with_reference": sum(len(each.findings) for each in cases if each.labelled),
        "errors": errors,
        **fields(error_rate=wilson(errors / max(len(findings), 1) * prompts, prompts)),
        "faults": dict(kinds.most_common()),
    }
