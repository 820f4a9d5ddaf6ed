"""Whether a model reaches the right tool with all of BFCL's deferred, and what a search costs.

    python benchmarks/search.py BFCL_FOLDER --out results/search

Decoding is greedy, and a turn that begins with prose is stopped as making no call. A run resumes.
With `--items 0` it needs no model, and gives the retriever's figures.
"""

import argparse
import json
import statistics
import time
from contextlib import aclosing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

from toolrail.chat.conflicts import ConflictError
from toolrail.chat.turn import CallOpened, Content, Finished, Started
from toolrail.evals.bfcl import read_items, wire_name
from toolrail.evals.runner import Runner
from toolrail.evals.studies.subject import Model, turn_request
from toolrail.generation.local import LocalGenerator
from toolrail.schema import read_tools
from toolrail.turn.loop import run_turn
from toolrail.turn.search import searcher
from toolrail.turn.search.index import index_of

ONE_CALL = ("simple_python", "multiple", "live_simple", "live_multiple")
CONDITIONS = ("deferred", "search-only", "alone")
MAX_PROSE_TOKENS = 12
# BFCL's irrelevant requests only lack a tool among their own few. These need none at all.
NO_TOOL = (
    "Hello!",
    "Thanks, that was all I needed.",
    "Write a haiku about autumn rain.",
    "What is the opposite of generous?",
    "Explain in one sentence why the sky is blue.",
    "Fix the grammar: she don't like apples.",
    "Suggest a name for my grey kitten.",
    "I had a long day and I'm tired.",
    "What does the idiom 'break the ice' mean?",
    "Make this more polite: give me the report now.",
    "What is the difference between a list and a tuple in Python?",
    "Tell me a short bedtime story about a fox.",
    "How do I apologise to a friend?",
    "Give me three words that rhyme with light.",
    "Are you a person or a program?",
    "Why do people find it hard to save money?",
    "Write two lines for my sister's birthday card.",
    "Is a tomato a fruit or a vegetable?",
    "What makes a good job interview answer?",
    "Continue the sentence: once the music stopped,",
)


class Enough(Exception):
    pass


class Watched(LocalGenerator):
    """Notes what the model does on the way, and ends a turn of prose early."""

    def __init__(self, subject):
        super().__init__("", subject.planner, subject.runtime)
        self.outcome = {"opened": None, "called": None, "searches": 0}

    async def generate(self, request):
        prose = 0
        async with aclosing(super().generate(request)) as events:
            async for event in events:
                if isinstance(event, Started):
                    self.outcome.setdefault("first prompt", event.prompt_tokens)
                elif isinstance(event, CallOpened) and event.name == "tool_search":
                    self.outcome["searches"] += 1
                elif isinstance(event, CallOpened):
                    self.outcome["opened"] = self.outcome["opened"] or event.name
                if (prose := prose + isinstance(event, Content)) > MAX_PROSE_TOKENS:
                    raise Enough
                yield event


async def answer(tools, subject, task):
    offered = [{**tool, "defer_loading": True} for tool in tools.values()]
    offered = [tools[task["right"]]] if task["condition"] == "alone" else offered
    body = {"messages": task["messages"], "tools": offered, "temperature": 0, "max_tokens": 192}
    watched = Watched(subject)
    with suppress(Enough, ConflictError):
        async for event in run_turn(watched, turn_request(body)):
            if isinstance(event, Finished) and event.message.calls:
                watched.outcome["called"] = event.message.calls[0].name
    return watched.outcome


def all_tools(folder):
    """BFCL reuses names. Each stands for its first definition, in an item that wants a call."""
    tools = {}
    for item in sorted(read_items(folder), key=lambda item: not item.wants_call):
        for tool in item.request().get("tools", ()):
            tools.setdefault(tool["function"]["name"], tool)
    return tools


def right_tool(item):
    (name,) = item.expected[0]
    return wire_name(name)


def recall(tools, items):
    index = index_of(read_tools(tools.values()))
    found = [index.by_words(item.messages[-1]["content"]) for item in items]
    pairs = list(zip(map(right_tool, items), found, strict=True))
    return {
        "items": len(items),
        "first": sum(names[:1] == (right,) for right, names in pairs),
        "loaded": sum(right in names for right, names in pairs),
        "mean tools loaded": round(statistics.mean(map(len, found)), 1),
    }


def milliseconds(work, *arguments):
    started = time.process_time()
    work(*arguments)
    return round(1000 * (time.process_time() - started), 1)


def speed(tools, items, count=10_000):
    """Processor time, over copies of the tools under other names."""
    originals = read_tools(tools.values())
    copies = (replace(t, name=f"{t.name}_{n}") for n in range(count) for t in originals)
    many = {tool.name: tool for tool, _ in zip(copies, range(count), strict=False)}
    figures = {stage: milliseconds(index_of, many.values()) for stage in ("index", "find it again")}
    index = index_of(many.values())
    patterns = ["weather", "^get_.*price", "hotel|flight", r"\bno such \w+ here"]
    for kind, search, queries in (
        ("words", index.by_words, [item.messages[-1]["content"] for item in items[:200]]),
        ("pattern", index.by_pattern, patterns),
    ):
        times = [milliseconds(search, query) for query in queries]
        figures[kind] = {"median": statistics.median(times), "most": max(times)}
    return figures


def accuracy(options, condition, tools, items):
    asked = [(item.messages, right_tool(item)) for item in items]
    if condition != "alone":
        asked += [([{"role": "user", "content": text}], None) for text in NO_TOOL]
    tasks = [{"messages": m, "right": right, "condition": condition} for m, right in asked]
    model = Model(options.model, engine_args=options.flags)
    source = {**model.source, "tools": sorted(tools)}
    runner = Runner(options.out / condition)
    no_matches = patch.object(searcher, "with_best_matches", lambda messages, _: messages)
    with no_matches if condition == "search-only" else nullcontext():
        outcomes = runner.run(tasks, source, model.worker(partial(answer, tools)))
    wanted, idle = outcomes[: len(items)], outcomes[len(items) :]
    pairs = list(zip(wanted, map(right_tool, items), strict=True))
    prompts = [outcome["first prompt"] for outcome in wanted]
    return {
        "right call delivered": sum(outcome["called"] == right for outcome, right in pairs),
        "right call begun": sum(outcome["opened"] == right for outcome, right in pairs),
        "no call": sum(outcome["called"] is None for outcome in wanted),
        "turns with a search": sum(outcome["searches"] > 0 for outcome in wanted),
        "first prompt": {"median": statistics.median(prompts), "most": max(prompts)},
        f"false calls in {len(idle)}": sum(outcome["called"] is not None for outcome in idle),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("results/search"))
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--items", type=int, default=100, help="Tuning used items 100 to 599.")
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    parser.add_argument("flags", nargs="*", help="For the runtime, after --.")
    options = parser.parse_intermixed_args()
    tools, items = all_tools(options.folder), read_items(options.folder, ONE_CALL)
    if asked := items[: options.items]:
        figures = {each: accuracy(options, each, tools, asked) for each in options.conditions}
    else:
        figures = {"recall": recall(tools, items[:100]), "on the rest": recall(tools, items[600:])}
        figures["milliseconds for 10,000 tools"] = speed(tools, items)
    print(json.dumps({"tools": len(tools), **figures}, indent=2))


if __name__ == "__main__":
    main()
