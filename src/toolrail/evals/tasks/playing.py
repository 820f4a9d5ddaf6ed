"""The agent's loop: each turn of the scripted user, and the model's steps until it answers."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from toolrail.client.endpoint import Endpoint
from toolrail.evals.judging import find_fault
from toolrail.evals.replies import Call, Reply
from toolrail.evals.runner import Work
from toolrail.evals.sending import sender
from toolrail.evals.tasks.scoring import Referee
from toolrail.evals.tasks.worlds import Action, Result, Task
from toolrail.files import Json


@dataclass(frozen=True, slots=True)
class Arm:
    """One of the ways of running the model that are compared."""

    endpoint: Endpoint
    validates: bool = False
    """As agent frameworks do, a call that breaks its schema gets the error and is not run."""


@asynccontextmanager
async def player(
    arms: dict[str, Arm], tasks: dict[str, Task], max_steps: int
) -> AsyncIterator[Work]:
    async def work(job: Json) -> Json:
        name = job["arm"]
        return await play(tasks[job["task"]], senders[name], arms[name].validates, max_steps)

    async with AsyncExitStack() as stack:
        senders = {
            name: await stack.enter_async_context(sender(arm.endpoint))
            for name, arm in arms.items()
        }
        yield work


async def play(task: Task, send: Work, validates: bool, max_steps: int) -> Json:
    """Each turn's steps and verdict, or the `error` of an outage."""
    referee, turns = Referee(task), []
    messages: list[Json] = []
    body = {"messages": messages, "tools": task.tools, "temperature": 0}

    def answer(call: Call) -> Result:
        if validates and (fault := find_fault(call, body)):
            return Result(f"Error: {fault.detail}. Fix the errors and try again.", failed=True)
        if (arguments := call.parsed()) is None:
            return Result("Error: the arguments are not a JSON object.", failed=True)
        return referee.run(Action(call.name, arguments))

    for turn in task.turns:
        messages += turn.messages
        steps = []
        for _ in range(max_steps):
            reply = Reply.model_validate(outcome := await send(body))
            if reply.outage:
                return {"error": reply.error}
            results = [answer(call) for call in reply.calls]
            steps.append({"reply": outcome, "results": [each._asdict() for each in results]})
            if not reply.error:
                messages += _as_messages(reply, results, first_id=len(messages))
            if not reply.calls:
                break
        verdict = referee.end_turn(turn, is_finished=not (reply.calls or reply.error))
        turns.append({**verdict, "steps": steps})
    return {"turns": turns}


def _as_messages(reply: Reply, results: list[Result], first_id: int) -> list[Json]:
    # Ids are our own, so that arms which agree send the same bytes. Mistral wants nine characters.
    ids = [f"call{first_id + at:05}" for at in range(len(results))]
    calls = [
        {"id": id, "type": "function", "function": call.model_dump()}
        for id, call in zip(ids, reply.calls, strict=True)
    ]
    return [
        {"role": "assistant", "content": reply.content, **({"tool_calls": calls} if calls else {})},
        *(
            {"role": "tool", "tool_call_id": id, "content": result.text}
            for id, result in zip(ids, results, strict=True)
        ),
    ]
