"""Our scorer beside the one in `bfcl-eval`, on right answers and on damaged ones."""

import json
import random
import sys
from collections import defaultdict
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from toolrail.evals.bfcl import CALL_CATEGORIES, read_items, wire_name
from toolrail.evals.bfcl_scoring import mistake
from toolrail.evals.replies import Call

ITEMS = 600


@pytest.fixture
def official(monkeypatch):
    if find_spec("bfcl_eval") is None:
        pytest.skip("needs: pip install --no-deps bfcl-eval")
    # Its table of models imports every vendor's SDK, and the checker reads one flag from it.
    models = defaultdict(lambda: SimpleNamespace(underscore_to_dot=True))
    table = SimpleNamespace(MODEL_CONFIG_MAPPING=models)
    monkeypatch.setitem(sys.modules, "bfcl_eval.constants.model_config", table)
    from bfcl_eval.constants.enums import Language
    from bfcl_eval.eval_checker.ast_eval.ast_checker import ast_checker

    def is_right(item, calls):
        output = [{name: arguments} for name, arguments in calls]
        try:
            verdict = ast_checker(
                item.functions, output, item.expected, Language.PYTHON, item.category, ""
            )
        except (AttributeError, TypeError):  # Such as a number where it expects an object.
            return False
        return verdict["valid"]

    return is_right


def pick(accepted, chance):
    """One acceptable value for each key."""
    chosen = {
        key: chance.choice(each)
        for key, each in accepted.items()
        if isinstance(each, list) and each
    }
    return {key: concrete(value, chance) for key, value in chosen.items() if value != ""}


def concrete(value, chance):
    if isinstance(value, list):
        return [concrete(each, chance) for each in value]
    return pick(value, chance) if isinstance(value, dict) else value


def changed(value, chance):
    """Some changes keep an answer right, and most don't."""
    options = [None, str(value), [value], [], {}, "", True, 0]
    if isinstance(value, str):
        options += [value.upper(), value.replace(" ", "_"), f"{value}.", f"{value}s"] * 3
    elif isinstance(value, int | float):
        options += [int(value), float(value), value + 1] * 4
    elif isinstance(value, list) and value:
        options += [value[::-1], value[1:], [changed(value[0], chance), *value[1:]]] * 4
    elif isinstance(value, dict) and value:
        key = chance.choice(list(value))
        without = {k: v for k, v in value.items() if k != key}
        inside = {**value, key: changed(value[key], chance)}
        return chance.choice([without, {**value, "extra": 1}, *[inside] * 6])
    return chance.choice(options)


def answers(item, chance):
    right = [(wire_name(n), pick(a, chance)) for call in item.expected for n, a in call.items()]
    (name, arguments), *rest = chance.sample(right, len(right))
    other = wire_name(chance.choice(item.functions)["name"])
    yield [(name, arguments), *rest]
    yield chance.choice([rest, [*right, right[0]], [(other, arguments), *rest]])
    for _ in range(3 if arguments else 0):
        yield [(name, changed(arguments, chance)), *rest]


def test_the_scorers_agree(official, shared_data):
    chance, verdicts = random.Random(0), []
    for item in read_items(shared_data / "bfcl", CALL_CATEGORIES[:6], limit=ITEMS):
        for calls in answers(item, chance):
            ours = mistake(item, [Call(name=n, arguments=json.dumps(a)) for n, a in calls])
            verdicts.append(official(item, calls))
            assert (ours is None) == verdicts[-1], (item.id, calls, ours)
    print(f"{len(verdicts)} answers, {sum(verdicts)} of them right")
    assert min(verdicts.count(True), verdicts.count(False)) > ITEMS
