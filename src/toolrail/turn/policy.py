"""What follows each attempt: a turn to deliver, another request, or a refusal.

`docs/conflicts.md` states these policies for users.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from toolrail.chat.conflicts import Conflict, ConflictError, Outcome
from toolrail.chat.conversation import Assistant, as_function
from toolrail.chat.errors import RequestError
from toolrail.chat.request import Attempt, TurnRequest
from toolrail.chat.turn import Finished, FinishReason
from toolrail.constraint import JsonAnswer
from toolrail.turn.corrections import (
    corrected,
    fills_from_messages,
    loses_values,
    means_no_tool,
    was_asked_for,
)
from toolrail.turn.expressions import says_the_same
from toolrail.turn.findings import Findings, review, usable_tools
from toolrail.turn.outcomes import as_conflicts, conflict_error, declined, tokens_of
from toolrail.turn.provenance import Provenance
from toolrail.turn.review import Problem, holds_answer
from toolrail.turn.telling import error_text, statement, told

MAX_TELLS = 2

Step = TurnRequest | Finished


class Policy:
    """One turn's attempts so far. `after` blocks, so it belongs on a thread."""

    def __init__(self, request: TurnRequest, max_retries: int, sources: Provenance) -> None:
        self._sources = sources
        self._request = self._last = request
        self._on_conflict = request.options.conflict_policy
        self._max_retries = max_retries
        self._turns: list[Finished] = []
        self._spent: Counter[str] = Counter()
        self._tells = 0
        self._is_forcing = request.options.has_own_sampler  # It draws from the constrained model.
        self._malformed: Findings | None = None
        self._meant: Findings | None = None  # The first attempt that showed what the model wants.

    def first_request(self) -> TurnRequest:
        if self._is_forcing:
            self._last = replace(self._request, attempt=Attempt(masked=True))
        return self._last

    @property
    def shows_attempt(self) -> bool:
        """False while the model is asked again, which the client doesn't follow."""
        return self._meant is None or self._is_forcing

    def is_clean(self, turn: Finished) -> bool:
        return not (self._turns or turn.unchecked or turn.fault or turn.refused_at is not None)

    def after(self, turn: Finished) -> Step:
        kept = len(self._last.attempt.kept)
        self._turns.append(turn)
        self._spent += tokens_of(turn.usage) - Counter(completion_tokens=kept)
        found = review(turn, self._last)
        is_redrawn = not (self._meant or found.problems)
        if is_redrawn and self._malformed and self._loses(self._malformed, turn):
            return self._decline(self._malformed)
        if self._is_forcing and (self._meant or not found.problems):
            return self._after_masks(found)
        return self._after_second(self._meant, found) if self._meant else self._after_first(found)

    def after_error(self, error: RequestError) -> Step:
        """A refusal of what we added, such as a prompt too long, must not hide the conflict."""
        if self._meant and not self.shows_attempt and error.status in (400, 413, 422):
            return self._persist(self._meant)
        raise error

    def _after_first(self, found: Findings) -> Step:
        turn, problems = found.turn, found.problems
        if found.is_malformed and turn.refused_at is None:
            self._malformed = self._malformed or found
            return self._mask(found)
        if not problems and not self._needs_masks(found):
            return self._deliver(turn, as_conflicts(found.repaired, "repaired"))
        self._meant = found
        is_form = not problems or found.is_malformed or self._is_wordy_answer(found)
        if is_form or self._on_conflict == "force":
            return self._mask(found)
        if self._on_conflict == "error":
            raise conflict_error(problems)
        if self._is_chat_where_a_call_is_required(found):
            return self._mask(found)
        is_slip = all(
            p.violation.keyword == "required" or p.meant_value is not None for p in problems
        )
        if is_slip and turn.refused_at is not None and not turn.is_unfinished:
            # Told of a slip, a small model asks the user. Masks have it try instead.
            attempt = Attempt(turn.steps[: turn.refused_at], masked=True)
            return self._ask(replace(self._request, attempt=attempt))
        if any(map(self._is_asked_for, problems)):
            return self._tell(found, found)
        is_plain_answer = not turn.message.calls and not isinstance(
            self._request.answer, JsonAnswer
        )
        if is_plain_answer or (turn.is_unfinished and self._is_due(found)):
            return self._mask(found)
        is_greedy = self._request.sampling.get("temperature") == 0
        return self._tell(found, found) if is_greedy else self._draw_again(found)

    def _needs_masks(self, found: Findings) -> bool:
        """Whether a turn that went on past a refusal can't be delivered, although it is valid."""
        options = self._request.options
        return found.turn.refused_at is not None and (
            found.turn.is_unfinished
            or options.stream_calls == "eager"  # What has begun to stream must go on as it began.
            or options.key_order == "declared"
            or (self._on_conflict == "force" and bool(found.repaired))
        )

    def _after_second(self, meant: Findings, found: Findings) -> Step:
        turn, message = found.turn, found.turn.message
        is_whole = not (found.problems or turn.reason in ("length", "refusal"))
        if is_whole and (correction := self._correction(meant, message)):
            due = as_conflicts(meant.repaired, "repaired") + as_conflicts(
                meant.problems, "corrected"
            )
            reason: FinishReason = "tool_calls" if correction.calls else "stop"
            return self._deliver(
                replace(meant.turn, message=correction, reason=reason, logprobs=()), due
            )
        if not self._tells:  # That was a second draw, and the model knows of no error yet.
            return self._tell(meant, meant)
        is_prose = found.is_malformed and turn.refused_at is None
        is_answer = self._request.answer and not is_prose and turn.reason != "refusal"
        if not (message.calls or turn.cut_call or turn.fault or is_answer):
            return self._persist(meant, words=turn)
        if found.problems and not found.is_malformed and self._tells < MAX_TELLS:
            return self._tell(meant, found)
        return self._persist(meant)

    def _after_masks(self, found: Findings) -> Step:
        if found.problems:
            return self._mask(found)
        meant = self._meant
        if meant and meant.turn.message.calls and found.turn.reason == "stop":
            return self._decline(meant, words=found.turn)
        outcome: Outcome = "forced"
        if meant and meant.is_malformed and not self._tells:
            if says_the_same(meant.turn, found.turn):
                outcome = "repaired"
            elif self._on_conflict == "error":
                raise conflict_error(meant.problems)
            elif self._on_conflict == "tell":
                return self._tell(meant, meant)
        masked = as_conflicts([*meant.repaired, *meant.problems], outcome) if meant else []
        return self._deliver(found.turn, masked or as_conflicts(found.repaired, "repaired"))

    def _correction(self, meant: Findings, second: Assistant) -> Assistant | None:
        if meant.turn.is_unfinished:
            return None
        tools, answer = usable_tools(meant.turn, self._request), self._request.answer
        first, problems, sources = meant.turn.message, meant.problems, self._sources
        made = corrected(first, problems, second, tools=tools, answer=answer, sources=sources)
        if made and self._last.attempt.masked and not fills_from_messages(problems, made, sources):
            return None  # Masks left the model no choice but to invent it.
        return made

    def _draw_again(self, meant: Findings) -> Step:
        """Above temperature 0, one draw of a made-up value is not yet what the model means."""
        if len(self._turns) >= self._max_retries:
            return self._tell(meant, meant)
        sampling = dict(self._request.sampling)
        if "seed" in sampling:
            sampling["seed"] = (sampling["seed"] - 1) % 2**63
        return self._ask(replace(self._request, sampling=sampling, attempt=Attempt(_start(meant))))

    def _tell(self, meant: Findings, found: Findings) -> Step:
        # A call that is due keeps one attempt for the masks.
        spare = self._max_retries - len(self._turns) + 1 - (self._tells and self._is_due(meant))
        if spare <= 0:
            return self._persist(meant)
        before = self._last if self._tells else self._request
        self._tells += 1
        say = partial(error_text, is_asked_for=self._is_asked_for)
        return self._ask(told(before, found.turn.message, found.problems, say))

    def _mask(self, found: Findings) -> Step:
        """Go back to where the masks were lifted. Where none were, draw from the same context."""
        if len(self._turns) > self._max_retries:
            said = statement(found.problems)
            message = f"The model wrote no valid turn in {len(self._turns)} attempts. {said}"
            conflicts = as_conflicts(self._meant.problems if self._meant else (), "declined")
            raise ConflictError(message, conflicts, code="regeneration_exhausted")
        turn, redraws = found.turn, self._last.attempt.redraws + 1
        if turn.refused_at is not None:
            attempt = Attempt(turn.steps[: turn.refused_at], masked=True)
        else:
            attempt = Attempt(_start(found), redraws, masked=True)
        return self._ask(replace(self._request, attempt=attempt), forces=True)

    def _ask(self, request: TurnRequest, *, forces: bool = False) -> TurnRequest:
        self._last, self._is_forcing = request, forces
        return request

    def _persist(self, meant: Findings, words: Finished | None = None) -> Step:
        """No correction is coming. `words` is the attempt in which the model said so."""
        is_strict = all(self._is_strict(problem) for problem in meant.problems)
        asked = (
            was_asked_for(p.violation, self._sources, strict=is_strict) for p in meant.problems
        )
        if self._is_due(meant) and not any(asked) and (is_strict or not words):
            return self._mask(meant)
        return self._decline(meant, words)

    def _decline(self, meant: Findings, words: Finished | None = None) -> Finished:
        turn = declined(self._request, meant.turn, meant.problems, words, len(_start(meant)))
        return self._deliver(turn, as_conflicts(meant.problems, "declined"))

    def _deliver(self, turn: Finished, conflicts: Sequence[Conflict]) -> Finished:
        usage = replace(turn.usage, cached_tokens=self._turns[0].usage.cached_tokens)
        report = replace(
            turn.report,
            conflicts=tuple(conflicts),
            retries=len(self._turns) - 1 + sum(each.report.retries for each in self._turns),
            discarded=dict(self._spent - tokens_of(usage)),
        )
        return replace(turn, usage=usage, report=report)

    def _loses(self, malformed: Findings, redrawn: Finished) -> bool:
        """A redraw may mend the form of an attempt, and must not change what it said."""
        texts = (problem.violation.value for problem in malformed.problems)
        is_guarded = self._on_conflict != "force" and redrawn.reason != "length"
        has_values = bool(redrawn.message.calls or self._request.answer)
        return (
            is_guarded
            and has_values
            and any(loses_values(text, redrawn.message, self._sources) for text in texts)
        )

    def _is_asked_for(self, problem: Problem) -> bool:
        return was_asked_for(problem.violation, self._sources)

    def _is_due(self, meant: Findings) -> bool:
        """Whether the client requires a call or a constrained answer, so that words won't do."""
        return self._request.tool_choice.mode == "required" or not meant.turn.message.calls

    def _is_strict(self, problem: Problem) -> bool:
        if problem.call is None:
            return not isinstance(answer := self._request.answer, JsonAnswer) or answer.strict
        tool = self._request.conversation.offered_tools().get(problem.call.name)
        return tool is not None and as_function(tool).strict

    def _is_chat_where_a_call_is_required(self, found: Findings) -> bool:
        """The client's choice of calling at all is obeyed, where masks can see to it."""
        tools, turn = usable_tools(found.turn, self._request), found.turn
        if self._request.tool_choice.mode != "required" or turn.refused_at is None:
            return False
        was_called = {
            c.name
            for m in self._request.conversation.messages
            if isinstance(m, Assistant)
            for c in m.calls
        }
        is_new = was_called.isdisjoint(call.name for call in turn.message.calls)
        return is_new and all(means_no_tool(p, tools, self._sources) for p in found.problems)

    def _is_wordy_answer(self, found: Findings) -> bool:
        """A right answer amid other words is a slip of form."""
        answer, message = self._request.answer, found.turn.message
        return bool(answer and found.problems and holds_answer(message.text, answer))


def _start(found: Findings) -> Sequence[object]:
    """The attempt's steps before the first part that has a problem."""
    parts = (problem.call.id if problem.call else None for problem in found.problems)
    turn = found.turn
    start = min((turn.unchecked.get(part, 0) for part in parts), default=0)
    return turn.steps[: start if turn.refused_at is None else min(start, turn.refused_at)]
