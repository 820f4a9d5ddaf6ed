"""Five tasks for a diffusion model, each decoded without its constraint and with it.

python examples/diffusion.py GSAI-ML/LLaDA-8B-Instruct
python examples/diffusion.py answerdotai/ModernBERT-base --task sudoku --steps 8

A constraint makes an answer well formed. Whether it is right is still up to the model.
"""

import argparse
import json
from itertools import permutations

import toolrail
from toolrail.runtimes.diffusion import MaskedModel
from toolrail.sampling import denoise


def any_of(options):
    return f"(?:{'|'.join(options)})"


def function_call(vocabulary):
    parameters = {
        "type": "object",
        "properties": {"city": {"type": "string"}, "unit": {"enum": ["celsius", "fahrenheit"]}},
        "required": ["city", "unit"],
    }
    tool = {"type": "function", "function": {"name": "get_weather", "parameters": parameters}}
    question = f"How warm is Oslo in celsius? Call this tool: {json.dumps(tool)}"
    # The prompt's tail says that reasoning is over, which leaves just the call.
    constraint = toolrail.compile_tools([tool], vocabulary, "hermes", "required", False, "</think>")
    return question, constraint


def sudoku(vocabulary):
    """Each row keeps its givens and holds each digit once. Columns and boxes are the model's."""
    puzzle = ["1..4", ".4.2", "2..3", ".3.1"]

    def fillings(row):
        for digits in permutations("1234"):
            if all(given in (".", digit) for given, digit in zip(row, digits, strict=True)):
                yield "".join(digits)

    pattern = r"\n".join(any_of(fillings(row)) for row in puzzle)
    return "\n".join(["Solve this 4x4 Sudoku:", *puzzle]), toolrail.compile_regex(
        pattern, vocabulary
    )


def countdown(vocabulary):
    """An expression that uses each number exactly once."""
    operator = " [-+*/] "
    shapes = ("{0}{o}{1}{o}{2}", r"\({0}{o}{1}\){o}{2}", r"{0}{o}\({1}{o}{2}\)")
    orders = permutations((3, 7, 25))
    pattern = any_of(shape.format(*order, o=operator) for order in orders for shape in shapes)
    return "Make 54 from 3, 7 and 25, using each once.", toolrail.compile_regex(pattern, vocabulary)


def arithmetic(vocabulary):
    """As in GSM-Symbolic, the answer is a formula in the problem's variables, here two deep."""
    question = (
        "Mia has n boxes of k pens and gives g pens away. How many are left? Use <<formula>>."
    )
    term = atom = any_of(["[nkg]", "[1-9][0-9]{0,2}"])
    for _ in range(3):
        formula = f"{term}(?: [-+*/] {term})*"
        term = any_of([atom, rf"\({formula}\)"])
    return question, toolrail.compile_regex(f"<<{formula}>>", vocabulary)


def sql(vocabulary):
    """A query whose columns all belong to its table."""
    tables = {"singer": ["name", "country", "age"], "concert": ["venue", "year", "seats"]}
    queries = []
    for table, columns in tables.items():
        column = any_of(columns)
        item = any_of([column, r"COUNT\(\*\)", rf"(?:MIN|MAX|AVG|SUM)\({column}\)"])
        test = f"{column} (?:=|<|>) (?:[0-9]{{1,6}}|'[A-Za-z ]+')"
        queries.append(
            f"SELECT {item}(?:, {item})* FROM {table}(?: WHERE {test}(?: (?:AND|OR) {test})*)?"
            f"(?: ORDER BY {column}(?: DESC)?)?;"
        )
    question = f"The tables are {json.dumps(tables)}. In SQL, name the singers who are over 40."
    return question, toolrail.compile_regex(any_of(queries), vocabulary)


TASKS = {task.__name__: task for task in (function_call, sudoku, countdown, arithmetic, sql)}


def answer(model, question, constraint, length, steps):
    tokenizer, messages = model.tokenizer, [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    tokens = denoise(model, constraint, prompt, length=length, steps=steps)
    ends = (constraint or model.vocabulary).end_tokens
    end = next((place for place, token in enumerate(tokens) if token in ends), length)
    return tokenizer.decode(tokens[:end], clean_up_tokenization_spaces=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="answerdotai/ModernBERT-base")
    parser.add_argument("--task", choices=TASKS, action="append")
    parser.add_argument("--length", type=int, default=48)
    parser.add_argument("--steps", type=int, default=16)
    options = parser.parse_args()
    model = MaskedModel(options.model)
    for name in options.task or TASKS:
        question, constraint = TASKS[name](model.vocabulary)
        print(f"\n{question}")
        for label, rule in (("free", None), ("constrained", constraint)):
            print(f"  {label}: {answer(model, question, rule, options.length, options.steps)!r}")


if __name__ == "__main__":
    main()
