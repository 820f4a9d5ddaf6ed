"""Where a call's forward passes go, counted by replaying known answers. It needs no model.

    python benchmarks/drafts.py DATA [--items N]

BFCL's items are split by their tools. fit_drafts.py learns from one part. The clues were designed
on the start of the other, which is reported here, and speed.py times the rest.
"""

import argparse
import zlib
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from workloads import first_answer

import toolrail
from toolrail.evals.bfcl import read_items, wire_name
from toolrail.formats import get_format
from toolrail.runtimes.drafts import Drafter
from toolrail.runtimes.drafts.chances import Chances
from toolrail.schema import Tool, read_tools

MODEL = "ibm-granite/granite-4.0-350m"
CATEGORIES = ("simple_python", "multiple", "parallel", "live_simple")
PASS_COST, DRAFT_TOKENS = 8, 48
REPORTED = 200


@dataclass(frozen=True)
class Turn:
    prompt: list[int]
    constraint: toolrail.Constraint
    output: list[int]
    format: str
    tools: list[Tool]


class Text:
    """The model's tokenizer and template, without its weights."""

    def __init__(self, model=MODEL):
        from transformers import AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.vocabulary = toolrail.Vocabulary.from_tokenizer(self.tokenizer)
        self.encode = partial(self.tokenizer.encode, add_special_tokens=False)

    def drafter(self, pass_cost=PASS_COST):
        return Drafter(self.vocabulary, self.encode, DRAFT_TOKENS, pass_cost)

    def turn(self, body, said="", format="hermes"):
        messages, tools = body["messages"], body["tools"]
        prompt = self.tokenizer.apply_chat_template(
            messages, tools=tools, add_generation_prompt=True, tokenize=False
        )
        constraint = toolrail.compile_tools(tools, self.vocabulary, format, body.get("tool_choice"))
        output = [*self.encode(said), self.vocabulary.end_tokens[0]]
        return Turn(self.encode(prompt), constraint, output, format, read_tools(tools))


def is_held_back(function):
    return zlib.crc32(wire_name(function["name"]).encode()) % 2 == 1


def held_back(data):
    found = read_items(Path(data) / "bfcl", CATEGORIES)
    return [item for item in found if all(map(is_held_back, item.functions))]


def unseen(data):
    """The held-back items that this script's own report doesn't show either."""
    return held_back(data)[REPORTED:]


def answered(text, item, format="hermes"):
    calls = [
        (wire_name(name), first_answer(options), index)
        for index, call in enumerate(item.expected)
        for name, options in call.items()
    ]
    return text.turn(item.request(), get_format(format).render_calls(calls), format)


def is_valid(turn):
    return all(map(turn.constraint.matcher().accept, turn.output))


def replay(drafter, turn, constrained=True, batch_size=1):
    """Each pass's draft, and the place in the output where the pass ended."""
    matcher = turn.constraint.matcher() if constrained else None
    history, done = drafter.new_history("", turn.tools if constrained else ()), 0
    history.extend(turn.prompt)
    while done < len(turn.output):
        draft = drafter.draft(history, matcher, DRAFT_TOKENS, batch_size)
        chosen = []
        for token, guess in zip(turn.output[done:], [*draft.tokens, None], strict=False):
            chosen.append(token)
            assert matcher is None or matcher.accept(token)
            if token != guess:
                break
        drafter.learn(draft, chosen)
        history.extend(chosen)
        done += len(chosen)
        yield draft, done - 1, len(chosen) - 1
    drafter.remember(turn.output, "")


def part_of_call(before, token):
    """What a token of a Hermes call decides."""
    call = before.rpartition(b"<tool_call>")[2]
    if not before.count(b"<tool_call>") > before.count(b"</tool_call>"):
        return "opening a call, or ending the turn"
    if b'"arguments"' not in call:
        return "the tool's name"
    if call.rstrip(b' "[').endswith(b":"):
        return "the start of a value"
    if call.count(b'"') % 2 and call.rpartition(b'"')[0].endswith((b"{", b", ")):
        return "a key"
    return "a value's end, or closing" if set(token) & set(b'",}]') else "inside a value"


def profile(text, turns):
    """Print why each pass ended."""
    spellings, chances = text.vocabulary.token_bytes, Chances()
    tokens = sum(len(turn.output) for turn in turns)
    print(f"{len(turns)} held-back turns, of {tokens / len(turns):.1f} tokens")
    for constrained in (False, True):
        drafter = text.drafter()
        parts, causes, fed = Counter(), Counter(), 0
        for turn in turns:
            for draft, place, accepted in replay(drafter, turn, constrained):
                token, fed = turn.output[place], fed + 1 + len(draft.tokens)
                before = b"".join(spellings[each] for each in turn.output[:place])
                parts[part_of_call(before, spellings[token])] += 1
                odds = chances.of(draft.candidates[accepted])
                ranked = [*sorted(odds, key=odds.get, reverse=True), token]
                rank = ("the first", "the second", "a later")[min(ranked.index(token), 2)]
                cause = f"{rank} candidate" if token in odds else "no candidate"
                causes["the last token" if place + 1 == len(turn.output) else cause] += 1
        passes = parts.total()
        print(
            f"{'With' if constrained else 'Without'} the constraint: {passes / len(turns):.2f} "
            f"passes and {fed / len(turns):.1f} fed tokens a turn, {tokens / passes:.2f} a pass"
        )
    for title, counts in (("Passes a turn that end at", parts), ("The token there was", causes)):
        print(
            title, *(f"{n / len(turns):6.2f} {what}" for what, n in counts.most_common()), sep="\n"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--items", type=int, default=REPORTED)
    options = parser.parse_args()
    text = Text()
    turns = [answered(text, item) for item in held_back(options.data)[: options.items]]
    profile(text, list(filter(is_valid, turns)))


if __name__ == "__main__":
    main()
