"""Right calls on BFCL under the default policy, beside masks alone and an agent's own retries.

    python benchmarks/conflict_accuracy.py BFCL_FOLDER --out results/conflict-accuracy

Decoding is greedy, and every arm answers the same items over one runtime. A run resumes.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

from toolrail.chat.conflicts import ConflictError
from toolrail.evals.bfcl import read_items
from toolrail.evals.bfcl_scoring import mistake
from toolrail.evals.judging import find_fault
from toolrail.evals.replies import Reply
from toolrail.evals.runner import Runner
from toolrail.evals.statistics import paired
from toolrail.evals.studies.conditions import is_valid
from toolrail.evals.studies.subject import Model

ARMS = ("tell", "force", "errors returned")


async def with_policy(subject, body, policy):
    try:
        return await subject.answer({**body, "toolrail": {"on_conflict": policy}})
    except ConflictError as error:
        return Reply(error=error.message)


async def with_errors_returned(subject, body):
    """As agent frameworks do: valid calls run, and each other gets its error, twice at most."""
    first = reply = await subject.answer(body, masked=False)
    messages, ran = list(body["messages"]), []
    for tries_left in (2, 1, 0):
        faults = [find_fault(call, body) for call in reply.calls]
        ran += [c for c, fault in zip(reply.calls, faults, strict=True) if not (fault or c in ran)]
        if not (any(faults) and tries_left):
            break
        ids = [f"call_{len(messages)}_{i}" for i in range(len(faults))]
        made = [
            {"id": id, "type": "function", "function": call.model_dump()}
            for id, call in zip(ids, reply.calls, strict=True)
        ]
        messages.append({"role": "assistant", "content": reply.content, "tool_calls": made})
        for id, fault in zip(ids, faults, strict=True):
            text = f"Error: {fault.detail}. Fix the errors and try again." if fault else "Done."
            messages.append({"role": "tool", "tool_call_id": id, "content": text})
        reply = await subject.answer({**body, "messages": messages}, masked=False)
    is_clean = reply is first and not any(faults)
    return first, first if is_clean else Reply(calls=tuple(ran))


async def answer(subject, task):
    body = task["body"]
    replies = {policy: await with_policy(subject, body, policy) for policy in ("tell", "force")}
    replies["free"], replies["errors returned"] = await with_errors_returned(subject, body)
    return {name: reply.model_dump() for name, reply in replies.items()}


def summarise(items, outcomes):
    right = {arm: {} for arm in ARMS}
    counts = Counter()
    for item, outcome in zip(items, outcomes, strict=True):
        replies = {name: Reply(**reply) for name, reply in outcome.items()}
        for arm in ARMS:
            right[arm][item.id] = float(mistake(item, replies[arm].calls) is None)
        counts.update(each.outcome for each in replies["tell"].conflicts)
        if is_valid(replies["free"], item.request()):
            counts["turns that were valid unconstrained"] += 1
            counts["of those, held up"] += bool(replies["tell"].conflicts)
    versus = {f"tell less {arm}": paired(right[arm], right["tell"]) for arm in ARMS[1:]}
    return {"right": {arm: sum(right[arm].values()) for arm in ARMS}, **versus, **counts}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--items", type=int, default=300)
    parser.add_argument("--skip", type=int, default=0, help="Items that were used for tuning.")
    parser.add_argument("--concurrency", type=int, default=8)
    parser.add_argument("flags", nargs="*", help="For the runtime, after --.")
    options = parser.parse_intermixed_args()
    wanted = [item for item in read_items(options.folder) if item.wants_call]
    items = wanted[options.skip :][: options.items]
    tasks = [{"body": {**item.request(), "temperature": 0, "max_tokens": 384}} for item in items]
    model = Model(options.model, engine_args=options.flags)
    outcomes = Runner(options.out, options.concurrency).run(
        tasks, model.source, model.worker(answer)
    )
    print(json.dumps(summarise(items, outcomes), indent=2))


if __name__ == "__main__":
    main()
