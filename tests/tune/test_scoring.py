"""Verifiers, stored items, the config file and the comparison's arithmetic."""

import json
from pathlib import Path

import pytest

from tests.tune.runs import LAMP_ON, SETS, calling, instruction, task
from toolrail.errors import RunError
from toolrail.files import read_records
from toolrail.tune.comparison import report
from toolrail.tune.config import read_config
from toolrail.tune.instructions import KINDS, find_checks
from toolrail.tune.items import (
    UNREADABLE,
    Answer,
    AnswerCall,
    read_items,
    split_benchmark,
    write_items,
)
from toolrail.tune.quality import Overlap
from toolrail.tune.scoring import assess
from toolrail.tune.verifiers import call_score

SAMPLE = Path(__file__).parent / "samples" / "items-v1.jsonl"
EXAMPLES = Path(__file__).parents[2] / "examples" / "tuning"
INSTRUCTIONS = {
    "max_words": ("Use at most three words.", "Yes - it is.", "Yes it really is."),
    "min_words": ("Write at least 3 words.", "Yes it is.", "Yes - indeed."),
    "max_sentences": ("No more than 1 sentence.", "It costs 3.50 now.", "It is. Truly!"),
    "sentences": ("Answer in two sentences.", 'He said "go." We went', "We went."),
    "bullets": ("Give exactly 2 bullet points.", "- a\n* b", "- a\n**b**"),
    "includes": ("Include the word 'cat'.", "A Cat.", "A category."),
    "excludes": ("Don't use the word “cat”.", "A category.", "A CAT."),
    "starts_with": ('Begin your reply with "Note:"', " Note: a", "A Note: a"),
    "ends_with": ('End with the phrase "That\'s all."', "A. That's all.\n", "That's all. Bye"),
    "lowercase": ("Write in all lowercase.", "école 1", "École"),
    "uppercase": ("Reply in capital letters.", "OK 1", "123"),
    "no_commas": ("Do not use any commas.", "a b", "a, b"),
    "json": ("Respond in JSON.", '```json\n{"a": 1}\n```', "{'a': 1}"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_an_instruction_is_found_and_verified(kind):
    prompt, follows, breaks = INSTRUCTIONS[kind]
    (check,) = find_checks(f"Tell me about it. {prompt}")
    assert check.kind == kind
    assert check.passes(follows)
    assert not check.passes(breaks)
    assert not check.passes(" \n")


@pytest.mark.parametrize("prompt", ["Don't write in lowercase.", "No need to respond in JSON."])
def test_a_negated_instruction_is_not_taken_for_one(prompt):
    assert find_checks(prompt) == ()


def calls(*arguments):
    return Answer(calls=[AnswerCall(name="f", arguments=each) for each in arguments])


@pytest.mark.parametrize(
    ("wanted", "given", "score"),
    [
        (calls({"a": 1, "b": [2]}, {}), calls({}, {"b": [2.0], "a": 1}), 1),
        (calls({"a": 1}), calls({"a": True}), 0),
        (calls({"a": 1}), calls({"a": "1"}), 0),
        (calls({"a": [1, 2]}), calls({"a": [2, 1]}), 0),
        (calls({"a": []}), calls({"a": {}}), 0),
        (calls({}), calls({}, {}), 0),
        (calls({}), Answer(content="Done."), 0),
        (Answer(), Answer(content="I can't."), 1),
        (Answer(), Answer(content=" "), 0),
        (Answer(), Answer(content="<tool_call>{", calls=[UNREADABLE]), 0),
    ],
)
def test_calls_match_as_a_multiset_of_json_values(wanted, given, score):
    assert call_score(wanted, given) == score


def test_overlap_is_the_f1_of_words_or_of_unspaced_characters():
    items = [task("a", "The cat sat down."), task("b", "今天下雨")]
    assert Overlap().score(items, ["the CAT", "明天下雨"]) == pytest.approx([2 / 3, 3 / 4])


def test_the_scorer_is_asked_once_for_each_distinct_open_answer():
    class Scorer:
        def score(self, items, texts):
            self.asked = texts
            return [len(text) / 10 for text in texts]

    items = [*[SETS["general"][0]] * 4, SETS["calls"][2], instruction("In lowercase.")]
    answers = [Answer(content=text) for text in ("a", "bb", "a ", "", "ccc", "dddd")]
    assessed = assess(items, answers, scorer := Scorer())
    assert scorer.asked == ["a", "bb"]
    assert [each.quality for each in assessed] == [0.1, 0.2, 0.1, 0, None, None]


def test_stored_items_are_read_and_written_unchanged(tmp_path):
    windows = tmp_path / "windows.jsonl"
    windows.write_bytes(b"\xef\xbb\xbf" + SAMPLE.read_bytes().replace(b"\n", b"\r\n\r\n"))
    write_items(tmp_path / "copy.jsonl", read_items(windows))
    assert (tmp_path / "copy.jsonl").read_bytes() == SAMPLE.read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":2', "line 1: version"),
        ('"id":"b"', '"id":"a"', "line 2: the id 'a' is used twice"),
        ('"kind":"max_words"', '"kind":"rhymes"', "no check 'rhymes'"),
        ('"value":3', '"value":"3"', "max_words takes a whole number"),
        ('{"name":"lamp"}', '{"name":"fan"}', "calls 'lamp', which is not offered"),
        ('"role":"user"', '"role":"boss"', "line 1: request"),
        ("In Switzerland.", " ", "needs a reference with content"),
    ],
)
def test_a_bad_item_is_refused_with_its_line(tmp_path, old, new, message):
    (path := tmp_path / "items.jsonl").write_text(SAMPLE.read_text("utf-8").replace(old, new))
    with pytest.raises(RunError, match=message):
        read_items(path)


def test_the_search_takes_its_share_of_each_axis_whatever_the_order():
    items = [*(calling(f"c{n}") for n in range(8)), *(task(f"t{n}", "x") for n in range(4))]
    search, held_out = split_benchmark(items, 0.25)
    assert [item.axis for item in search] == ["calls", "calls", "general"]
    assert sorted(item.id for item in search + held_out) == sorted(item.id for item in items)
    assert split_benchmark(items[::-1], 0.25)[0] == search[::-1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("[train.calls]\ntext_shar = 0.2", "train.calls.text_shar"),
        ("[train.calls]\ntext_share = 20", "less than or equal to 1"),
        ("[train.grpo]\nmini_batch = 5", "must divide the 16 prompts"),
        ("[train.general]\nkl = nan", "train.general.kl"),
        ("[train", "tune.toml: Expected"),
    ],
)
def test_a_bad_config_names_the_key(tmp_path, line, message):
    (path := tmp_path / "tune.toml").write_text(f'model = "a/b"\nout = "out"\n{line}')
    with pytest.raises(RunError, match=message):
        read_config(path)


def test_paths_start_at_the_config_file(tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "tune.toml").write_bytes(b'\xef\xbb\xbfmodel = "base"\r\nout = "out"\r\n')
    config = read_config(tmp_path / "tune.toml")
    assert (config.model, config.out) == (str(tmp_path / "base"), tmp_path / "out")


def test_the_shipped_configs_are_valid():
    assert read_config(EXAMPLES / "small.toml").train.share_prefixes
    assert read_config(EXAMPLES / "paper.toml").train.grpo.updates == 512 // 64


def test_a_comparison_is_stored_as_its_samples_are(tmp_path):
    items = read_items(SAMPLE)
    answers = {"base": [Answer(content="Hello.")] * 3, "calls": [LAMP_ON] * 3}
    results = {name: assess(items, each, Overlap()) for name, each in answers.items()}
    report("a/b", "overlap", results).write(tmp_path)
    for name in ("summary.json", "results.jsonl"):
        sample = SAMPLE.with_name(f"evaluation-{name.replace('.', '-v1.')}")
        assert read_records(tmp_path / name, dict) == read_records(sample, dict)


def test_the_comparison_pairs_items_and_reports_the_gain_kept(tmp_path):
    items = [calling(f"<b>{n}") for n in range(100)]
    right = {"base": 20, "sft": 68, "calls": 70, "merged": 60}
    results = {
        name: assess(items, [LAMP_ON] * count + [Answer()] * (100 - count), Overlap())
        for name, count in right.items()
    }
    report("model", "overlap", results).write(tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())["axes"]["calls"]
    assert {name: round(each["score"] * 100) for name, each in summary["models"].items()} == right
    over_sft = summary["models"]["merged"]["over"]["sft"]
    assert (over_sft["difference"], over_sft["losses"]) == (pytest.approx(-0.08), 8)
    assert summary["gain_kept_over"]["base"] == pytest.approx(40 / 50)
    assert summary["gain_kept_over"]["sft"] is None  # Two items are no gain to take a share of.
    assert "<b>" not in (tmp_path / "report.html").read_text()
