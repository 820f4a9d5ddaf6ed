import json

import pytest

from tests.evals.bfcl_folder import write_bfcl
from tests.evals.scripted import Raw, asked, completion, endpoint, summary_in, toolrail
from toolrail.errors import RunError
from toolrail.evals.bfcl import read_items
from toolrail.evals.bfcl_scoring import mistake
from toolrail.evals.replies import Call


def area(**arguments):
    return "shape_area", arguments


@pytest.mark.parametrize(
    ("category", "calls", "found"),
    [
        ("simple_python", [area(width=2)], None),
        ("simple_python", [area(width=2.0, unit="square_CM.", sides=[1, 2])], None),
        ("simple_python", [area(width=2, style={"type": "A"})], None),
        ("simple_python", [area(width=2, style={"type": "a", "more": 1})], "wrong_value"),
        ("simple_python", [area(width=2, sides=[2, 1])], "wrong_value"),
        ("simple_python", [area(width="2")], "wrong_type"),
        ("simple_python", [area(width=True)], "wrong_type"),
        ("simple_python", [area(width=2, sides="12")], "wrong_type"),
        ("simple_python", [area(unit="square cm")], "missing_argument"),
        ("simple_python", [area(width=2, depth=1)], "unexpected_argument"),
        ("simple_python", [("area", {"width": 2})], "wrong_tool"),
        ("simple_python", [("shape_area", [2])], "unreadable_arguments"),
        ("simple_python", [area(width=2)] * 2, "wrong_count"),
        ("simple_python", [], "no_call"),
        ("parallel", [area(width=3), area(width=2)], None),
        ("parallel", [area(width=2), area(width=2)], "wrong_value"),
        ("irrelevance", [], None),
        ("irrelevance", [area()], "unwanted_call"),
        ("live_relevance", [area()], None),
        ("live_relevance", [], "no_call"),
    ],
)
def test_bfcls_rules(tmp_path, category, calls, found):
    (item,) = read_items(write_bfcl(tmp_path, {category: 1}))
    assert mistake(item, [Call(name=n, arguments=json.dumps(a)) for n, a in calls]) == found


def test_requests_have_json_schemas_types(tmp_path):
    (item,) = read_items(write_bfcl(tmp_path, {"multiple": 1}))
    assert item.request()["tools"][0]["function"]["parameters"] == {
        "type": "object",
        "properties": {
            "width": {"type": "number"},
            "unit": {"type": "string"},
            "sides": {"type": "array", "items": {"type": "integer"}},
            "style": {"type": "object", "properties": {"type": {"type": "string"}}},
        },
        "required": ["width"],
    }


def test_a_limit_spreads_over_categories_and_a_larger_one_only_adds(tmp_path):
    write_bfcl(tmp_path, {"parallel": 9, "irrelevance": 2})
    few, all = read_items(tmp_path, limit=4), read_items(tmp_path)
    assert [item.category for item in few] == ["parallel", "irrelevance"] * 2
    assert (all[:4], len(all)) == (few, 11)


def test_bad_folders_are_refused_with_the_cause(tmp_path):
    with pytest.raises(RunError, match="no BFCL files"):
        read_items(tmp_path)
    write_bfcl(tmp_path, {"parallel": 2})
    with pytest.raises(RunError, match="choose from parallel"):
        read_items(tmp_path, ["multiple"])
    questions = tmp_path / "BFCL_v4_parallel.json"
    questions.write_text(questions.read_text().replace("parallel_1", "other") + '{"id": "x"}')
    with pytest.raises(RunError, match=r"line 2: other has no answer.*line 3: question"):
        read_items(tmp_path)


def test_eval_counts_exactly(tmp_path):
    answers = {
        "simple_python_0": completion(area(width=2)),
        "simple_python_1": completion(area(width=2)),
        "simple_python_2": completion(area(width=5)),
        "simple_python_3": completion(content="Well", finish="length"),
        "irrelevance_0": completion(content="No."),
        "irrelevance_1": completion(area(width=2)),
        "irrelevance_2": Raw(400),
    }
    write_bfcl(tmp_path, {"simple_python": 4, "irrelevance": 3})
    with endpoint(lambda body: answers[asked(body)]) as server:
        assert toolrail("eval", server.url, tmp_path, "--out", tmp_path / "out").exit_code == 0
    summary = summary_in(tmp_path / "out")
    assert (summary["accuracy"], summary["cut"], summary["failed"]) == (3 / 7, 1, 1)
    assert [part["accuracy"] for part in summary["categories"].values()] == [2 / 4, 1 / 3]
    assert set(summary["mistakes"]) == {"wrong_value", "no_call", "unwanted_call", "request_failed"}


def test_an_outage_is_counted_apart_and_leaves_the_run_incomplete(tmp_path):
    answers = {"simple_python_0": completion(area(width=2)), "simple_python_1": Raw(503)}
    write_bfcl(tmp_path, {"simple_python": 2})
    with endpoint(lambda body: answers[asked(body)]) as server:
        command = ["eval", server.url, tmp_path, "--out", tmp_path / "out"]
        run, summary = toolrail(*command), summary_in(tmp_path / "out")
        assert (summary["accuracy"], summary["unanswered"], summary["mistakes"]) == (1, 1, {})
        assert run.exit_code == 1 and "incomplete" in run.stderr and not summary["complete"]
        answers["simple_python_1"] = completion(area(width=5))
        assert toolrail(*command).exit_code == 0
    assert summary_in(tmp_path / "out")["accuracy"] == 0.5
