"""The samplers study's problems.

A task's problems all have one budget. One that followed each answer's length would give it away.
"""

from __future__ import annotations

import itertools
import random
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from toolrail.constraint import Constraint, TurnReader, compile_regex
from toolrail.evals.bfcl import Item, read_items
from toolrail.evals.bfcl_scoring import is_right_turn
from toolrail.evals.studies.subject import turn_request
from toolrail.files import Json, read_records
from toolrail.generation.plan import Planner


@dataclass(frozen=True, slots=True)
class Setting:
    constraint: Constraint
    score: Callable[[str], float]
    """Of a valid output, from 0 to 1."""


@dataclass(frozen=True, slots=True)
class Problem:
    id: str
    body: Json
    setting: Callable[[Planner], Setting]


def call_problems(folder: Path) -> list[Problem]:
    """One forced call, right if BFCL's checker takes it."""
    problems = []
    for item in read_items(folder, ("simple_python", "multiple")):
        body = {**item.request(), "tool_choice": "required", "parallel_tool_calls": False}
        problems.append(Problem(item.id, body, partial(_call_setting, item, body)))
    return problems


def _call_setting(item: Item, body: Json, planner: Planner) -> Setting:
    reader, format = planner.plan(turn_request(body)).mode.new_reader(), planner.prompter.format
    assert isinstance(reader, TurnReader)
    return Setting(reader._constraint, partial(is_right_turn, item, format=format))


_ACTORS = ("dog", "child", "chef", "farmer", "teacher", "bird", "doctor", "sailor")
_THINGS = ("ball", "apple", "letter", "boat", "hat", "lamp", "bread", "key")
_PLACES = ("river", "garden", "kitchen", "market", "beach", "school", "forest", "bridge")
MOST_CONCEPTS = 4
"""Each one doubles the automaton."""
_SENTENCE_EXAMPLE = {
    "Write one short sentence with the words cat, sock, roof.": "The cat took a sock to the roof."
}


class _Sentence(BaseModel):
    concepts: list[Annotated[str, Field(pattern="^[a-z]+$")]] = Field(min_length=1)
    target: str


def keyword_problems() -> list[Problem]:
    """One sentence with three given words, in any order. Any valid output is right."""
    triples = itertools.product(_ACTORS, _THINGS, _PLACES)
    return _shuffled([_sentence_problem(words, lambda text: 1) for words in triples])


def commongen_problems(path: Path) -> list[Problem]:
    """The same with CommonGen's words. A sentence scores its BLEU against their references."""
    from sacrebleu import sentence_bleu

    def bleu(sentences: list[str], text: str) -> float:
        return float(sentence_bleu(text, sentences).score) / 100

    references: dict[tuple[str, ...], list[str]] = {}
    for _, sentence in read_records(path, _Sentence.model_validate):
        if len(sentence.concepts) <= MOST_CONCEPTS:
            references.setdefault(tuple(sentence.concepts), []).append(sentence.target)
    return _shuffled([_sentence_problem(w, partial(bleu, of)) for w, of in references.items()])


def _sentence_problem(words: Sequence[str], score: Callable[[str], float]) -> Problem:
    holds_each = "".join(rf"(?=.* {_inflected(word)}[ ,.])" for word in words)
    pattern = rf"{holds_each}[A-Z][A-Za-z ,']*\."
    asked = f"Write one short sentence with the words {', '.join(words)}."
    return Problem(
        " ".join(words),
        _after_examples(_SENTENCE_EXAMPLE, asked),
        lambda planner: Setting(compile_regex(pattern, planner.vocabulary), score),
    )


def _inflected(word: str) -> str:
    """Its regular forms, and a few that English lacks and a model won't write."""
    stem, last = word[:-1], word[-1]
    endings = {"e": "e[sd]?|ing", "y": "y(?:s|ed|ing)?|ie[sd]"}
    return f"{stem}(?:{endings.get(last, f'{last}(?:e?s|{last}?(?:ed|ing))?')})"


_SELECTIONS = {
    "name": "Who are the",
    "COUNT(*)": "What is the number of",
    "AVG(salary)": "What is the average salary of",
    "MAX(salary)": "What is the highest salary among",
    "MIN(age)": "How young is the youngest of the",
    "AVG(age)": "What is the average age of",
    "SUM(salary)": "What is the total pay of",
}
_CONDITIONS = {
    **{f"city = '{city}'": f"in {city}" for city in ("Paris", "Lima", "Oslo")},
    **{f"age > {age}": f"older than {age}" for age in (30, 45)},
    **{f"age < {age}": f"younger than {age}" for age in (30, 45)},
    **{f"salary > {pay}": f"who earn over {pay}" for pay in (500, 900)},
    **{f"salary < {pay}": f"who earn under {pay}" for pay in (500, 900)},
}
_COLUMN = r"(?:name|city|age|salary|COUNT\(\*\)|(?:AVG|MAX|MIN|SUM)\((?:age|salary)\))"
_TEST = r"(?:city = '(?:Paris|Lima|Oslo)'|(?:age|salary) [<=>] (?:30|45|500|900))"
_ALIAS = r" AS [a-z_]{1,16}"
_SELECTED = f"{_COLUMN}(?:{_ALIAS})?"
_SQL = rf"SELECT {_SELECTED}(?:, {_SELECTED})? FROM staff(?: WHERE {_TEST}(?: AND {_TEST})?)?;"
_SQL_EXAMPLES = {
    "The table is staff(name, city, age, salary). Answer in SQL. Where do staff aged 30 live?": (
        "SELECT city FROM staff WHERE age = 30;"
    ),
    "What is the lowest salary among staff in Lima?": (
        "SELECT MIN(salary) AS lowest_salary FROM staff WHERE city = 'Lima';"
    ),
}


def sql_problems() -> list[Problem]:
    """A question about one table, in a finite grammar. One query is right, under any alias."""
    problems = []
    for (selection, what), (test, who) in itertools.product(
        _SELECTIONS.items(), _CONDITIONS.items()
    ):
        query = f"SELECT {selection} FROM staff WHERE {test};"
        body = _after_examples(_SQL_EXAMPLES, f"{what} staff {who}?")
        problems.append(Problem(query, body, partial(_sql_setting, query)))
    return _shuffled(problems)


def _sql_setting(query: str, planner: Planner) -> Setting:
    constraint = compile_regex(_SQL, planner.vocabulary)
    return Setting(constraint, lambda text: re.sub(_ALIAS, "", text) == query)


def _after_examples(examples: Mapping[str, str], asked: str) -> Json:
    texts = [*itertools.chain.from_iterable(examples.items()), asked]
    turns = zip(itertools.cycle(("user", "assistant")), texts)
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


def _shuffled(problems: list[Problem]) -> list[Problem]:
    return random.Random(0).sample(problems, len(problems))
