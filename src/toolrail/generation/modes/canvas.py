"""The mode for a runtime that fills a canvas: an automaton in place of masks, and refusals."""

from __future__ import annotations

import hashlib
import threading
from dataclasses import replace

from cachetools import LRUCache

from toolrail.chat.conversation import Grammar
from toolrail.chat.errors import RequestError
from toolrail.chat.request import TurnRequest
from toolrail.constraint import ChoiceAnswer, Constraint
from toolrail.constraint.syntax.turns import start_after
from toolrail.errors import BudgetError, SchemaError
from toolrail.generation.modes.masked import masked_mode
from toolrail.generation.modes.mode import Mode, TurnSetting
from toolrail.generation.sources import TurnSource
from toolrail.runtimes.interface import Sampling
from toolrail.sampling.automaton_position import AutomatonPosition
from toolrail.schema.notes import Note
from toolrail.vocabulary import Vocabulary

KEPT_AUTOMATA = 32
"""An agent offers the same tools in every turn, and an automaton takes as long as a pass or two."""

_CUT_OFFS = ("top_p", "top_k", "min_p")
_PENALTIES = ("frequency_penalty", "presence_penalty", "repetition_penalty")


class NoAutomatonError(RequestError):
    """The turn's constraint has no automaton within the limits."""

    def __init__(self, reason: str, param: str) -> None:
        message = f"The diffusion runtime can't enforce this request: {reason}."
        super().__init__(message, param=param, code="invalid_schema")
        self.reason = reason


class Canvas:
    def __init__(self, size: int) -> None:
        self.size = size
        # Each key has an automaton, or the reason why there is none.
        self._automata: LRUCache[bytes, AutomatonPosition | str] = LRUCache(KEPT_AUTOMATA)
        self._lock = threading.Lock()

    def mode(self, setting: TurnSetting, constraint: Constraint) -> Mode:
        start = self._start(setting.source, constraint)
        masked, closes = masked_mode(setting, constraint), setting.closes
        notes = (*masked.notes, *start.automaton.notes)
        return replace(masked, notes=notes, automaton_position=replace(start, closes=closes))

    def _start(self, source: TurnSource, constraint: Constraint) -> AutomatonPosition:
        if (needed := constraint.min_tokens) > self.size:
            message = f"The shortest valid turn {self._shortfall(needed)}."
            raise RequestError(message, param="max_tokens", code="budget_too_small")
        essence = replace(source, prompt=start_after(source.prompt, source.format).name)
        key = hashlib.sha256(ascii(essence).encode()).digest()
        with self._lock:
            found = self._automata.get(key)
        try:
            found = found or AutomatonPosition.of(constraint, loose=True)
        except SchemaError as error:
            found = error.reason.partition(", or raise")[0]
        with self._lock:
            self._automata[key] = found
        if isinstance(found, str):
            raise NoAutomatonError(found, "response_format" if source.answer else "tools")
        return found

    def admit(self, source: TurnSource, vocabulary: Vocabulary, *, builds: bool) -> None:
        """Raises unless a call to the source's one tool fits; if `builds`, has an automaton too."""
        constraint, name = source.compile(vocabulary), source.tools[0].name
        try:
            if (needed := constraint.min_tokens) > self.size:
                raise BudgetError(f"its shortest call {self._shortfall(needed)}")
            if builds:
                self._start(source, constraint)
        except BudgetError as error:
            raise SchemaError(str(error), tool=name) from None
        except NoAutomatonError as error:
            raise SchemaError(error.reason, tool=name) from None

    def _shortfall(self, needed: int) -> str:
        return f"needs {needed} tokens, and this server's --canvas holds {self.size}"

    def notes(self, request: TurnRequest) -> list[Note]:
        notes = []
        if (request.max_tokens or 0) > self.size:
            how = f"a turn has at most the {self.size} tokens of this server's canvas"
            notes.append(Note(None, "", "max_tokens", how, "narrowed"))
        if isinstance(request.answer, ChoiceAnswer):
            how = "the diffusion runtime draws an option, and gives no probabilities"
            notes.append(Note(None, "", "choice", how, "interpreted"))
        return notes


def check_request(request: TurnRequest, sampling: Sampling) -> None:
    if isinstance(request.answer, Grammar):
        raise grammar_refusal("structured_outputs")
    plain = Sampling()
    # Cut-offs can't change a greedy choice.
    for name in (*(_CUT_OFFS if sampling.temperature else ()), *_PENALTIES):
        if getattr(sampling, name) != getattr(plain, name):
            why = (
                "cutting each position's tail could leave no valid output"
                if name in _CUT_OFFS
                else "its tokens are not written in order"
            )
            raise RequestError(f"The diffusion runtime takes no {name}: {why}.", param=name)


def grammar_refusal(param: str) -> RequestError:
    message = "The diffusion runtime takes no grammar; use a schema or structured_outputs.regex."
    return RequestError(message, param=param)
