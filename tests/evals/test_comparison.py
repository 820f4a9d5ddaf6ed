"""Two endpoints or two runs, side by side."""

import json

import pytest

from tests.evals.scripted import (
    GOOD,
    asked,
    completion,
    endpoint,
    request,
    results_in,
    summary_in,
    toolrail,
    verify,
    write_lines,
)

BAD = completion(("web_search", {}))
NO_ID = json.loads(json.dumps(GOOD).replace('"c0"', "null"))


def test_two_endpoints_in_one_command_and_their_stored_runs_agree(tmp_path):
    path, out = write_lines(tmp_path / "in", map(request, range(20))), tmp_path / "out"
    before, after = [BAD] * 2 + [GOOD] * 18, [GOOD] * 12 + [NO_ID] * 8
    with (
        endpoint(lambda body: before[int(asked(body))]) as old,
        endpoint(lambda body: after[int(asked(body))]) as new,
    ):
        options = ["--api-key", "for-new", "--baseline", old.url, "--baseline-model", "second"]
        toolrail("verify", new.url, path, "--out", out, *options)
    assert (old.keys, new.keys) == ({None}, {"Bearer for-new"})
    assert [body["model"] for body in old.received] == ["second"] * 20
    changes = summary_in(out)["baseline"]
    assert (changes["before"]["clean_rate"], changes["after"]["clean_rate"]) == (0.9, 0.6)
    assert changes["clean_rate"] == pytest.approx(-0.3)
    assert changes["turned_good"] == ["line 1, unstreamed", "line 2, unstreamed"]
    assert len(changes["turned_bad"]) == 8
    # The 2.5% and 97.5% points of a binomial with 20 trials at 0.4 are 4 and 12.
    assert changes["faults"]["missing_call_id"] == {"change": 0.4, "change_interval": [0.2, 0.6]}
    assert "+40.0 (+20.0 to +60.0)" in (out / "report.html").read_text(encoding="utf-8")

    toolrail("verify", out, "--baseline", out / "baseline", "--out", tmp_path / "stored")
    assert summary_in(tmp_path / "stored")["baseline"] == changes


def test_a_run_that_was_not_checked_for_wire_faults_is_no_better_for_it(tmp_path):
    verify(tmp_path / "new", [NO_ID] * 10)
    results = results_in(tmp_path / "new")
    for result in results:
        del result["reply"]["wire_faults"]
        result["faults"] = []
    old = write_lines(tmp_path / "old.jsonl", results)
    assert verify(tmp_path / "new", [NO_ID] * 10, "--baseline", old).exit_code == 0
    summary = summary_in(tmp_path / "new")
    assert (summary["clean_rate"], summary["baseline"]["clean_rate"]) == (0, 0)
    assert summary["baseline"]["before"]["wire_unchecked"] == 10


def test_what_cannot_be_compared_is_named(tmp_path):
    run, out = tmp_path / "run", tmp_path / "out"
    verify(run, [GOOD])
    other = write_lines(tmp_path / "other", [{**results_in(run)[0], "request": request("b")}])
    with endpoint(None) as server:
        both = [server.url, "--baseline", server.url]
        causes = {
            "would overwrite": [run, "--baseline", other, "--out", run],
            "no request in common": [run, "--baseline", other, "--out", out],
            "takes only --out": [run, "--baseline", run, "--out", out, "--limit", 1],
            "need a URL": [server.url, "--baseline-model", "m", "--out", out],
            "run each alone": [*both, "--out", out, "--extra-body", '{"api_key": "made-up"}'],
        }
        for cause, arguments in causes.items():
            refused = toolrail("verify", *arguments)
            assert (refused.exit_code, cause in refused.stderr) == (2, True), refused.stderr
    assert not server.received
