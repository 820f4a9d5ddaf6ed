"""The example's answers are well formed even from a random model, and the fine-tune is disjoint."""

import ast
import random
import re
import sqlite3
from contextlib import closing

import toolrail
from benchmarks.diffusion.lessons import Lessons
from examples.diffusion import TASKS, answer
from tests.diffusion.checkpoints import make_masked
from toolrail.evals.bfcl import read_items, wire_name
from toolrail.runtimes.diffusion import MaskedModel


def test_every_task_gets_a_well_formed_answer(tmp_path):
    make_masked(tmp_path)
    model = MaskedModel(tmp_path, device="cpu")
    said = {name: answer(model, *task(model.vocabulary), 80, 2) for name, task in TASKS.items()}
    (call,) = toolrail.parse(said["function_call"], []).calls
    assert (call.name, set(call.arguments)) == ("get_weather", {"city", "unit"})
    assert [sorted(row) for row in said["sudoku"].split()] == [list("1234")] * 4
    assert re.fullmatch("1..4 .4.2 2..3 .3.1", said["sudoku"].replace("\n", " "))
    used = [n.value for n in ast.walk(ast.parse(said["countdown"])) if isinstance(n, ast.Constant)]
    assert sorted(used) == [3, 7, 25]
    assert set(compile(said["arithmetic"][2:-2], "", "eval").co_names) <= set("nkg")
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE singer (name, country, age)")
        database.execute("CREATE TABLE concert (venue, year, seats)")
        assert database.execute(said["sql"]).description


def test_lessons_share_no_tool_or_question_with_the_held_out_items(shared_data):
    held = read_items(shared_data / "bfcl", ["simple_python", "multiple"], limit=100)
    lessons, rng = Lessons(read_items(shared_data / "bfcl"), held), random.Random(0)
    drawn = [lessons.draw(rng) for _ in range(3000)]
    names = {function["name"] for lesson in drawn for function in lesson.functions}
    assert len(names) > 500
    assert names.isdisjoint(wire_name(f["name"]) for item in held for f in item.functions)
    assert {lesson.question for lesson in drawn}.isdisjoint(i.messages[-1]["content"] for i in held)
