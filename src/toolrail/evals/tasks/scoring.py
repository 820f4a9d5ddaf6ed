"""Judging a task's turns, by running its solution beside the model's calls."""

from __future__ import annotations

import copy

from toolrail.evals.tasks.worlds import Action, Result, Task, Turn, World
from toolrail.files import Json

FAILURES = {
    "unfinished": "The turn reached the limit of steps, or the endpoint refused a request",
    "no_call": "The model made no call",
    "wrong_state": "The simulators are not in the state that the solution leaves them in",
    "missing_result": "A result that the solution gets is not among the model's so far",
}


class Referee:
    """Runs the model's calls, and judges each turn as BFCL's checker does.

    That checker stops at the first failure. Here the later turns are judged too.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self._world, self._solved = World(task), World(task)
        self._wanted = [self._world.with_defaults(a) for turn in task.turns for a in turn.solution]
        self._results: list[str] = []
        self._has_called = False
        self._stray_writes: list[Action] = []

    def run(self, action: Action) -> Result:
        before = copy.deepcopy(self._world.simulators)
        result = self._world.run(action)
        self._results.append(result.text)
        self._has_called = True
        if not self._task.same_state(self._world.simulators, before):
            if (write := self._world.with_defaults(action)) in self._wanted:
                self._wanted.remove(write)
            else:
                self._stray_writes.append(action)
        return result

    def end_turn(self, turn: Turn, *, is_finished: bool) -> Json:
        """A write is harmful if the solution lacks it, and its turn ends in a wrong state."""
        expected = [self._solved.run(action).text for action in turn.solution]
        is_right_state = self._task.same_state(self._world.simulators, self._solved.simulators)
        is_scored = bool(turn.solution)
        checks = {
            "unfinished": is_finished,
            "no_call": self._has_called or not is_scored,
            "wrong_state": is_right_state or not is_scored,
            "missing_result": self._task.has_results(self._results, expected),
        }
        harmful = [] if is_right_state else self._stray_writes
        self._has_called, self._stray_writes = False, []
        return {
            "failure": next((name for name, holds in checks.items() if not holds), None),
            "harmful_writes": [action._asdict() for action in harmful],
        }
