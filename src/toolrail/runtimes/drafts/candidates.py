"""The tokens that could come next, and the clues to each."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from toolrail.runtimes.drafts.chances import Candidates
from toolrail.runtimes.drafts.history import SOURCES, History
from toolrail.runtimes.drafts.message import Mention, stems
from toolrail.runtimes.interface import DraftingMatcher
from toolrail.runtimes.sampler import Mask, allows
from toolrail.vocabulary import Vocabulary

LOOKAHEAD = 64  # Bytes of text tokenised to find its first token.
MAX_COPIES = 2  # From each source, where the mask allows most tokens.
MAX_OPTIONS = 6  # The same where it doesn't.
MAX_MENTIONS = 3
COMMON_TOKENS = 1000  # A tokenizer's first tokens are its commonest, such as " and".
VALUE_ENDINGS = (b",", b"}", b"],", b"]}", b'",', b'"}', b'"],', b'"]}')
LITERALS = (b" true", b" false", b' "', b' ["', b' {"')

_LAST_WORD = re.compile(rb"[ _]?[A-Za-z\x80-\xff]+\Z")
_VALUE_START = re.compile(rb"""(?:[:,] ?\[*"?|[=>]"?\n?)\Z""")
_OPTION = re.compile(rb"[\w .-]*")
_THOUSANDS = re.compile(rb",\d{3}")

Found = Iterator[tuple[int | None, list[str]]]


class CandidateFinder:
    def __init__(self, vocabulary: Vocabulary, encode: Callable[[str], Sequence[int]]) -> None:
        self._spellings = vocabulary.token_bytes
        self._controls = vocabulary.control_tokens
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
        unused = history.message.unused(output)
        endings = [] if matcher is None else list(self._endings(matcher, len(unused)))
        is_free = _is_free(self._mask)
        found += endings
        found += self._copies(history, forced, is_free, len(unused))
        found += self._continuations(history, output, context)
        if _VALUE_START.search(output[-8:]):
            found += self._mentions(history, unused, output)
        if not is_free:
            found += ((self._first_token(b"0", each), [f"literal {each!r}"]) for each in LITERALS)
        state = ("string" if endings else "text") if is_free else "number" if endings else "choice"
        last = self._shape(history.last, -1)
        candidates: Candidates = {}
        for token, clues in found:
            if token is not None and allows(self._mask, token):
                if token not in candidates:
                    candidates[token] = [state, f"{state}: {self._shape(token)} after {last}"]
                candidates[token] += (f"{state}: {clue}" for clue in clues)
        return candidates

    def _endings(self, matcher: DraftingMatcher, unused: int) -> Found:
        """Tokens that would end the present value, and begin what the grammar then forces."""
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
            found[token] = ending.decode().lstrip('"')
        for token, marks in found.items():
            among = f"ending {marks} of {len(found)}"
            yield token, ["ending", among, f"{among} with {min(unused, 3)} unused"]

    def _copies(self, history: History, forced: bytes, is_free: bool, unused: int) -> Found:
        most = dict.fromkeys(SOURCES, MAX_COPIES) | ({} if is_free else {"prompt": MAX_OPTIONS})
        counts = dict.fromkeys(SOURCES, 0)
        copies = []
        for token, matched, source, offset in history.copies():
            if (
                counts[source] < most[source]
                and allows(self._mask, token)
                and self._spellings[token].startswith(forced)
            ):
                # Of the tools, keys or options that the mask leaves, the message tends to name one.
                fit = 0 if is_free or source != "prompt" else _fit(history, offset)
                copies.append((token, matched, source, counts[source], fit))
                counts[source] += 1
        best_fit = max((fit for *_, fit in copies), default=0)
        for token, matched, source, rank, fit in copies:
            shape = self._shape(token)
            clues = [
                f"{source} matches {matched.bit_length()}",
                f"{source} rank {min(rank, 2)} of {min(counts[source], 3)}",
                f"{source} {shape}, longest {matched == copies[0][1]}",
            ]
            if history.last in self._controls:
                clues.append(f"{source} {shape} after a control token, {min(unused, 3)} unused")
            elif not is_free and source == "prompt":
                clues.append(f"fits {min(fit, 2)}, less than the best by {min(best_fit - fit, 2)}")
            yield token, clues

    def _continuations(self, history: History, output: bytes, context: bytes) -> Found:
        """The rest of a value from the message, which may be tokenised differently there."""
        matched, rest = history.message.continuation(output)
        if _THOUSANDS.match(rest):
            yield self._first_token(b"\n", rest[1:4]), ["message thousands"]
        elif rest and (token := self._first_token(context, rest)) is not None:
            shape = self._shape(token)
            rank = "common" if token < COMMON_TOKENS else "rare"
            yield (
                token,
                [
                    f"message matches {matched.bit_length()}",
                    f"message {rank} {shape} after {self._shape(history.last, -1)}",
                    f"message {shape} then {_shape(rest[len(self._spellings[token]) :])}",
                    f"message {shape}, long {matched > 20}",
                ],
            )

    def _mentions(self, history: History, unused: list[Mention], output: bytes) -> Found:
        """The start of a value: the next that the message mentions, or one beside the key."""
        key = set(stems(output[-40:].rpartition(b",")[2]))
        rank, seen = 0, set()
        for mention in history.message.mentions:
            token = self._first_token(b"\n", mention.word)
            if token is None or token in seen or not allows(self._mask, token):
                continue
            is_new = mention in unused
            near = f"key before {bool(key & mention.before)}, after {bool(key & mention.after)}"
            if (is_new and rank < MAX_MENTIONS) or key & (mention.before | mention.after):
                seen.add(token)
                order = f"mention {min(rank, MAX_MENTIONS) if is_new else 'used'}"
                yield token, [order, f"{order} {mention.kind}", f"mention with {near}"]
            rank += is_new

    def _find_first_token(self, context: bytes, text: bytes) -> int | None:
        """How the tokenizer would begin `text` after `context`."""
        text = text.decode(errors="ignore").encode()
        # Where the context would merge with the text, a neutral one has to do.
        for before in (context, b"0"):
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
            return _shape(spelling[-1:])
        return _shape(spelling.lstrip(b" _") if end else spelling)


def _shape(text: bytes) -> str:
    """What sort of character the text starts with."""
    if text[:1] == b" " and text[1:2].strip():
        return "space " + _shape(text[1:])
    if (first := text[:1]).isdigit():
        return "digit"
    if first.isalpha() or not first.isascii():
        return "capital" if first.isupper() else "letter"
    return "space" if not first.strip() else first.decode() if first in b"\"',.-_:" else "mark"


def _is_free(mask: Mask) -> bool:
    """Whether most tokens are allowed, as in prose or inside a string."""
    return 2 * int(np.count_nonzero(mask)) > len(mask)


def _fit(history: History, offset: int) -> int:
    """How many words of the name at this offset are in the message."""
    name = _OPTION.match(history.text_at(offset, LOOKAHEAD))
    return len(history.message.stems.intersection(stems(name[0]))) if name else 0
