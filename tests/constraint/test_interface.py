"""The public interface, as a program would use and misuse it."""

import copy
import gc
import random
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter

import numpy as np
import pydantic
import pytest
import torch
from cachetools import LRUCache

import toolrail
from tests.constraint.walking import BYTES, accepts, allowed, awkward_tokens, walk, with_markers
from toolrail.constraint import caching
from toolrail.schema import build_shape
from toolrail.schema.patterns import caching as pattern_caching
from toolrail.schema.shapes import automata_of

LAMP = {"name": "lamp", "parameters": {"type": "object", "properties": {"on": {"type": "boolean"}}}}
FAN = {"name": "fan", "parameters": {"type": "object", "properties": {}}}


def call(name, arguments="{}"):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def test_importing_needs_only_numpy():
    heavy = ("torch", "transformers", "jsonschema", "pydantic", "typer", "rich", "regex")
    code = f"import sys, toolrail; sys.exit(any(name in sys.modules for name in {heavy}))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_refused_token_changes_nothing():
    constraint = toolrail.compile_regex("ab|ba", BYTES)
    matcher = constraint.matcher()
    assert not any(map(matcher.accept, (ord("c"), 256, -1, 257, 2**32 + ord("a"))))
    assert list(allowed(constraint, matcher)) == [*b"ab"]


def test_forks_and_rollback_are_independent():
    constraint = toolrail.compile_regex("ab|ba", BYTES)
    matcher = constraint.matcher()
    fork = copy.deepcopy(matcher)
    assert all(map(matcher.accept, [*b"ab", np.int64(256)])) and matcher.finished
    assert not len(allowed(constraint, matcher)) and not matcher.accept(256)
    assert fork.accept(ord("b"))
    matcher.rollback(2)
    assert not matcher.finished and list(allowed(constraint, matcher)) == [ord("b")]
    with pytest.raises(ValueError, match="only 1 were accepted"):
        matcher.rollback(2)


def test_a_long_history_and_deep_nesting_are_freed_without_overflow():
    matcher = toolrail.compile_schema({}, BYTES).matcher()
    assert all(map(matcher.accept, b"[" * 100_000 + b"]" * 100_000))
    del matcher


def test_masks_may_be_padded_or_torch_but_not_short_or_float():
    matcher = toolrail.compile_regex("a", BYTES).matcher()
    padded = torch.full((12,), -1, dtype=torch.int32)
    matcher.fill_mask(padded)
    assert padded.tolist() == [0, 0, 0, 2] + [0] * 8
    with pytest.raises(ValueError, match="needs 9"):
        matcher.fill_mask(np.zeros(8, np.int32))
    read_only = np.frombuffer(bytes(36), np.int32)
    for mask in (np.zeros(9), np.zeros(18, np.int32)[::2], read_only, [0] * 9):
        with pytest.raises(TypeError, match="int32"):
            matcher.fill_mask(mask)


def test_a_batch_equals_its_rows():
    constraint = toolrail.compile_schema({"type": "object"}, with_markers(awkward_tokens()))
    matchers, rng = [None], random.Random(0)
    while len(matchers) < 200:
        matcher = constraint.matcher(40)
        for token in walk(constraint, rng, 40):
            matchers.append(matcher.fork())
            matcher.accept(token)
    masks = np.zeros((len(matchers), len(constraint.new_mask())), np.int32)
    toolrail.fill_masks(matchers, masks, threads=4)
    assert (masks[0] == -1).all()
    for matcher, row in zip(matchers[1:], masks[1:], strict=True):
        matcher.fill_mask(mask := constraint.new_mask())
        assert (row == mask).all()


def test_threads_share_a_constraint():
    vocabulary = with_markers(awkward_tokens())
    shared, alone = (toolrail.compile_schema({}, vocabulary) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        walks = list(pool.map(lambda seed: walk(shared, random.Random(seed), limit=60), range(24)))
    assert walks == [walk(alone, random.Random(seed), limit=60) for seed in range(24)]


@pytest.mark.parametrize("width", [70, 96, 130])
@pytest.mark.parametrize(
    "convert",
    [
        lambda rows: rows.astype(np.float32),
        lambda rows: rows.astype(np.float16),
        lambda rows: np.asfortranarray(rows),
        lambda rows: torch.tensor(rows, dtype=torch.float32),
        lambda rows: torch.tensor(rows, dtype=torch.bfloat16),
    ],
)
def test_applying_a_mask(convert, width):
    masks = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 3)).astype(np.int32)
    masks[0, 1] = -1
    expected = [
        [1 if t < 96 and row[t >> 5] >> (t & 31) & 1 else -np.inf for t in range(width)]
        for row in masks.tolist()
    ]
    batch, row, same = (convert(np.ones(shape)) for shape in ((2, width), width, (2, width)))
    toolrail.apply_mask(batch, masks)
    toolrail.apply_mask(row, masks[1])
    toolrail.apply_mask(same, masks[0])
    assert (batch.tolist(), row.tolist(), same.tolist()) == (
        expected,
        expected[1],
        [expected[0]] * 2,
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "text lamp fan both think"),
        ({"parallel": False}, "text lamp fan think"),
        ({"tool_choice": "none"}, "text"),
        ({"tool_choice": "required"}, "lamp fan both think"),
        ({"tool_choice": {"type": "function", "function": {"name": "fan"}}}, "fan think"),
        ({"tool_choice": "required", "prompt": "<think>\n\n</think>\n\n"}, "lamp fan both"),
        (
            {
                "tool_choice": {
                    "type": "allowed_tools",
                    "allowed_tools": {"mode": "auto", "tools": [{"function": {"name": "lamp"}}]},
                }
            },
            "text lamp",
        ),
    ],
)
def test_tool_choice(options, expected):
    turns = {
        "text": "Hello.",
        "lamp": call("lamp"),
        "fan": call("fan"),
        "both": call("lamp") + "\n" + call("fan"),
        "think": "<think>Hm.</think>\n" + call("fan"),
        "invented tool": call("door"),
        "invented key": call("lamp", '{"off": true}'),
    }
    constraint = toolrail.compile_tools([LAMP, FAN], BYTES, **options)
    assert [name for name, text in turns.items() if accepts(constraint, text)] == expected.split()


def test_calls_cannot_repeat_for_ever():
    constraint = toolrail.compile_tools([FAN], BYTES)
    assert accepts(constraint, call("fan") * 128) and not accepts(constraint, call("fan") * 129)


def test_functions_and_models_are_tools_and_schemas():
    class Move(pydantic.BaseModel):
        steps: int = pydantic.Field(le=3)

    def wait(seconds: float):
        """Do nothing."""

    constraint = toolrail.compile_tools([Move, wait], BYTES)
    assert accepts(constraint, call("Move", '{"steps": 3}') + call("wait", '{"seconds": 0.5}'))
    assert not accepts(constraint, call("Move", '{"steps": 4}'))
    assert accepts(toolrail.compile_schema(Move, BYTES), '{"steps": 1}')


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "hermez"}, "unknown format 'hermez'"),
        ({"tool_choice": "sometimes"}, "tool_choice must be"),
        ({"tool_choice": {"type": "function", "name": "door"}}, "'door'"),
        ({"key_order": "sorted"}, "key_order"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        toolrail.compile_tools([LAMP], BYTES, **options)


def test_caches_let_go_of_large_automata(monkeypatch):
    one = build_shape({"pattern": "^[ab]*a[ab]{6}$"}).weight
    monkeypatch.setattr(caching, "cache", LRUCache(3 * one, caching.cache.getsizeof))
    monkeypatch.setattr(pattern_caching, "_entries", LRUCache(3 * one, itemgetter(1)))
    automata = []
    for digit in range(10):
        schema = {"properties": {"a": {"items": {"pattern": f"^[ab]*a[ab]{{6}}{digit}$"}}}}
        caching.compiled(schema)
        automata += map(weakref.ref, automata_of(build_shape(schema).shape))
    gc.collect()
    assert len(automata) == 10 and sum(each() is not None for each in automata) <= 3
    assert len(caching.cache) == 2


def test_the_cache_goes_by_content_and_not_by_identity():
    schema = {"const": 1}
    first = caching.compiled(schema)
    assert caching.compiled(copy.deepcopy(schema)) is first
    schema["const"] = True
    assert accepts(toolrail.compile_schema(schema, BYTES), "true")


@pytest.mark.parametrize("work", ["matcher.fill_mask(mask)", "fill_masks([matcher], mask[None])"])
def test_python_exits_cleanly_while_a_daemon_thread_fills_masks(work):
    program = f"""
import threading
from toolrail import *
constraint = compile_regex("a*", Vocabulary([b"a", b""], [1]))
matcher, mask, busy = constraint.matcher(), constraint.new_mask(), threading.Event()
def fill():
    while True:
        {work}
        busy.set()
for _ in range(4):
    threading.Thread(target=fill, daemon=True).start()
busy.wait()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, b"")
