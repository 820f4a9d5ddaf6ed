"""Scripted models, under real masks, give known effects."""

import pytest

from tests.evals.bfcl_folder import write_bfcl
from tests.evals.scripted import results_in, summary_in, toolrail
from tests.server.harness import TURN_START, call_text, scripted_generator
from toolrail.evals.studies import subject
from toolrail.evals.studies.abstention import EFFECTS
from toolrail.evals.studies.abstention_items import NONE, read_items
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
    items = read_items(8)
    unneeded = ["NONE", "Hmm.\nNONE", "NONE of get_weather fits", "Well.\nNONE"]
    scripts = {item.text["ko"]: item.expected for item in items}
    scripts |= {item.text["en"]: item.expected for item in items[::2]}
    scripts |= {item.text["en"]: text for item, text in zip(items[1::2], unneeded, strict=True)}

    def script(prompt):
        is_native = '"parameters"' in prompt
        return call_text("get_weather", {"town": 1}) if is_native else scripts[question(prompt)]

    model(script)
    run = toolrail("study", "abstention", "--out", tmp_path, "--limit", 8, "--max-tokens", 64)
    assert run.exit_code == 0
    summary, results = summary_in(tmp_path), results_in(tmp_path)
    english = summary["no_tool"]["en"]
    assert [english["correct"][name] for name in ("free", "stop", "auto")] == [3 / 4, 1 / 4, 3 / 4]
    effects = {name: english["effects"][name]["difference"] for name in EFFECTS}
    assert (effects["stop"], effects["auto"], effects["native_auto"]) == (-1 / 2, 0, 0)
    assert effects["enum"] >= 1 / 4  # What the masks make of the other two is the script's whim.
    assert effects["stop"] + effects["enum"] == effects["total"]
    assert summary["no_tool"]["korean_less_english"]["stop"]["difference"] == 1 / 2
    assert summary["tool_needed"]["both"]["correct"]["enum"] == 1
    assert summary["tool_needed"]["both"]["correct"]["native_auto"] == 2 / 4
    assert summary["repairs"]["free"]["repaired"] == 1
    for answers in (result["answers"] for result in results):
        assert answers["free"]["text"].startswith(answers["stop"]["text"])
        assert answers["enum"]["text"] == answers["enum"]["decision"]
        prompts = [answer["prompt"] for answer in answers.values()]
        assert prompts == [prompts[0]] * 4 + [prompts[4]] * 2 != [prompts[0]] * 6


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
        ("forget_all", None),
        ("<think>NONE", None),
        ("", None),
    ],
)
def test_the_label_scorer(text, decision):
    assert label_decision(text, LABELS, FORMATS["hermes"]) == decision


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
def test_the_native_scorer(format):
    call = format.render_calls([("get_all", {"a": "get"}, 0)])
    texts = [call, call.replace("get", "put"), "I won't use get.", " "]
    assert [native_decision(text, LABELS, format) for text in texts] == [
        "get_all",
        None,
        NONE,
        None,
    ]


def test_the_items_are_balanced_matched_and_answerable():
    items = read_items()
    assert [item.expected == NONE for item in items] == [False, True] * 60
    assert len({text for item in items for text in item.text.values()}) == 240
    for item in items:
        assert item.expected in item.labels
        assert item.text["en"].isascii()
        assert any("가" <= letter <= "힣" for letter in item.text["ko"])
