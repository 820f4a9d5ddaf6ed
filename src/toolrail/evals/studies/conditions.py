"""The ways of decoding that the quality study compares. A new sampler is a new `Condition`."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping

from toolrail.chat.errors import RequestError
from toolrail.errors import BudgetError, SchemaError
from toolrail.evals.judging import find_fault
from toolrail.evals.replies import Reply
from toolrail.evals.studies.subject import Subject, turn_request
from toolrail.files import Json

MAX_ATTEMPTS = 4
RETRY_TEMPERATURE = 0.7  # At least, or a greedy retry would only repeat itself.


class Trial:
    """One request, seed included, that every condition answers."""

    def __init__(self, subject: Subject, body: Json) -> None:
        self.subject = subject
        self.body = body
        self._unconstrained: Reply | None = None

    async def unconstrained(self) -> Reply:
        if self._unconstrained is None:
            self._unconstrained = await self.subject.answer(self.body, masked=False)
        return self._unconstrained


Condition = Callable[[Trial], Awaitable[Reply]]


async def masked(trial: Trial) -> Reply:
    return await trial.subject.answer(trial.body)


async def retry(trial: Trial) -> Reply:
    """What a careful client does without masks: validate, and ask again."""
    replies = [await trial.unconstrained()]
    seeds = random.Random(trial.body["seed"])
    temperature = max(trial.body["temperature"], RETRY_TEMPERATURE)
    while len(replies) < MAX_ATTEMPTS and is_valid(replies[-1], trial.body) is False:
        again = {**trial.body, "seed": seeds.getrandbits(31), "temperature": temperature}
        replies.append(await trial.subject.answer(again, masked=False))
    cost = {
        "attempts": len(replies),
        "tokens": sum(reply.tokens or 0 for reply in replies),
        "seconds": sum(reply.seconds for reply in replies),
    }
    return replies[-1].model_copy(update=cost)


QUALITY: Mapping[str, Condition] = {
    "unconstrained": Trial.unconstrained,
    "masked": masked,
    "retry": retry,
}


def is_valid(reply: Reply, request: Json) -> bool | None:
    """Whether all of its calls are readable and valid. None if it makes none, or is cut."""
    if not reply.tries_to_call or reply.finish_reason == "length":
        return None
    return not reply.has_markup and not any(find_fault(call, request) for call in reply.calls)


async def run_trial(conditions: Mapping[str, Condition], subject: Subject, task: Json) -> Json:
    """Each condition's reply. Half of the trials run them backwards, so order favours none."""
    trial, replies = Trial(subject, task["body"]), {}
    try:
        prompt = await asyncio.to_thread(subject.planner.prompt, turn_request(trial.body))
        await subject.prefill(prompt.tokens)
    except (RequestError, SchemaError, ValueError) as error:
        return {"error": str(error)}
    for name in list(conditions)[:: -1 if trial.body["seed"] % 2 else 1]:
        try:
            replies[name] = await conditions[name](trial)
        except (RequestError, SchemaError, BudgetError) as error:
            replies[name] = Reply(error=str(error))
    return {"replies": {name: replies[name].model_dump() for name in conditions}}
