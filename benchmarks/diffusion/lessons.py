"""Training examples for tool calls, made from BFCL items that share nothing with a held-out set.

A few hundred real items are soon learnt by heart. So their values are swapped for others, in the
question and the answer alike, and more questions are generated from the tools' own descriptions.
"""

import random
import re
from collections import defaultdict
from dataclasses import dataclass

from toolrail.evals.bfcl import as_tool, wire_name

REFUSAL = " None of these tools can do that."
OPENINGS = ("{}", "{}", "Can you {}", "Please {}", "I want to {}", "I need to {}", "Help me {}")
PHRASES = (
    *("with {key} {value}", "with a {key} of {value}", "for the {key} {value}"),
    *("where the {key} is {value}", "given a {key} of {value}", "and {key} {value}"),
)
TEXT_PHRASES = ("for {value}", "in {value}", "of {value}", "for the {value} {key}")
NUMBER_PHRASES = ("with {value} {key}", "for {value} {key}", "and {value} {key}")


@dataclass(frozen=True)
class Lesson:
    question: str
    functions: list[dict]
    calls: list[tuple[str, dict]]
    """Empty if the answer is `REFUSAL`."""

    def request(self):
        tools = [{"type": "function", "function": function} for function in self.functions]
        return {"messages": [{"role": "user", "content": self.question}], "tools": tools}


class Lessons:
    """`draw` never returns a question or a tool name of the held-out items."""

    def __init__(self, items, held_out):
        names = {wire_name(f["name"]).lower() for item in held_out for f in item.functions}
        questions = {item.messages[-1]["content"] for item in held_out}
        self.real, functions = defaultdict(list), {}
        self._values = defaultdict(list)  # By key, and under None all of them.
        for item in items:
            lesson = real_lesson(item)
            if lesson.question in questions:
                continue
            kept = {f["name"]: f for f in lesson.functions if f["name"].lower() not in names}
            functions |= kept
            if lesson.calls and all(name in kept for name, _ in lesson.calls):
                called = [kept[name] for name in dict(lesson.calls)]
                self.real[item.category].append(Lesson(lesson.question, called, lesson.calls))
                self._remember(lesson.calls)
        self.functions = [f for f in functions.values() if 0 < len(_properties(f)) <= 6]
        self._values = {key: sorted(set(values)) for key, values in self._values.items()}

    def _remember(self, calls):
        for _, arguments in calls:
            for key, value in arguments.items():
                if isinstance(value, str) and 1 < len(value) < 24:
                    self._values[key].append(value)
                    self._values[None].append(value)

    def draw(self, rng: random.Random) -> Lesson:
        if rng.random() < 0.45:
            lesson = self._generated(rng)
        else:  # By the root of its size, or the largest category would be nearly all.
            groups = list(self.real.values())
            (group,) = rng.choices(groups, [len(group) ** 0.5 for group in groups])
            lesson = self._varied(rng.choice(group), rng)
        others = rng.sample(self.functions, rng.choice((0, 0, 0, 1, 1, 2)))
        others = [f for f in others if f["name"] not in dict(lesson.calls)]
        if others and rng.random() < 0.03:
            return Lesson(lesson.question, others, [])
        functions = [*lesson.functions, *others]
        rng.shuffle(functions)
        return Lesson(lesson.question, functions, lesson.calls)

    def _varied(self, lesson, rng):
        """The lesson with other values wherever the question spells one out."""
        question, swaps = lesson.question, {}

        def swap(key, value, schema):
            nonlocal question
            if isinstance(value, list):
                return [swap(key, item, schema.get("items", {})) for item in value]
            if isinstance(value, bool | dict | None) or "enum" in schema or value == "":
                return value
            if value not in swaps:
                place = re.compile(rf"(?<![\w.]){re.escape(str(value))}(?!\w|[.,]\d)")
                swaps[value] = value
                if place.search(question) and rng.random() < 0.7:
                    swaps[value] = self._like(key, value, rng)
                    question = place.sub(lambda _: str(swaps[value]), question)
            return swaps[value]

        schemas = {function["name"]: _properties(function) for function in lesson.functions}
        calls = [
            (name, {key: swap(key, value, schemas[name][key]) for key, value in arguments.items()})
            for name, arguments in lesson.calls
        ]
        return Lesson(question, lesson.functions, calls)

    def _like(self, key, value, rng):
        if isinstance(value, str):
            return self._text(key, rng)
        if isinstance(value, float):
            return round(rng.uniform(0, rng.choice((1, 10, 100))), rng.choice((1, 2)))
        if 1500 < value < 2100:
            return rng.randint(1800, 2030)
        return rng.randint(1, rng.choice((9, 30, 99))) * rng.choice((1, 1, 1, 10, 1000))

    def _text(self, key, rng):
        known = self._values.get(key, ())
        return rng.choice(known if len(known) > 3 and rng.random() < 0.6 else self._values[None])

    def _generated(self, rng):
        """A tool's description as a request, with a phrase for each argument."""
        function = rng.choice(self.functions)
        required = function["parameters"].get("required", ())
        arguments = {
            key: self._value(key, schema, rng)
            for key, schema in _properties(function).items()
            if key in required or rng.random() < 0.3
        }
        if None in arguments.values():
            return self._generated(rng)
        phrases = [_phrase(key, value, rng) for key, value in arguments.items()]
        if rng.random() < 0.4:
            rng.shuffle(phrases)
        task = re.split(r"[.,]| (?:based|given|using|for|with|by) ", function["description"])[0]
        opening = rng.choice(OPENINGS).format(" ".join(task.lower().split()[:8])).capitalize()
        question = " ".join([opening, *phrases]) + ("?" if opening.startswith("Can ") else ".")
        return Lesson(question, [function], [(function["name"], arguments)])

    def _value(self, key, schema, rng):
        """None for what no phrase can say."""
        if schema.get("type") == "array":
            items = [self._value(key, schema.get("items", {}), rng) for _ in range(3)]
            return None if None in items else items[: rng.randint(1, 3)]
        if schema.get("enum"):
            return rng.choice(schema["enum"][:8])
        if schema.get("type") == "boolean":
            return rng.random() < 0.7
        like = {"string": "", "integer": 2000 if key == "year" else 1, "number": 1.0}
        kind = "integer" if schema.get("type") == "number" and rng.random() < 0.5 else None
        example = like.get(kind or schema.get("type"))
        return None if example is None else self._like(key, example, rng)


def real_lesson(item):
    functions = {each["name"]: each for each in (as_tool(f)["function"] for f in item.functions)}
    question = item.messages[-1]["content"]
    calls = [_call(expected, functions, question) for expected in item.expected]
    return Lesson(question, list(functions.values()), calls)


def _properties(function):
    return function["parameters"].get("properties", {})


def _call(expected, functions, question):
    """One right call, in declared order, with the optional values that the question spells out."""
    ((name, accepted),) = expected.items()
    function, arguments = functions[wire_name(name)], {}
    for key in _properties(function):
        values = [_plain(value) for value in accepted.get(key, ()) if value != ""]
        spelled = [value for value in values if str(value) in question]
        needed = "" not in accepted.get(key, [""])
        if values and (spelled or needed or key in function["parameters"].get("required", ())):
            arguments[key] = (spelled or values)[0]
    return function["name"], arguments


def _plain(value):
    """Inside an object, BFCL lists each key's acceptable values again."""
    if isinstance(value, dict):
        firsts = {k: v[0] if isinstance(v, list) and v else v for k, v in value.items()}
        return {key: first for key, first in firsts.items() if first != ""}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _phrase(key, value, rng):
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", key).lower()
    if isinstance(value, bool):
        return f"{'including' if value else 'without'} {words}"
    if rng.random() < 0.3:
        words = rng.choice(words.split() or [key])
    if isinstance(value, list):
        return rng.choice(PHRASES).format(key=words, value=" and ".join(map(str, value)))
    if not isinstance(value, str):
        return rng.choice(PHRASES + NUMBER_PHRASES).format(key=words, value=value)
    quoted = f"'{value}'" if rng.random() < 0.2 else value
    return rng.choice(PHRASES + TEXT_PHRASES).format(key=words, value=quoted)
