"""The loop, the scoring and the command, on a simulator of our own."""

import pytest

from tests.evals.scripted import Raw, completion, endpoint, results_in, summary_in, tool, toolrail
from toolrail.evals.tasks import bfcl
from toolrail.evals.tasks.worlds import Action, Task, Turn


class Bank:
    def __init__(self):
        self.funds = 100

    def balance(self):
        return {"funds": self.funds}

    def pay(self, amount, note=""):
        if amount > self.funds:
            return {"error": "too little money"}
        self.funds -= amount
        return {"paid": amount}

    def close(self):
        self.funds = 0


AMOUNT = {"amount": {"type": "integer", "minimum": 1}, "note": {"type": "string"}}
TOOLS = [tool("balance", {"type": "object"}), tool("pay", {"type": "object", "properties": AMOUNT})]
BALANCE, DONE = completion(("balance", {})), completion(content="Done.")
BROKEN = [("close", {}), ("pay", "{"), ("__init__", {})]


def pay(*amounts, **more):
    return completion(*(("pay", {"amount": amount, **more}) for amount in amounts))


def task(id):
    solutions = {"Pay 30.": Action("pay", {"amount": 30}), "What is left?": Action("balance", {})}
    return Task(
        id,
        TOOLS,
        [
            Turn([{"role": "user", "content": f"{id}: {said}"}], [a])
            for said, a in solutions.items()
        ],
        simulators=lambda: {"bank": Bank()},
        same_state=lambda ours, theirs: ours["bank"].funds == theirs["bank"].funds,
        has_results=lambda ours, theirs: set(ours) >= set(theirs),
    )


def in_order(*answers):
    """A model that gives these answers, one a step, and then only says that it is done."""

    def script(body):
        step = sum(message["role"] == "assistant" for message in body["messages"])
        return answers[step] if step < len(answers) else DONE

    return script


SOLVES = in_order(pay(30), DONE, BALANCE)


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    def run(server, *options, tasks="a"):
        monkeypatch.setattr(bfcl, "read_tasks", lambda *_: list(map(task, tasks)))
        return toolrail("eval", server.url, "--tasks", "*", "--out", tmp_path, *options)

    return run


@pytest.mark.parametrize(
    ("answers", "failures", "harmful", "recoveries"),
    [
        ([pay(30), DONE, BALANCE], [None, None], 0, (0, 0)),
        ([pay(30), BALANCE, DONE], [None, "no_call"], 0, (0, 0)),
        ([pay(300), pay(30), DONE, BALANCE], [None, None], 0, (1, 1)),
        ([pay("30"), DONE, BALANCE], ["wrong_state"] * 2, 0, (0, 1)),
        ([pay(3), DONE, BALANCE], ["wrong_state"] * 2, 1, (0, 0)),
        ([pay(30, 30, note=""), DONE, BALANCE], ["wrong_state"] * 2, 1, (0, 0)),
        ([pay(10, 20), DONE, BALANCE], ["missing_result", None], 0, (0, 0)),
        ([DONE, pay(30), BALANCE], ["no_call", None], 0, (0, 0)),
        ([pay(30), BALANCE, BALANCE, BALANCE], ["unfinished", None], 0, (0, 0)),
        ([completion(*BROKEN)], ["wrong_state", "no_call"], 0, (0, 1)),
        ([pay(30), DONE, Raw(400, "too long")], [None, "unfinished"], 0, (0, 0)),
    ],
)  # fmt: skip
def test_turns_are_judged(evaluate, tmp_path, answers, failures, harmful, recoveries):
    with endpoint(in_order(*answers)) as server:
        assert evaluate(server, "--max-steps", 3).exit_code == 0
    (result,), arm = results_in(tmp_path), summary_in(tmp_path)["arms"]["default"]
    assert [turn["failure"] for turn in result["turns"]] == failures
    assert (arm["tasks_passed"], arm["turns_passed"]) == (not any(failures), failures.count(None))
    assert (arm["harmful_writes"], (arm["recoveries"], arm["setbacks"])) == (harmful, recoveries)


def test_a_tool_that_is_not_offered_does_not_run(evaluate):
    with endpoint(in_order(completion(("close", {}), ("balance", {})))) as server:
        evaluate(server)
    _, asked, closed, balance = server.received[1]["messages"]
    assert [call["id"] for call in asked["tool_calls"]] == [
        result["tool_call_id"] for result in (closed, balance)
    ]
    assert "not defined" in closed["content"] and balance["content"] == '{"funds": 100}'


def test_six_arms_are_compared_on_the_same_tasks(evaluate, tmp_path):
    (rules := tmp_path / "rules.toml").write_text('[[rule]]\ntool = "pay"\nlimit = 1\n')
    report = {"toolrail": {"discarded": {"completion_tokens": 7}}}
    guarded = in_order({**pay(30), **report}, DONE, BALANCE)
    with (
        endpoint(guarded) as server,
        endpoint(in_order(pay(-5), pay(30), DONE, BALANCE)) as free,
        endpoint(in_order()) as peer,
    ):
        others = ("--baseline", free.url, "--peer", peer.url, "--rules", rules)
        ran = evaluate(server, *others, "--api-key", "only-ours", tasks="ab")
    summary = summary_in(tmp_path)
    names = ("turns_passed", "harmful_writes", "recoveries", "tokens")
    assert {arm: [found[name] for name in names] for arm, found in summary["arms"].items()} == {
        "unconstrained": [0, 2, 0, 100],
        "errors returned": [4, 0, 2, 100],
        "force": [4, 0, 0, 94],
        "default": [4, 0, 0, 94],
        "rules": [4, 0, 0, 94],
        "peer": [0, 0, 0, 40],
    }
    gain = summary["differences"]["rules less unconstrained"]
    assert (gain["turn_rate_interval"], gain["harmful_writes"], gain["tokens"]) == ([1, 1], -1, -3)
    sent = [body.get("toolrail") for body in server.received]
    options = (None, {"on_conflict": "force"}, {"rules": [{"tool": "pay", "limit": 1}]})
    assert [sent.count(each) for each in options] == [8, 8, 8]
    assert (server.keys, free.keys | peer.keys) == ({"Bearer only-ours"}, {None})
    assert "4 of 4" in ran.output and "Paired" in (tmp_path / "report.html").read_text()


def test_an_outage_is_not_scored_and_only_its_task_is_played_again(evaluate, tmp_path):
    def down_for_b(body):
        return Raw(503) if body["messages"][0]["content"].startswith("b") else SOLVES(body)

    with endpoint(down_for_b) as server:
        first = evaluate(server, "--retries", 0, tasks="ab")
        assert (first.exit_code, summary_in(tmp_path)["tasks"]) == (1, 1)
        server.script, server.received = SOLVES, []
        assert evaluate(server, tasks="ab").exit_code == 0
    assert {body["messages"][0]["content"] for body in server.received} == {"b: Pay 30."}
    assert summary_in(tmp_path)["arms"]["default"]["tasks_passed"] == 2


def test_an_arm_that_is_always_refused_fails_the_run(evaluate):
    with endpoint(lambda _: Raw(400, "no tools here")) as server:
        ran = evaluate(server)
    assert ran.exit_code == 1 and "no tools here" in ran.output


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "give a BFCL_FOLDER"),
        (["folder", "--tasks", "*"], "takes no BFCL_FOLDER"),
        (["folder", "--max-steps", 3], "need --tasks"),
        (["--tasks", "*", "--rules", "missing.toml"], "missing.toml"),
    ],
)
def test_options_that_do_not_fit_are_refused(tmp_path, options, cause):
    with endpoint(SOLVES) as server:
        ran = toolrail("eval", server.url, "--out", tmp_path, *options)
    assert (ran.exit_code, server.received) == (2, []) and cause in ran.output
