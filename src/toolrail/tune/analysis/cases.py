"""Exchanges gathered by their prompt, with what later turns say about their calls."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from toolrail.chat.conversation import Assistant, Conversation, System, User
from toolrail.chat.history import Round, failed_calls, in_rounds
from toolrail.chat.request import TurnRequest
from toolrail.evals.replies import Call, Reply
from toolrail.files import Json
from toolrail.tune.analysis.traffic import Exchange, prompt_body, reply_of
from toolrail.tune.instructions import Check, find_checks

# The APIs' defaults for these differ, and they don't change which answer is right.
_THINKING = ("reasoning_effort", "thinking")


@dataclass(slots=True)
class Case:
    """One prompt, and every answer to it."""

    id: str
    turn: TurnRequest
    request: Json
    exchanges: list[Exchange] = field(default_factory=list)
    references: list[Exchange] = field(default_factory=list)
    tool_errors: dict[str, str] = field(default_factory=dict)
    """What a tool answered, by `call_key`, where that was an error."""
    retries: list[tuple[Reply, Reply]] = field(default_factory=list)
    """A turn that a tool refused, and the next, which called the same tools with success."""

    def checks(self) -> tuple[Check, ...]:
        """The system's instructions, and the user's latest, which overrule them."""
        messages = self.turn.conversation.messages
        standing = find_checks("\n".join(m.text for m in messages if isinstance(m, System)))
        latest = find_checks(next((m.text for m in messages[::-1] if isinstance(m, User)), ""))
        overruled = {check.kind for check in latest} - {"includes", "excludes"}
        kept = (check for check in standing if check.kind not in overruled)
        return tuple(dict.fromkeys((*kept, *latest)))


def gather(exchanges: Sequence[Exchange], references: Sequence[Exchange]) -> list[Case]:
    cases: dict[str, Case] = {}

    def case_of(turn: TurnRequest) -> Case:
        request = prompt_body(turn)
        asked = {key: value for key, value in request.items() if key not in _THINKING}
        id = digest({**asked, "messages": list(map(_essence, request["messages"]))})
        return cases.setdefault(id, Case(id, turn, request))

    for exchange in references:
        case_of(exchange.turn).references.append(exchange)
    for exchange in exchanges:
        case_of(exchange.turn).exchanges.append(exchange)
        for turn, failed, following in _refused_turns(exchange.turn):
            case, reply = case_of(turn), reply_of([failed.turn])
            for position in failed_calls(failed):
                case.tool_errors[call_key(reply.calls[position])] = failed.results[position].text
            if following and (retry := (reply, reply_of([following.turn]))) not in case.retries:
                case.retries.append(retry)
    return list(cases.values())


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def call_key(call: Call) -> str:
    parsed = call.parsed()
    return json.dumps([call.name, call.arguments if parsed is None else parsed], sort_keys=True)


def _essence(message: Json) -> object:
    """Without the ids of calls, which are random, and without reasoning."""
    calls = [call_key(Call(**call["function"])) for call in message.get("tool_calls", ())]
    return message["role"], message["content"], calls


def _refused_turns(turn: TurnRequest) -> Iterator[tuple[TurnRequest, Round, Round | None]]:
    """Each turn in the history with a failed call: its request, itself, and a retry that worked."""
    messages = turn.conversation.messages
    for entry, following in pairwise([*in_rounds(messages), None]):
        if not isinstance(entry, Round) or not failed_calls(entry):
            continue
        first = entry.turn.calls[0]
        start = next(
            i for i, m in enumerate(messages) if any(c is first for c in getattr(m, "calls", ()))
        )
        while start and isinstance(messages[start - 1], Assistant):
            start -= 1  # The Responses API sends a turn as several messages.
        if start:
            earlier = Conversation(messages[:start], turn.conversation.tools)
            retry = following if isinstance(following, Round) else None
            yield replace(turn, conversation=earlier), entry, _if_mended(entry, retry)


def _if_mended(failed: Round, retry: Round | None) -> Round | None:
    if retry is None or failed_calls(retry) or len(retry.results) < len(retry.turn.calls):
        return None
    before, after = (sorted(call.name for call in each.turn.calls) for each in (failed, retry))
    return retry if before == after else None
