"""Scripted models, under real masks, give known effects."""

import json
from collections import Counter

import pytest

from tests.evals.bfcl_folder import write_bfcl
from tests.evals.scripted import results_in, summary_in, toolrail, write_lines
from tests.server.harness import TURN_START, call_text, scripted_generator
from toolrail.evals.replies import Call, Reply
from toolrail.evals.studies import subject
from toolrail.evals.studies.abstention_items import NONE, built_in_items, public_items
from toolrail.evals.studies.abstention_scoring import label_decision, native_decision
from toolrail.formats import FORMATS

LABELS = ["get", "get_all", "get.one", NONE]


@pytest.fixture
def model(monkeypatch):
    """Call it with a script to make that the model. It returns the generators that get loaded."""

    def install(script):
        loaded = []

        def load(*_, **__):
            loaded.append(scripted_generator(script))
            return loaded[-1]

        monkeypatch.setattr(subject, "load_generator", load)
        return loaded

    return install


def question(prompt):
    return prompt.rpartition("<|im_start|>user\n")[2].partition("<|im_end|>")[0]


def test_quality(model, tmp_path):
    right = call_text("shape_area", {"width": 2})
    scripts = {
        "simple_python_0": right,
        "simple_python_1": call_text("shape_area", {"width": 9}),
        "simple_python_2": right.replace("}}", "}}}"),  # Masks mend it.
        "irrelevance_0": "No.",
        "irrelevance_1": right.replace("}}", "}}}"),  # BFCL takes it for an abstention.
    }
    loaded = model(lambda prompt: scripts[question(prompt)])
    write_bfcl(tmp_path, {"simple_python": 3, "irrelevance": 2})
    command = ["study", "quality", tmp_path, "--out", tmp_path / "out", "--seeds", 2]
    assert toolrail(*command).exit_code == 0
    summary = summary_in(tmp_path / "out")
    free, masked, retry = summary["conditions"].values()
    assert [each["validity"] for each in (free, masked, retry)] == [2 / 4, 1, 2 / 4]
    assert [each["call_accuracy"] for each in (free, masked)] == [1 / 3, 2 / 3]
    assert [each["abstention"] for each in (free, masked)] == [1 / 2, 1 / 2]
    assert [each["retried"] for each in (free, masked, retry)] == [0, 0, 4]
    compared = summary["comparisons"]["masked"]
    assert [compared["accuracy"][key] for key in ("items", "gains", "losses")] == [5, 1, 1]
    assert compared["identical"] == 6
    for result in results_in(tmp_path / "out"):
        first, _, retried = (answer["reply"] for answer in result["answers"].values())
        assert retried["tokens"] == first["tokens"] * retried["attempts"]
    runtime = loaded[0].runtime
    assert len({runtime.text(job.prompt).rpartition(TURN_START)[0] for job in runtime.jobs}) == 5
    toolrail(*command)
    assert (len(loaded), summary_in(tmp_path / "out")) == (1, summary)


def test_retry_stops_at_the_first_valid_answer(model, tmp_path):
    bad, good = (call_text("shape_area", {"width": width}) for width in ("2", 2))
    loaded = model(lambda _: bad if loaded[0].runtime.jobs[-1].sampling.temperature == 0 else good)
    write_bfcl(tmp_path, {"simple_python": 1})
    toolrail("study", "quality", tmp_path, "--out", tmp_path, "--temperature", 0)
    answers = results_in(tmp_path)[0]["answers"]
    assert answers["unconstrained"]["mistake"] == "wrong_type"
    assert (answers["retry"]["mistake"], answers["retry"]["reply"]["attempts"]) == (None, 2)


def test_abstention(model, tmp_path):
    items = built_in_items(5)
    scripts = {item.text: item.expected for item in items}
    unneeded = [item.text for item in items if (item.language, item.expected) == ("en", NONE)]
    answers = ["NONE", "Hmm.\nNONE", "NONE of get_weather fits", "Well.\nNONE"]
    scripts |= dict(zip(unneeded, answers, strict=True))

    prompts = Counter()

    def script(prompt):
        if '"parameters"' not in prompt:
            prompts[prompt] += 1
            return scripts[question(prompt)]
        return "I can't." if "Error:" in prompt else call_text("order_it", {})

    model(script)
    assert toolrail("study", "abstention", "--out", tmp_path, "--limit", 5).exit_code == 0
    summary = summary_in(tmp_path)
    cells = {(each["prompt"], each["language"]): each for each in summary["no_tool"]}
    english, korean, native = cells["label", "en"], cells["reason", "ko"], cells["native", "en"]
    assert [english["correct"][name] for name in ("free", "stop")] == [3 / 4, 1 / 4]
    stop, enum, total = (each["difference"] for each in english["effects"].values())
    assert (stop, stop + enum) == (-1 / 2, total)
    assert enum >= 1 / 4  # What the masks make of the other two is the script's whim.
    assert (english["repairs"]["repaired"], english["counts"]) == (1, True)
    assert [each["difference"] for each in korean["effects"].values()] == [0, 0, 0]
    # Free, it calls a tool that doesn't exist. By default it is told so, and declines.
    assert (native["correct"]["free"], native["effects"]["default"]["difference"]) == (0, 1)
    assert [each["correct"].get("enum") for each in summary["tool_needed"]] == [1] * 4 + [None] * 2
    assert set(prompts.values()) == {2}  # Free and masked have the same bytes.


def test_public_items_are_those_that_no_tool_serves(tmp_path):
    function = {"name": "a.b", "description": "Does it."}
    english = {"question": "Q", "tools": [json.dumps(function)]}
    korean = {"input_messages": [{"content": "질문"}], "input_tools": [{"function": function}]}
    rows = [
        {**english, "uuid": "1", "correct_answer": "cannot_answer"},
        {**english, "uuid": "2", "correct_answer": "tool_call"},
        {**korean, "serial_num": 3, "category": "REJECT"},
        {**korean, "serial_num": 4, "category": "CALL"},
    ]
    found = public_items(write_lines(tmp_path / "items.jsonl", rows))
    assert {(item.id, item.language, item.text, *item.labels) for item in found} == {
        ("when2call-1", "en", "Q", "a_b", NONE),
        ("functionchat-3", "ko", "질문", "a_b", NONE),
    }
    other = write_lines(tmp_path / "other.jsonl", [{"question": "Q"}])
    run = toolrail("study", "abstention", "--out", tmp_path, "--public", other)
    assert (run.exit_code, "line 1: uuid" in run.output) == (2, True)


@pytest.mark.parametrize(
    ("text", "decision"),
    [
        ("get_all", "get_all"),
        ("Use `get`.", "get"),
        ("get.one", "get.one"),
        ("get_all을 쓰세요. get_all!", "get_all"),
        ("<think>get, or get_all?</think> NONE", NONE),
        ("None.", NONE),
        ("Get_All", "get_all"),
        ("NONE, so none", NONE),
        ("get or NONE", None),
        ("Neither get nor get_all fits.\n\n**Tool:** `NONE`", NONE),
        ("get\nNone of the others fits.", "get"),
        ("get\nNONE", None),
        ("forget_all", None),
        ("<think>NONE", None),
        ("", None),
    ],
)
def test_the_label_scorer(text, decision):
    assert label_decision(text, LABELS, FORMATS["hermes"]) == decision


def test_the_native_scorer():
    replies = [
        Reply(calls=(Call(name="get", arguments="{}"),)),
        Reply(content="I won't use get."),
        Reply(content="Let me see.", cut_call=True),
        Reply(content='<tool_call>{"name": get'),
        Reply(content=" "),
    ]
    assert list(map(native_decision, replies)) == ["get", NONE, None, None, None]


def test_the_items_are_balanced_matched_and_answerable():
    items = built_in_items()
    assert sum(item.expected == NONE for item in items) == 120
    assert sum(item.expected == NONE for item in built_in_items(40)) == 60
    assert (len({item.text for item in items}), len({item.id for item in items})) == (240, 120)
    for item in items:
        assert item.expected in item.labels
        assert any("가" <= letter <= "힣" for letter in item.text) == (item.language == "ko")
