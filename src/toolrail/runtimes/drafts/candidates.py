"""The tokens that could come next, and the clues to each."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from toolrail.runtimes.drafts.calls import Progress
from toolrail.runtimes.drafts.chances import Candidates
from toolrail.runtimes.drafts.endings import call_clues, form_clues, turn_clues, value_clues
from toolrail.runtimes.drafts.history import SOURCES, History
from toolrail.runtimes.drafts.message import shape_of
from toolrail.runtimes.drafts.names import guess_keys, guess_tools
from toolrail.runtimes.drafts.values import Guess, guess_values
from toolrail.runtimes.interface import DraftingMatcher
from toolrail.runtimes.sampler import Mask, allows
from toolrail.vocabulary import Vocabulary

LOOKAHEAD = 64  # Bytes of text tokenised to find its first token.
MAX_COPIES = 2  # From each source, where the mask allows most tokens.
MAX_OPTIONS = 6  # The same where it doesn't.
VALUE_ENDINGS = [
    quote + marks for quote in (b"", b'"') for marks in (b",", b"}", b")", b"],", b"]}")
]
SENTENCE_STOPS = (b".", b"?", b"!")
OPENINGS = (b' "', b' ["', b' {"')

_LAST_WORD = re.compile(rb"[ _]?[A-Za-z\x80-\xff]+\Z")

Found = Iterator[tuple[int | None, list[str]]]


class CandidateFinder:
    def __init__(self, vocabulary: Vocabulary, encode: Callable[[str], Sequence[int]]) -> None:
        self._spellings = vocabulary.token_bytes
        self._controls, self._ends = vocabulary.control_tokens, vocabulary.end_tokens
        self._encode = encode
        self._first_token = lru_cache(4096)(self._find_first_token)
        self._shape = lru_cache(4096)(self._find_shape)
        self._mask, self._trial_mask = np.zeros((2, (len(vocabulary) + 31) // 32), dtype=np.int32)

    def find(self, history: History, matcher: DraftingMatcher | None) -> Candidates:
        output = history.output
        word = _LAST_WORD.search(output[-LOOKAHEAD // 2 :])
        context = word[0] if word else self._spellings[history.last]
        if matcher is None:
            self._mask.fill(-1)
        else:
            matcher.fill_mask(self._mask)
        forced = b"" if matcher is None else matcher._forced()
        found: list[tuple[int | None, list[str]]] = []
        if forced and (token := self._first_token(context, forced[:LOOKAHEAD])) is not None:
            if self._spellings[token] != forced and allows(self._mask, token):
                return {token: ["forced", f"forced {self._shape(token)}"]}
            # The last forced token may merge with what follows, as `"` does in `",`.
            found.append((token, ["forced to here"]))
        progress, is_free = history.calls.read(output + forced), _is_free(self._mask)
        endings, guesses = self._endings(progress, matcher), _guesses(history, progress, is_free)
        of_turn = turn_clues(progress) if history.last in self._controls else []
        found += self._guessed(guesses, progress.written, context, forced)
        found += self._copies(history, progress.written, forced, is_free, of_turn)
        if endings or not forced:
            found += self._end_or_go_on(progress, output, context, endings, guesses)
        if of_turn:
            found += ((token, _labelled("end", of_turn)) for token in self._ends[:1])
        elif not is_free:
            kind = progress.argument and progress.argument.parameter.type
            found += (
                (self._first_token(b"0", each), [f"{each!r} for {kind}"]) for each in OPENINGS
            )
        state = ("string" if endings else "text") if is_free else "number" if endings else "choice"
        if progress.argument and not progress.written:
            state += " start"
        last = self._shape(history.last, -1)
        candidates: Candidates = {}
        for token, clues in found:
            if token is not None and allows(self._mask, token):
                if token not in candidates:
                    candidates[token] = [state, f"{state}: {self._shape(token)} after {last}"]
                # Each clue has a weight of its own, and one more for the state that it is met in.
                candidates[token] += [*clues, *_labelled(f"{state}:", clues)]
        return candidates

    def _guessed(
        self, guesses: list[Guess], written: bytes, context: bytes, forced: bytes
    ) -> Found:
        """The next token of each guess that the output has followed so far."""
        seen = set()
        for source, text, clues in guesses:
            if len(text) > len(written) and text.startswith(written):
                token = self._first_token(context, (forced + text[len(written) :])[:LOOKAHEAD])
                if (source, token) not in seen:
                    seen.add((source, token))
                    yield token, [source, *_labelled(source, clues)]

    def _end_or_go_on(
        self,
        progress: Progress,
        output: bytes,
        context: bytes,
        endings: dict[int, str],
        guesses: list[Guess],
    ) -> Found:
        """The rest of what is being copied from the message, and the ways to stop short of it."""
        message, written = progress.message, progress.written
        copied = message.copied(output)
        source = message.source_of(written, progress.used, progress.place) if endings else []
        if source and message.has_at(source[0].start, written):
            copied = range(source[0].start, source[0].start + len(written))
        edge = value_clues(progress, copied)
        if rest := message.text[copied.stop : copied.stop + LOOKAHEAD] if copied else b"":
            clues = [f"matches {len(copied).bit_length()}", *edge]
            yield self._first_token(context, rest), _labelled("message", clues)
        if not endings:
            return
        begun = {each.source for each in guesses if written and each.text.startswith(written)}
        done = {each.source for each in guesses if each.text == written}
        whole = [f"{source} is whole {source in done}" for source in sorted(begun)]
        form = form_clues(progress)
        shared = _labelled("ending", [*edge, *form, *whole])
        stop = rest[:1] if rest[:1] in SENTENCE_STOPS else None
        choosing = [*call_clues(progress), edge[0]] if len(endings) > 1 else []
        for token, marks in endings.items():
            among = f"ending {marks} of {len(endings)}"
            choice = _labelled(f"ending {marks}", choosing)
            yield token, [among, *shared, *choice]
            if stop:
                merged = self._first_token(b"0", stop + self._spellings[token])
                yield merged, [among, f"stop after {min(len(written.split()), 4)} words", *choice]
        if progress.argument and progress.argument.parameter.type == "number":
            yield self._first_token(b"0", b"."), [f"point, as before {b'.0' in output}"]
        elif progress.argument and b"," not in written:
            yield self._first_token(b"0", b","), _labelled("comma", form)

    def _endings(self, progress: Progress, matcher: DraftingMatcher | None) -> dict[int, str]:
        """Tokens that would end the present value, and begin what the grammar then forces."""
        if progress.closer and (token := self._first_token(b"0", progress.closer)) is not None:
            return {token: "markup"}
        if matcher is None:
            return {}
        found = {}
        for ending in VALUE_ENDINGS:
            token = self._first_token(b"0", ending)
            if token is None or not allows(self._mask, token):
                continue
            trial = matcher.fork()
            if not trial.accept(token):
                continue
            if forced := trial._forced():
                token = self._first_token(b"0", self._spellings[token] + forced[:4])
            else:
                trial.fill_mask(self._trial_mask)
                if _is_free(self._trial_mask):
                    continue
            if token is not None:
                found[token] = ending.decode().lstrip('"')
        return found

    def _copies(
        self, history: History, written: bytes, forced: bytes, is_free: bool, of_turn: list[str]
    ) -> Found:
        most = dict.fromkeys(SOURCES, MAX_COPIES) | ({} if is_free else {"prompt": MAX_OPTIONS})
        counts = dict.fromkeys(SOURCES, 0)
        copies = []
        for token, matched, source in history.copies():
            if (
                counts[source] < most[source]
                and allows(self._mask, token)
                and self._spellings[token].startswith(forced)
            ):
                copies.append((token, matched, source, counts[source]))
                counts[source] += 1
        for token, matched, source, rank in copies:
            shape = self._shape(token)
            clues = [
                f"matches {matched.bit_length()}, whole {matched >= len(written)}",
                f"rank {min(rank, 2)} of {min(counts[source], 3)}",
                f"{shape}, longest {matched == copies[0][1]}",
            ]
            is_call = source != "prompt" or token in self._controls
            yield token, [*_labelled(source, clues), *_labelled(shape, of_turn if is_call else ())]

    def _find_first_token(self, context: bytes, text: bytes) -> int | None:
        """How the tokenizer would begin `text` after `context`."""
        text = text.decode(errors="ignore").encode()
        # Where the context would merge with the text, a neutral one has to do.
        for before in (context, b"0", b"\n"):
            spelled = b""
            for token in reversed(self._encode((before + text).decode(errors="ignore"))):
                spelled = self._spellings[token] + spelled
                if spelled == text:
                    return token
        return None

    def _find_shape(self, token: int, end: int = 0) -> str:
        if token in self._controls:
            return "control"
        spelling = self._spellings[token]
        if end and not spelling[-1:].isalpha():
            return shape_of(spelling[-1:])
        return shape_of(spelling.lstrip(b" _") if end else spelling)


def _guesses(history: History, progress: Progress, is_free: bool) -> list[Guess]:
    if progress.argument:
        return list(guess_values(progress, progress.argument))
    return [] if is_free else [*guess_tools(progress, history.calls), *guess_keys(progress)]


def _labelled(label: str, clues: Iterable[str]) -> list[str]:
    return [f"{label} {clue}" for clue in clues]


def _is_free(mask: Mask) -> bool:
    """Whether most tokens are allowed, as in prose or inside a string."""
    return 2 * int(np.count_nonzero(mask)) > len(mask)
