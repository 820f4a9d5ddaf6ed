"""The audit's figures in plain words, for a reader who knows neither Toolrail nor JSON Schema."""

from __future__ import annotations

from toolrail.files import Json

# The schema's own limits and options stay out, since some are made from a user's data.
_FAULTS = {
    "unknown_tool": "no such tool was offered",
    "invalid_json": "the arguments are not valid JSON",
    "tool_choice": "the request ruled this call out",
    "type": "{} has the wrong type",
    "enum": "{} is not one of the options",
    "required": "{} is missing",
    "additionalProperties": "{} is not an argument that exists",
    **dict.fromkeys(("pattern", "format", "grammar"), "{} is not in the required form"),
    **dict.fromkeys(("maximum", "exclusiveMaximum"), "{} is too large"),
    **dict.fromkeys(("minimum", "exclusiveMinimum"), "{} is too small"),
    **dict.fromkeys(("maxLength", "maxItems", "maxProperties"), "{} is too long"),
    **dict.fromkeys(("minLength", "minItems", "minProperties"), "{} is too short"),
    "uniqueItems": "{} repeats an item",
}
LABEL_LENGTH = 34


def fault_in_words(fault: Json) -> str:
    argument = fault["argument"].replace("*", "(a key)") or "the input"
    return _FAULTS.get(fault["keyword"], "{} breaks its schema").format(argument)


def rule_in_words(rule: Json) -> str:
    if "repeats" in rule:
        return f"At most {rule['repeats']} identical calls"
    if "after" in rule:
        return f"Only after {rule['after']} has succeeded with the same {rule['same'][0]}"
    return f"{rule['argument']} comes from the user, the system prompt or a result"


def verdict(summary: Json) -> str:
    calls, invalid = summary["calls"], summary["invalid_calls"]
    if not invalid:
        return f"No invalid call among {counted(calls, 'tool call')}."
    said = f"{invalid:,} of {counted(calls, 'tool call')} {'is' if invalid == 1 else 'are'} invalid"
    odds = f", about 1 in {round(calls / invalid):,}" if 1 < invalid <= calls / 3 else ""
    first = summary["faults"][0]
    commonest = f"The commonest fault is in calls to {first['tool']}: {fault_in_words(first)}."
    return f"{said}{odds}. {commonest}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def share(value: float) -> str:
    """Rounding must not turn a rare fault into none."""
    if 0 < value < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < value < 1 else f"{value:.1%}"


def labels(names: list[str]) -> list[str]:
    """Short enough for a plot, and still distinct."""
    half = LABEL_LENGTH // 2
    cut = [n if len(n) <= LABEL_LENGTH else f"{n[: half - 1]}…{n[-half:]}" for n in names]
    return cut if len(set(cut)) == len(cut) else [f"{i}. {n}" for i, n in enumerate(cut, 1)]
