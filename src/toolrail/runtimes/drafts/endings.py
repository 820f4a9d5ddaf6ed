"""Clues to whether a value, a call or the turn ends here."""

from __future__ import annotations

from toolrail.runtimes.drafts.calls import Progress
from toolrail.runtimes.drafts.message import MAX_MATCH, shape_of, stems
from toolrail.runtimes.drafts.names import NO_KEY, key_that_followed, support
from toolrail.runtimes.drafts.values import MAX_GUESSES, likeness


def value_clues(progress: Progress, copied: range) -> list[str]:
    """What the message has at the end of `copied`, the part of it that the output ends with."""
    message = progress.message
    if not copied or (progress.argument and len(copied) < min(len(progress.written), MAX_MATCH)):
        return [f"astray {bool(copied)}"]
    place = message.place_of(copied.stop)
    last, following, further = map(message.word_at, range(place - 1, place + 2))
    if following is None:
        return [f"at the end, before {shape_of(message.text[copied.stop :])}"]
    if following.start < copied.stop:
        return ["within a word"]
    between = message.text[copied.stop : following.start]
    gap = shape_of(between[:1]) + (" and a space" if between[1:2] == b" " else "")
    keys = progress.calls[-1].parameters.values() if progress.calls else ()
    is_key = any(following.stem in each.name_stems for each in keys)
    is_quoted = message.text[copied.start - 1 : copied.start] in (b"'", b'"')
    return [
        f"{last.kind if last and last.end == copied.stop else 'mark'} {gap} {following.kind}",
        f"{gap} {following.kind} {further and further.kind}",
        f"{gap}, quoted {is_quoted}",
        f"{gap}, key {is_key}, used {following in progress.used}",
        f"{gap}, long {len(copied).bit_length()}",
    ]


def form_clues(progress: Progress) -> list[str]:
    """How the value so far compares with what its parameter takes."""
    if not progress.argument:
        return []
    parameter, written = progress.argument.parameter, progress.written
    has_state = stems(b"state") <= parameter.description_stems  # As in "The city and state".
    wants_comma = has_state or any(b", " in option for option in parameter.options)
    return [
        f"{parameter.type} of {min(len(written.split()), 4)} words",
        f"comma wanted {wants_comma}, written {b',' in written}",
    ]


def call_clues(progress: Progress) -> list[str]:
    """Whether more items or keys follow the present value."""
    if not (progress.calls and (argument := progress.calls[-1].last)):
        return []
    supports = [support(each, progress) for each in progress.calls[-1].missing[:MAX_GUESSES]]
    followed = key_that_followed(progress)
    earlier = progress.earlier_arguments(argument.parameter)
    is_shorter = len(argument.items) + 1 < len(earlier[0].items) if earlier else None
    return [
        f"{min(len(supports), 3)} keys left, support {max(supports, default=0)}",
        f"the earlier call went on {followed and followed != NO_KEY}",
        f"the earlier list went on {is_shorter}",
        f"{min(len(progress.unused), 4)} unused, after {min(len(progress.calls), 2)} calls",
    ]


def turn_clues(progress: Progress) -> list[str]:
    """Whether the message asks for more than the calls have done."""
    message, unused, calls = progress.message, progress.unused, min(len(progress.calls), 2)
    arguments = progress.calls[-1].arguments.values() if calls else ()
    alike = sum(any(likeness(word, each, message) for word in unused) for each in arguments)
    numbers = sum(word.kind == "number" for word in unused)
    rest = message.words[max((word.place for word in progress.used), default=0) :]
    return [
        f"{min(len(unused), 4)} unused, after {calls} calls",
        f"{min(numbers, 3)} numbers unused, {min(alike, 2)} alike",
        f"words left {len(rest).bit_length()}, after {calls} calls",
        f"and {any(word.stem == b'and' for word in rest)}, {min(alike, 1)} alike",
    ]
