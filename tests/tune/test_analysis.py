"""`tune analyze`, on recordings of the real server and results of the real verifier."""

import itertools
import json
import random
import re
from collections import Counter
from pathlib import Path

import pytest

from tests.evals import scripted
from tests.evals.scripted import completion, results_in, summary_in, toolrail, write_lines
from tests.server.chatting import LAMP, WEATHER, Chat, body
from tests.server.harness import call_text
from toolrail.server.service import Settings
from toolrail.tune.analysis.similarity import Neighbours
from toolrail.tune.items import AXES, read_items

TOOLS = [LAMP, WEATHER]
PARIS = ("weather", {"city": "Paris"})
SAMPLES = Path(__file__).parent / "samples"


def record(path, exchanges):
    """Each is a route, a request, and what the unconstrained model writes."""
    script = [""]
    chat = Chat(lambda _: script[0], Settings(record=path), strict_level="off")
    with chat.http:
        for route, request, script[0] in exchanges:
            chat.http.post(f"/v1/{route}", json=request)
    return path


def line(request, response):
    route = "/v1/chat/completions"
    return {"version": 1, "route": route, "request": request, "status": 200, "response": response}


def analyze(folder, *lines, references=(), **settings):
    if lines:
        write_lines(folder / "traffic.jsonl", lines)
    if references:
        settings["references"] = [write_lines(folder / "references.jsonl", references).name]
    keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    config = f'model = "m"\nout = "."\n[analyze]\ntraffic = ["traffic.jsonl"]\n{keys}'
    (folder / "tune.toml").write_text(config)
    result = toolrail("tune", "analyze", folder / "tune.toml")
    assert result.exit_code == 0, result.output
    return folder / "data"


def items_in(out, *names):
    paths = (out / f"{name}.jsonl" for name in names or ("benchmark", *AXES))
    return [item for path in paths if path.exists() for item in read_items(path)]


def pairs_in(out):
    path = out / "preferences.jsonl"
    return [json.loads(each) for each in path.read_text().splitlines()] if path.exists() else []


def faults_in(out):
    results = sorted(results_in(out), key=lambda each: int(each["id"].rpartition(":")[2]))
    return [(each["axis"], *(fault["kind"] for fault in each["faults"])) for each in results]


def question(item):
    return item.request["messages"][0]["content"]


def sentence(seed, length=12):
    chance = random.Random(seed)
    return " ".join(f"w{chance.randrange(10**6)}" for _ in range(length))


def in_each_api(text, limit=200):
    function = WEATHER["function"]
    anthropic = {"name": "weather", "input_schema": function["parameters"]}
    flat = {"type": "function", **function}
    return [
        ("chat/completions", body(text, tools=[WEATHER], max_tokens=limit, stream=True)),
        ("responses", {"input": text, "tools": [flat], "max_output_tokens": limit}),
        ("messages", body(text, tools=[anthropic], max_tokens=limit)),
    ]


def test_the_three_apis_give_the_same_findings(tmp_path):
    turns = [
        ("Paris?", 200, call_text(*PARIS)),
        ("Rome?", 200, call_text("weather", {"city": 7})),
        ("Greet me in lowercase.", 200, "Hello"),
        ("Tell a story.", 16, "Once upon a time " * 20),
    ]
    exchanges = [(*each, said) for text, limit, said in turns for each in in_each_api(text, limit)]
    exchanges += [("messages/count_tokens", body(), ""), ("chat/completions", {"messages": 3}, "")]
    record(tmp_path / "traffic.jsonl", exchanges)
    out = analyze(tmp_path)

    expected = [("calls",), ("calls", "wrong_type"), ("instructions", "broken_instruction")]
    assert faults_in(out) == [each for each in [*expected, ("calls", "cut")] for _ in range(3)]
    summary = summary_in(out)
    assert summary["prompts"] == 4
    assert summary["skipped"].keys() == {"HTTP 400", "a route that generates nothing"}
    items = {question(item): item for item in items_in(out)}
    assert items.keys() == {"Paris?", "Greet me in lowercase."}
    assert [(c.name, c.arguments) for c in items["Paris?"].reference.calls] == [PARIS]
    assert items["Greet me in lowercase."].reference is None


def test_a_recorded_retry_gives_a_pair_and_spoils_the_first_call(tmp_path):
    (_, first), asked = in_each_api("Weather?")[2], [{"role": "user", "content": "Weather?"}]
    history = [*asked]
    for id, city, failed in [("a", "Pariss", True), ("b", "Paris", False)]:
        use = {"type": "tool_use", "id": id, "name": "weather", "input": {"city": city}}
        result = {"type": "tool_result", "tool_use_id": id, "content": "?", "is_error": failed}
        history += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    said = [call_text("weather", {"city": "Pariss"}), call_text(*PARIS), "Sunny."]
    exchanges = [
        ("messages", {**first, "messages": history[: 2 * n + 1]}, said[n]) for n in range(3)
    ]
    record(tmp_path / "traffic.jsonl", exchanges)

    out = analyze(tmp_path)
    assert faults_in(out) == [("calls", "tool_error"), ("calls",), ("general",)]
    assert len(items_in(out, "benchmark")) == 1
    assert pairs_in(out) == []  # The conversation is in the benchmark.

    popular = [("chat/completions", body("Hi."), "Hello.")] * 5
    record(tmp_path / "traffic.jsonl", popular)
    (pair,) = pairs_in(analyze(tmp_path, benchmark_size=1))
    assert pair == json.loads((SAMPLES / "preferences-v1.jsonl").read_text())
    assert pair["prompt"] == asked
    cities = [pair[side][0]["tool_calls"][0]["function"] for side in ("chosen", "rejected")]
    assert [json.loads(each["arguments"])["city"] for each in cities] == ["Paris", "Pariss"]


def test_two_runs_of_the_verifier_pair_failed_with_valid_calls(tmp_path):
    failures = [completion(("web_search", "{broken")), completion(("search", {"query": "x"}))] * 5
    scripted.verify(tmp_path / "bad", failures)
    scripted.verify(tmp_path / "good", [scripted.GOOD] * 10)
    runs = [tmp_path / "bad", tmp_path / "good" / "summary.json"]
    assert toolrail("tune", "analyze", *runs, "--out", tmp_path / "out").exit_code == 0

    calls = summary_in(tmp_path / "out")["axes"]["calls"]
    assert (calls["error_rate"], calls["faults"]) == (0.5, {"invalid_json": 5, "unknown_tool": 5})
    pairs, benchmark = pairs_in(tmp_path / "out"), items_in(tmp_path / "out", "benchmark")
    assert (len(pairs), len(benchmark)) == (8, 2)
    assert not {pair["id"] for pair in pairs} & {item.id for item in benchmark}
    assert {p["chosen"][0]["tool_calls"][0]["function"]["name"] for p in pairs} == {"web_search"}

    before = (tmp_path / "bad" / "results.jsonl").read_bytes()
    assert "overwrite" in toolrail("tune", "analyze", *runs, "--out", runs[0]).output
    assert (tmp_path / "bad" / "results.jsonl").read_bytes() == before


def test_only_a_reference_shows_that_a_valid_call_is_wrong(tmp_path):
    right, words = completion(PARIS), completion(content="Fine.")
    given = [words, completion(("lamp", {"on": True})), completion(("weather", {"city": "P"}))]
    answers = [*((each, right) for each in given), (right, words), (right, right)]
    requests = [body(sentence(n), tools=TOOLS) for n in range(len(answers))]
    traffic, truth = ([*map(line, requests, side)] for side in zip(*answers, strict=True))

    assert faults_in(analyze(tmp_path, *traffic)) == [("calls",)] * 5
    out = analyze(tmp_path, *traffic, references=truth)
    kinds = ["missed_call", "wrong_tool", "wrong_arguments", "over_call"]
    assert faults_in(out) == [*(("calls", kind) for kind in kinds), ("calls",)]
    assert Counter(len(item.reference.calls) for item in items_in(out)) == {1: 4, 0: 1}


def test_the_benchmark_follows_the_traffic_and_not_the_distinct_prompts(tmp_path):
    lines = []
    for n in range(60):
        lines += [line(body(sentence(n), tools=TOOLS), completion(PARIS))] * 3
        lines += [line(body(f"{sentence(n + 100)} Use no commas."), completion(content="No."))]
        lines += [line(body(sentence(n + 200)), completion(content="Yes."))] * 2
    out = analyze(tmp_path, *lines, benchmark_size=30)
    axes = Counter(item.axis for item in items_in(out, "benchmark"))
    assert axes == {"calls": 15, "general": 10, "instructions": 5}
    assert len({item.id for item in items_in(out)}) == len(items_in(out)) == 180

    first = (out / "benchmark.jsonl").read_bytes()
    again = analyze(tmp_path, *reversed(lines), benchmark_size=30)
    assert (again / "benchmark.jsonl").read_bytes() == first
    assert not (analyze(tmp_path, *lines[:3]) / "general.jsonl").exists()


def test_many_rare_tools_keep_their_joint_share(tmp_path):
    lines = []
    for n in range(60):
        asked = body(sentence(n), tools=[scripted.tool(f"t{n}", {"type": "object"})])
        lines.append(line(asked, completion((f"t{n}", {}))))
        lines.append(line(body(sentence(n + 100)), completion(content="Yes.")))
    benchmark = items_in(analyze(tmp_path, *lines, benchmark_size=20), "benchmark")
    assert Counter(item.axis for item in benchmark) == {"calls": 10, "general": 10}


def test_relatives_never_straddle_the_split(tmp_path):
    lines = []
    for n in range(30):
        asked, then = (f"{sentence(n + k, 60)} topic{n}" for k in (0, 100))
        said = [{"role": "user", "content": asked}, {"role": "assistant", "content": "Yes."}]
        said += [{"role": "user", "content": then}, {"role": "assistant", "content": "No."}]
        requests = [
            (body(asked), "Yes."),
            (body(f"Please: {asked.upper()}!"), "Yes."),  # A near-duplicate.
            (body(asked, tools=TOOLS), "Yes."),  # The same words, as another task.
            ({"messages": said[:3]}, "No."),
            ({"messages": [*said[2:], {"role": "user", "content": "Why?"}]}, "So."),  # Trimmed.
        ]
        lines += [line(request, completion(content=answer)) for request, answer in requests]
    out = analyze(tmp_path, *lines, benchmark_size=10)

    def topics(*names):
        return Counter(
            re.search(r"topic\d+", question(i).lower())[0] for i in items_in(out, *names)
        )

    assert list(topics("benchmark").values()) == [1] * 10
    assert list(topics(*AXES).values()) == [4] * 20
    assert not topics("benchmark").keys() & topics(*AXES).keys()
    summary = summary_in(out)
    assert (summary["near_duplicates"], summary["withheld"]) == (30, 30)


def test_the_benchmark_cannot_take_in_what_a_model_was_trained_on(tmp_path):
    lines = [line(body(sentence(n)), completion(content="Yes.")) for n in range(20)]
    out = analyze(tmp_path, *lines[:10])
    (tmp_path / "models/sft").mkdir(parents=True)
    before = items_in(analyze(tmp_path))  # The same analysis is welcome.
    write_lines(tmp_path / "traffic.jsonl", lines)
    result = toolrail("tune", "analyze", tmp_path / "tune.toml")
    assert result.exit_code == 2 and "may have been trained on them" in result.output
    assert items_in(out) == before


@pytest.mark.parametrize("name", ["calls.jsonl", "summary.json"])
def test_files_that_no_analysis_wrote_are_not_replaced(tmp_path, name):
    path = write_lines(tmp_path / "traffic.jsonl", [line(body(), completion(content="Yes."))])
    (tmp_path / name).write_text("{}")
    result = toolrail("tune", "analyze", path, "--out", tmp_path)
    assert result.exit_code == 2 and f"{name} is not from an analysis" in result.output
    assert (tmp_path / name).read_text() == "{}"


def test_the_summary_and_the_results_match_their_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    asked = body("Greet me in lowercase.")
    lines = [line(asked, completion(content=answer)) for answer in ("Hello", "hello")]
    write_lines(Path("traffic.jsonl"), lines)
    assert toolrail("tune", "analyze", "traffic.jsonl", "--out", "out").exit_code == 0
    assert summary_in(Path("out")) == summary_in(SAMPLES / "analysis-v1")
    assert results_in(Path("out")) == results_in(SAMPLES / "analysis-v1")


def test_a_shared_wrapper_or_another_argument_makes_no_duplicate(tmp_path):
    wrapper, answer = sentence("wrapper", 400), completion(content="Yes.")
    lines = [line(body(f"{wrapper}\n{sentence(n, 5)}"), answer) for n in range(25)]
    for city in ("Paris", "Rome"):
        asked = body(f"{sentence('long', 200)} in {city}", tools=TOOLS)
        lines.append(line(asked, completion(("weather", {"city": city}))))
    assert summary_in(analyze(tmp_path, *lines))["near_duplicates"] == 0


@pytest.mark.parametrize("similarity", [0.5, 0.8, 1])
def test_the_index_misses_no_similar_pair(similarity):
    chance = random.Random(0)
    texts = [" ".join(chance.choices("ab", k=chance.randrange(3, 12))) for _ in range(120)]
    triples = [set(zip(t[::2], t[2::2], t[4::2], strict=False)) for t in texts]
    expected = {
        (i, j)
        for (i, a), (j, b) in itertools.combinations(enumerate(triples), 2)
        if len(a & b) / len(a | b) >= similarity
    }
    index, found = Neighbours(texts, similarity), set()
    for j in range(len(texts)):
        found |= {(i, j) for i in index.candidates(j) if index.similar(i, j)}
        index.add(j)
    assert found == expected != set()


def test_an_answer_with_an_unreadable_conflict_is_not_learnt_from(tmp_path):
    forced = {**completion(content="25"), "toolrail": {"conflicts": [{"outcome": "forced"}]}}
    lines = [line(body("Say 250."), forced), line(body("Hi."), completion(content="Hello."))]
    (tmp_path / "traffic.jsonl").write_text("\n".join(map(json.dumps, lines)))
    summary = summary_in(analyze(tmp_path))
    assert summary["prompts"] == 1 and "conflict" in next(iter(summary["skipped"]))


REFUND = scripted.tool(
    "refund",
    {"properties": {"amount": {"type": "integer", "maximum": 100}}, "required": ["amount"]},
)
TOO_MUCH = "I could not call refund: amount must be at most 100, and 250 was given."


def test_a_servers_conflicts_are_errors_and_teach_the_call_meant_or_the_rule(tmp_path):
    turns = [
        ("Refund five.", "5", {}),
        ("Refund 250.", 250, {}),
        ("Give back 250 at once.", 250, {"toolrail": {"on_conflict": "force"}}),
        (
            "You must return 250.",
            250,
            {"toolrail": {"on_conflict": "force"}, "tool_choice": "required"},
        ),
        ("Pay me whatever is fair.", 999, {}),
    ]
    script = [""]
    chat = Chat(lambda _: script[0], Settings(record=tmp_path / "traffic.jsonl"))
    with chat.http:
        for text, amount, fields in turns:
            script[0] = call_text("refund", {"amount": amount})
            chat.whole(body(text, tools=[REFUND], temperature=0, **fields))
    out = analyze(tmp_path)
    outcomes = ["repaired", "declined", "forced", "forced", "declined"]
    assert faults_in(out) == [("calls", f"conflict_{outcome}") for outcome in outcomes]
    targets = {question(item): item.reference for item in items_in(out)}
    assert {text: (t.content, [c.arguments for c in t.calls]) for text, t in targets.items()} == {
        "Refund five.": ("", [{"amount": 5}]),
        "Refund 250.": (TOO_MUCH, []),
        "Give back 250 at once.": (TOO_MUCH, []),
    }


def lowered_after_an_error(text):
    """A conversation in which the model tries 250, is refused, and refunds 100."""
    asked = body(text, tools=[REFUND])
    wanted, bent = (completion(("refund", {"amount": amount})) for amount in (250, 100))
    history = [*asked["messages"]]
    for answer, id, result in [(wanted, "a", "Error: 250 is too much"), (bent, "b", "Done.")]:
        (call,) = answer["choices"][0]["message"]["tool_calls"]
        history.append({"role": "assistant", "tool_calls": [{**call, "id": id}]})
        history.append({"role": "tool", "tool_call_id": id, "content": result})
    lines = [line(asked, wanted), line(asked, bent), line({**asked, "messages": history[:3]}, bent)]
    lines.append(line({**asked, "messages": history}, completion(content="I refunded 100.")))
    return lines + [line(body("Hi."), completion(content="Hello."))] * 5


def test_a_made_up_value_may_be_lowered(tmp_path):
    out = analyze(tmp_path, *lowered_after_an_error("Refund what is fair."))
    assert faults_in(out)[:3] == [("calls", "out_of_range"), ("calls",), ("calls",)]


def test_a_call_that_the_model_bent_by_itself_is_never_a_target(tmp_path):
    lines = lowered_after_an_error("Refund 250.")
    out = analyze(tmp_path, *lines, references=lines[1:2], benchmark_size=1)
    assert faults_in(out)[:3] == [("calls", "out_of_range"), *[("calls", "bent_call")] * 2]
    assert not pairs_in(out) and not any(item.wants_call for item in items_in(out))


def test_torn_lines_are_counted_and_users_text_stays_text(tmp_path):
    markup = line(body("<script>x</script> Use no commas."), completion(content="<img src=x>, a"))
    whole = json.dumps(markup)
    surrogate = json.dumps(line(body("\ud83d"), completion(content="x")))
    text = f"\ufeff{whole[:50]}\r\n\r\n{whole}\r\n{surrogate}\r\n"
    (tmp_path / "traffic.jsonl").write_text(text)
    out = analyze(tmp_path)
    skipped = {why: places[0][-1] for why, places in summary_in(out)["skipped"].items()}
    assert skipped == {"not whole JSON": "1", "text that is not Unicode": "4"}
    page = (out / "report.html").read_text()
    assert "&lt;img src=x&gt;" in page and "<img" not in page and "<script" not in page


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (body(), "holds an answer (no answer: 1)"),
        ({**line(body(), {}), "version": 2}, "version 2"),
        (line(body(), {"choices": 3}), "not one of its API's"),
        ({**line(body(), None), "status": 499}, "HTTP 499: 1"),
    ],
)
def test_what_is_not_traffic_is_refused(tmp_path, content, message):
    path = write_lines(tmp_path / "traffic.jsonl", [content])
    result = toolrail("tune", "analyze", path, "--out", tmp_path / "out")
    assert result.exit_code == 2 and message in result.output
    assert not (tmp_path / "out").exists()
