"""The one loop: make an attempt, review it, and deliver it or go again."""

from __future__ import annotations

from contextlib import aclosing
from dataclasses import replace
from functools import partial

from toolrail.chat.conversation import Conversation
from toolrail.chat.errors import RequestError
from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import Finished
from toolrail.generation.interface import Generator
from toolrail.generation.once import OncePerRequest
from toolrail.pacing import off_loop
from toolrail.turn.policy import Policy
from toolrail.turn.provenance import Provenance
from toolrail.turn.relay import Relay
from toolrail.turn.rules.policy import RulePolicy
from toolrail.turn.search.rounds import Events, Generate, run_rounds
from toolrail.turn.telling import with_answer_shown

FEW_MESSAGES = 256


def _shown_and_sources(request: TurnRequest) -> tuple[Conversation, Provenance]:
    return with_answer_shown(request).conversation, Provenance.of(request.conversation)


def _is_short(request: TurnRequest) -> bool:
    return request.answer is None and len(request.conversation.messages) <= FEW_MESSAGES


_prepare = OncePerRequest(_shown_and_sources, is_quick=_is_short)


def run_turn(generator: Generator, request: TurnRequest) -> Events:
    """The events of a turn that passed the review. Closing this stops the work."""
    run_attempts = partial(_run_attempts, generator.max_retries)
    if deferral := request.deferred_tools():
        return run_rounds(run_attempts, generator.generate, request, deferral)
    return run_attempts(generator.generate, request)


async def _run_attempts(max_retries: int, generate: Generate, request: TurnRequest) -> Events:
    shown, sources = await _prepare(request)
    kind = RulePolicy if request.all_rules else Policy
    policy = kind(replace(request, conversation=shown), max_retries, sources)
    relay = Relay(request)
    step: TurnRequest | Finished = policy.first_request()
    while isinstance(step, TurnRequest):
        try:
            async with aclosing(generate(step)) as events:
                async for event in events:
                    if isinstance(event, Finished):
                        turn = event
                    elif policy.shows_attempt:
                        for passed in relay.feed(event):
                            yield passed
        except RequestError as error:
            step = await off_loop(policy.after_error, error)
            continue
        if policy.is_clean(turn):
            step = turn
        else:
            relay.discard(turn.message.text if policy.shows_attempt else None)
            step = await off_loop(policy.after, turn)  # Reviews it, and decides.
    for event in relay.settle(step):
        yield event
