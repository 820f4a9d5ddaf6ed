"""`toolrail distil` and `toolrail study samplers`, on a tiny random model."""

import json
import re

import pytest
from typer.testing import CliRunner

from tests.runtimes.tiny import make_model
from tests.server.harness import make_tokenizer, scripted_generator
from toolrail.cli import app
from toolrail.evals.studies import sampler_problems
from toolrail.evals.studies.sampler_sections import PROPOSALS, WORST_ERROR, summarise
from toolrail.generation.loading import load_generator
from toolrail.sampling import HMM


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    make_model(folder, make_tokenizer(), max_position_embeddings=2048)
    return folder


def run(model, *arguments):
    flags = ["--model", model, "--", "--device", "cpu", "--threads", "1"]
    return CliRunner().invoke(app, [*map(str, arguments), *map(str, flags)])


def test_distilling_resumes_both_stages(model, tmp_path):
    requests = tmp_path / "requests.jsonl"
    requests.write_text(json.dumps({"messages": [{"role": "user", "content": "Hello."}]}))

    def distil(out, rounds):
        options = ["--samples", 6, "--max-tokens", 8, "--states", 4, "--rounds", rounds]
        result = run(model, "distil", requests, "--out", out, *options)
        assert result.exit_code == 0, result.output
        return result.output, HMM.load(out / "hmm.safetensors")

    distil(tmp_path / "twice", 2)
    said, resumed = distil(tmp_path / "twice", 3)
    assert len((tmp_path / "twice" / "journal.jsonl").read_text().splitlines()) == 6
    assert re.findall(r"Round (\d)", said) == ["3"]
    assert resumed.transitions == pytest.approx(distil(tmp_path / "once", 3)[1].transitions)


def test_a_server_refuses_another_models_hmm(model, tmp_path):
    HMM([1], [[1]], [[0.5, 0.5]]).save(tmp_path / "hmm")
    with pytest.raises(ValueError, match="another vocabulary"):
        load_generator(str(model), hmm=tmp_path / "hmm")


def test_the_study_reports_each_proposal_and_count(model, tmp_path):
    options = ["--limit", 2, "--particles", 1, "--particles", 4, "--hmm-samples", 8]
    options += ["--budget", 24, "--referenced", 1, "--reference-particles", 8]
    result = run(model, "study", "samplers", "sql", "--out", tmp_path, *options)
    assert result.exit_code == 0, result.output
    summary = json.loads((tmp_path / "summary.json").read_text())
    valid = {(each["proposal"], each["particles"]): each["valid"] for each in summary["conditions"]}
    budgeted = ("gcd", "pgcd", "pgcd_undiscounted")
    assert [valid[name, count] for name in budgeted for count in (1, 4)] == [1] * 6
    assert [each["particles"] for each in summary["comparisons"]] == [1, 1, 1]
    assert summary["budget"] == 24
    assert (tmp_path / "report.html").read_text().count("<polyline") == 24


def test_every_right_query_is_in_the_grammar():
    assert all(re.fullmatch(sampler_problems._SQL, p.id) for p in sampler_problems.sql_problems())


def test_a_run_without_a_valid_output_has_the_worst_error():
    costs = {"particles": 1, "score": 0, "seconds": 1, "cpu_seconds": 1, "predictions": 1}
    found = {"valid": True, "logprob": -1, "log_total": -3}
    runs = [{"proposal": name, **costs, **found} for name in PROPOSALS]
    runs[0] = {"proposal": "local", **costs, "valid": False}
    results = [{"id": "a", "runs": runs, "reference": -1}, {"id": "b", "runs": runs}]
    conditions = summarise(results, [1])["conditions"]
    assert [each["error"] for each in conditions] == [WORST_ERROR, 2, 2, 2]


@pytest.mark.parametrize(
    ("sentence", "is_valid"),
    [
        ("The dog carries a ride to run.", True),
        ("Two dogs, running, carried it riding.", True),
        ("The dogma carries a ride to run.", False),
        ("The dog carries a ride.", False),
    ],
)
def test_a_commongen_sentence_holds_each_word_in_some_form(tmp_path, sentence, is_valid):
    row = {"concepts": ["run", "dog", "carry", "ride"], "target": "The dog carries a ride to run."}
    (tmp_path / "sets.json").write_text(json.dumps([row]))
    (problem,) = sampler_problems.commongen_problems(tmp_path / "sets.json")
    planner = scripted_generator("").planner
    setting = problem.setting(planner)
    tokens = [*planner.prompter.encoder.encode(sentence), *setting.constraint.end_tokens]
    assert all(map(setting.constraint.matcher().accept, tokens)) == is_valid
    assert (setting.score(sentence) > 0.99) == (sentence == row["target"])
