"""Our own cases, the official test suite and MaskBench, through shapes and the validator."""

import gzip
import json
from collections import Counter
from pathlib import Path

import pytest

from tests.schema.oracle import assert_invariants, member
from toolrail.errors import SchemaError
from toolrail.schema import build_shape
from toolrail.schema.validation import Validator

HERE = Path(__file__).parent
LINES = (HERE.parent / "cases" / "schemas.jsonl").read_text(encoding="utf-8").splitlines()
CASES = [json.loads(line) for line in LINES]


@pytest.mark.parametrize("tool", [None, "tool"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case, tool):
    shape = build_shape(case["schema"], tool=tool).shape
    validator = Validator(case["schema"], tool=tool)
    assert_invariants(shape)
    for value in case["valid"] + case["invalid"]:
        valid = not any(value is invalid for invalid in case["invalid"])
        if case["id"] == "openapi-nullable" and tool is None:
            valid = valid and value["owner"] is not None
        assert member(shape, value) == valid, value
        assert (not validator.violations(json.dumps(value))) == valid, value


def verdicts(schema, tests):
    """Whether each test's value is in the shape. A refused schema has no members."""
    try:
        shape = build_shape(schema).shape
    except SchemaError:
        return None
    assert_invariants(shape)
    return [member(shape, test["data"]) for test in tests]


def test_official_suite_never_gets_worse(shared_data):
    """`suite_ratchet.json` holds how many tests of each file are right. It may only go up."""
    path = shared_data / "json-schema-test-suite" / "draft2020-12.jsonl"
    right = Counter()
    for group in map(json.loads, path.read_bytes().splitlines()):
        found = verdicts(group["schema"], group["tests"])
        for test, accepted in zip(group["tests"], found or (), strict=False):
            assert test["valid"] or not accepted, (group["description"], test["description"])
            right[group["file"]] += accepted == test["valid"]
    ratchet = json.loads((HERE / "suite_ratchet.json").read_text())
    assert {name: right[name] for name, least in ratchet.items() if right[name] < least} == {}


def test_maskbench_slice(shared_data):
    with gzip.open(shared_data / "maskbench.jsonl.gz") as file:
        rows = [json.loads(line) for line in file.readlines()[::3]]
    passed = []
    for row in rows:
        found = verdicts(row["schema"], row["tests"])
        labels = [test["valid"] for test in row["tests"]]
        assert (True, False) not in zip(found or (), labels, strict=False), row["id"]
        if any(labels):
            passed.append(found == labels)
    assert sum(passed) / len(passed) >= 0.99
