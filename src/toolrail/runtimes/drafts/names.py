"""Guesses at the tool that a call names, and at its next key."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from toolrail.runtimes.drafts.calls import CallReader, Progress
from toolrail.runtimes.drafts.message import NUMBER_KINDS, stems
from toolrail.runtimes.drafts.parameters import Parameter
from toolrail.runtimes.drafts.values import MAX_GUESSES, Guess, fit

MAX_TOOLS = 128
NO_KEY = b"."


def guess_tools(progress: Progress, reader: CallReader) -> Iterator[Guess]:
    said = progress.message.stems
    names = islice((name for name in reader.tools if name.startswith(progress.written)), MAX_TOOLS)
    fits = {name: len(said & stems(name)) for name in names}
    called = [call.tool for call in progress.calls]
    for name in sorted(fits, key=lambda name: -fits[name])[:MAX_GUESSES]:
        unused = "another" if called else "first"
        use = "last" if [name] == called[-1:] else "used" if name in called else unused
        keys = sum(bool(said & each.name_stems) for each in reader.parameters(name).values())
        lag = min(max(fits.values()) - fits[name], 3)
        clues = [f"lags {lag}, keys {min(keys, 3)}", f"{use} of {min(len(fits), 3)}"]
        yield Guess("tool", name, clues)


def guess_keys(progress: Progress) -> Iterator[Guess]:
    if not progress.calls:
        return
    call = progress.calls[-1]
    left = [each for each in call.missing if each.key.startswith(progress.written)]
    left.sort(key=lambda each: not each.is_required)
    declared = list(call.parameters)
    last = declared.index(call.last.parameter.key) if call.last else -1
    as_before = key_that_followed(progress)
    for rank, parameter in enumerate(left[:MAX_GUESSES]):
        need = "required" if parameter.is_required else "optional"
        clues = [
            f"{need}, rank {min(rank, 2)} of {min(len(left), 3)}",
            f"{need}, step {max(min(declared.index(parameter.key) - last, 3), 0)}",
            f"{need}, support {support(parameter, progress)}",
            f"as before {as_before and as_before == parameter.key}",
        ]
        yield Guess("key", parameter.key, clues)


def support(parameter: Parameter, progress: Progress) -> int:
    """Whether the message has nothing for a key, a value of its type, its name, or an option."""
    call = progress.calls[-1]
    if any(fit(words, progress) > 1 for words in parameter.options.values()):
        return 3
    taken = (argument.parameter.name_stems for argument in call.arguments.values())
    if parameter.name_stems.difference(stems(call.tool), *taken) & progress.message.stems:
        return 2
    kinds = NUMBER_KINDS if parameter.is_number else ("name", "quoted")
    written = progress.written.lower()
    has_value = any(word.kind in kinds and word.stem not in written for word in progress.unused)
    return int(has_value and parameter.type != "boolean")


def key_that_followed(progress: Progress) -> bytes | None:
    """What the tool's previous call had next, if there was one: a key, or `NO_KEY`."""
    if not progress.earlier:
        return None
    given = progress.calls[-1].arguments
    return next((key for key in progress.earlier[0].arguments if key not in given), NO_KEY)
