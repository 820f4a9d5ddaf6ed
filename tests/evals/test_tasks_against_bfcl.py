"""Our referee beside the multi-turn checker of `bfcl-eval`, on solutions and on damaged ones."""

import random
from importlib.util import find_spec

import pytest

from toolrail.errors import RunError
from toolrail.evals.tasks.bfcl import INSTALL, read_tasks
from toolrail.evals.tasks.scoring import Referee
from toolrail.evals.tasks.worlds import World

pytestmark = pytest.mark.skipif(find_spec("bfcl_eval") is None, reason=f"needs: {INSTALL}")


def verdicts(task, played):
    referee = Referee(task)
    for turn, actions in zip(task.turns, played, strict=True):
        for action in actions:
            referee.run(action)
        yield referee.end_turn(turn, is_finished=True)


def test_every_solution_passes_and_harms_nothing():
    tasks = read_tasks()
    assert len(tasks) == 200
    for task in tasks:
        for verdict in verdicts(task, [turn.solution for turn in task.turns]):
            assert verdict == {"failure": None, "harmful_writes": []}, task.id


def test_the_checkers_agree(monkeypatch):
    from bfcl_eval.eval_checker.multi_turn_eval import multi_turn_checker as official

    def by_name(func_call_list, model_name, **_):  # In place of its `eval()`.
        world = worlds.setdefault(model_name, World(task))
        return [world.run(action).text for action in func_call_list], world.simulators

    monkeypatch.setattr(official, "execute_multi_turn_func_call", by_name)
    chance, passed = random.Random(0), []
    for task in read_tasks():
        worlds, solutions = {}, [turn.solution for turn in task.turns]
        at = chance.randrange(len(solutions))
        right, other = solutions[at], chance.choice(solutions)
        played = solutions.copy()
        played[at] = chance.choice([right[1:], right[::-1], right + other])
        entry = {"id": task.id, "initial_config": {}, "involved_classes": []}
        steps = [[actions] if actions else [] for actions in played]
        passed.append(official.multi_turn_checker(steps, solutions, entry, "", "model")["valid"])
        assert all(not each["failure"] for each in verdicts(task, played)) == passed[-1], task.id
    assert 40 < sum(passed) < 160


def test_tasks_are_chosen_by_glob_with_the_simplest_first():
    tasks = read_tasks(["*[13579]"], limit=31)
    assert [(int(task.id[-1]) % 2, len(task.simulators())) for task in tasks] == [(1, 1)] * 31
    with pytest.raises(RunError, match="no task's id matches 'trading'"):
        read_tasks(["*", "trading"])
