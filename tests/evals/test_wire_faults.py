"""Each way of sending a valid call so that clients break is a fault of its own kind."""

import json

from tests.evals.scripted import Raw, results_in, summary_in, verify
from toolrail.evals.wire_faults import WIRE_FAULTS

QUERY = '{"query": "x"}'
MARKUP = '<tool_call>{"name": "web_search"}</tool_call>'


def call(arguments=QUERY, **fields):
    function = {"name": "web_search", "arguments": arguments}
    return {"index": 0, "id": "a", "type": "function", "function": function} | fields


def more(arguments, **fields):
    return {"index": 0, "function": {"arguments": arguments}} | fields


def whole(*calls, finish="tool_calls", **fields):
    message = {"role": "assistant", "tool_calls": calls} | fields
    return Raw(200, json.dumps({"choices": [{"message": message, "finish_reason": finish}]}))


def stream(*pieces, finish="tool_calls", **fields):
    deltas = [{"role": "assistant"} | fields, *({"tool_calls": [piece]} for piece in pieces)]
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]
    events = [*(json.dumps({"choices": [choice]}) for choice in choices), "[DONE]"]
    text = "".join(f"data: {event}\n\n" for event in events)
    return Raw(200, text, {"content-type": "text/event-stream"})


def in_either_mode(send):
    return [
        (send(call(), call(index=1, id="b")), []),
        (send(finish="stop", content="Hello.", reasoning=MARKUP), []),
        (send(call(id=None)), ["missing_call_id"]),
        (send(call(), call(index=1, id="")), ["missing_call_id"]),
        (send(call(), call(index=1)), ["duplicate_call_id"]),
        (send(call(type=None)), ["malformed_field"]),
        (send(call({"query": "x"})), ["malformed_field"]),
        (send(call(), role=None), ["malformed_field"]),
        (send(finish="stop", content=[{"type": "text", "text": "Hi."}]), ["malformed_field"]),
        (send(finish="function_call", function_call=call()["function"]), ["malformed_field"]),
        (send(finish="stop", content="\n", reasoning_content=MARKUP), ["call_in_reasoning"]),
        (send(finish=None, content="Hello."), ["wrong_finish_reason"]),
    ]


REPEATED = ["invalid_json", "repeated_arguments"]
UNSTREAMED = [*in_either_mode(whole), (stream(call()), ["wrong_stream_mode"])]
STREAMED = [
    *in_either_mode(stream),
    (whole(call()), ["wrong_stream_mode"]),
    (Raw(200, stream(call()).text, {"content-type": "text/plain"}), []),
    (
        stream(call('{"query":"'), more("den"), more("den", id=""), more('"}', type="function")),
        [],
    ),
    (stream(call(""), call("", index=1, id="b"), more(QUERY), more(QUERY, index=1)), []),
    (stream(call(index=None)), ["bad_call_index"]),
    (stream(call(index=1)), ["bad_call_index"]),
    (stream(call(""), call()), ["late_call_header"]),
    (stream(call("", id=None), more(QUERY, id="a")), ["late_call_header"]),
    (stream(call(), call(id="b")), ["invalid_json", "late_call_header", "repeated_arguments"]),
    (stream(call('{"query"'), more(QUERY)), REPEATED),
    (stream(call(), more(QUERY)), REPEATED),
    (stream(call("{}"), more(QUERY)), REPEATED),
]


def test_each_fault_is_found_and_nothing_else(tmp_path):
    unstreamed = UNSTREAMED + [(whole(call()), [])] * (len(STREAMED) - len(UNSTREAMED))
    cases = [case for pair in zip(unstreamed, STREAMED, strict=True) for case in pair]
    verify(tmp_path / "out", [answer for answer, _ in cases])
    found = [[fault["kind"] for fault in each["faults"]] for each in results_in(tmp_path / "out")]
    assert found == [kinds for _, kinds in cases]
    summary = summary_in(tmp_path / "out")
    assert summary["faults"].keys() >= WIRE_FAULTS.keys()
    assert summary["clean_rate"] == found.count([]) / len(found)


def test_calls_without_ids_fail_the_gate_that_moonshots_check_passes(tmp_path):
    run = verify(tmp_path / "out", [whole(call(id=None)), stream(call(id=None))], "--fail-under", 1)
    assert (run.exit_code, summary_in(tmp_path / "out")["schema_accuracy"]) == (1, 1)
