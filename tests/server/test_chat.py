"""Chat Completions: what is delivered, streamed and not."""

import json

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.server.chatting import (
    CASES,
    FORCE,
    LAMP,
    WEATHER,
    Chat,
    body,
    calls_of,
    check_case,
    message_of,
    reason_of,
    reassemble,
    tool,
)
from tests.server.harness import TEMPLATE, call_text, make_tokenizer
from toolrail.chat.prompt import Prompter
from toolrail.vocabulary import Vocabulary

LAMP_ON = call_text("lamp", {"on": True})
PARIS = call_text("weather", {"city": "Paris"})
OK_FORMAT = {
    "type": "json_schema",
    "json_schema": {
        "name": "reply",
        "schema": tool("", {"ok": {"type": "boolean"}})["function"]["parameters"],
    },
}


@pytest.mark.parametrize(
    "script", [f"{LAMP_ON}\n{LAMP_ON}", "Good morning."], ids=["calls", "talks"]
)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_request_cases(case, script):
    request = {**case["request"], "max_tokens": case["request"]["max_tokens"] ** 2}
    if "tool_call" not in script:  # Pushed off its script, this model writes noise.
        request["toolrail"] = FORCE
    check_case(case, Chat(script).post(request))


def test_reasoning_text_and_calls_come_apart():
    chat = Chat(f"<think>\nTwo things.\n</think>\n\nOn it: 天気 🌦\n{LAMP_ON}\n{PARIS}")
    request = body(tools=[LAMP, WEATHER])
    response = chat.both(request)
    assert message_of(response)["reasoning_content"] == "Two things."
    assert message_of(response)["content"] == "On it: 天気 🌦"
    assert calls_of(response) == [("lamp", {"on": True}), ("weather", {"city": "Paris"})]
    assert reason_of(response) == "tool_calls"
    assert len({call["id"] for call in message_of(response)["tool_calls"]}) == 2
    assert "toolrail" not in response
    ChatCompletion.model_validate(response)
    for chunk in chat.chunks(request):
        ChatCompletionChunk.model_validate(chunk)


def test_eager_arguments_stream_as_they_come():
    request = body(tools=[WEATHER], toolrail={"stream_calls": "eager"})
    chunks = Chat(call_text("weather", {"city": "x" * 40})).chunks(request)
    assert sum("tool_calls" in c["choices"][0]["delta"] for c in chunks[:-1]) > 40


@pytest.mark.parametrize("wrong", [call_text("lamp", {"on": "yes"}), call_text("lamb", {"of": 1})])
def test_masks_force_a_valid_call_from_a_model_that_wants_an_invalid_one(wrong):
    ((name, arguments),) = calls_of(Chat(wrong).both(body(tools=[LAMP], toolrail=FORCE)))
    assert name == "lamp" and arguments in ({"on": True}, {"on": False})


def test_a_named_tool_is_the_one_called():
    choice = {"type": "function", "function": {"name": "lamp"}}
    response = Chat(PARIS).both(body(tools=[LAMP, WEATHER], tool_choice=choice))
    assert [name for name, _ in calls_of(response)] == ["lamp"]
    assert message_of(response)["content"] is None


def test_none_hides_the_tools_and_their_markup():
    chat = Chat(f"Well. {LAMP_ON}")
    response = chat.both(body(tools=[LAMP], tool_choice="none"))
    assert "lamp" not in chat.runtime.prompt
    assert not calls_of(response) and "<tool_call>" not in message_of(response)["content"]


def test_response_format_allows_a_call_or_a_conforming_answer():
    request = body(tools=[LAMP], response_format=OK_FORMAT)
    assert calls_of(Chat(LAMP_ON).both(request)) == [("lamp", {"on": True})]
    assert json.loads(message_of(Chat('{"ok": 1}').both(request))["content"])["ok"] in (True, False)


def test_json_object_is_an_object():
    response = Chat("Sure!").both(body(response_format={"type": "json_object"}))
    assert isinstance(json.loads(message_of(response)["content"]), dict)


def test_stop_strings_cut_only_visible_text():
    chat = Chat(f"<think>\nHALT here\n</think>\n\nHAL is fine. HALT {LAMP_ON}")
    response = chat.both(body(tools=[LAMP], stop=["HALT"]))
    assert message_of(response)["reasoning"] == "HALT here"
    assert (message_of(response)["content"], reason_of(response)) == ("HAL is fine. ", "stop")
    response = Chat(f"HAL\n{PARIS}").both(body(tools=[WEATHER], stop=["HALT", "Paris"]))
    assert message_of(response)["content"] == "HAL"
    assert calls_of(response) == [("weather", {"city": "Paris"})]


def test_a_cut_anywhere_delivers_only_whole_calls():
    chat = Chat(f"On it.\n{LAMP_ON}\n{PARIS}")
    whole = chat.whole(body(tools=[LAMP, WEATHER]))
    counts = set()
    for limit in range(1, whole["usage"]["completion_tokens"]):
        response = chat.both(body(tools=[LAMP, WEATHER], max_tokens=limit))
        calls = calls_of(response)
        assert reason_of(response) == "length" and response["usage"]["completion_tokens"] == limit
        assert "On it.".startswith(message_of(response)["content"] or "")
        assert calls == calls_of(whole)[: len(calls)]
        counts.add(len(calls))
    assert counts >= {0, 1}


def test_close_finishes_a_call_and_marks_only_that_one():
    chat = Chat(f"{LAMP_ON}\n{call_text('weather', {'city': 'x' * 500})}", on_budget="close")
    response = chat.both(body(tools=[LAMP, WEATHER], max_tokens=120))
    _, closed = message_of(response)["tool_calls"]
    assert response["toolrail"]["budget_forced_calls"] == [closed["id"]]
    assert set(calls_of(response)[1][1]["city"]) == {"x"}
    assert reason_of(response) == "tool_calls" and response["usage"]["completion_tokens"] <= 120
    cut = chat.whole(body(tools=[LAMP, WEATHER], max_tokens=120, toolrail={"on_budget": "length"}))
    assert reason_of(cut) == "length" and len(calls_of(cut)) == 1


def test_close_says_nothing_when_the_budget_is_ample_and_length_when_it_cuts_prose():
    request = body(tools=[LAMP], max_tokens=100, toolrail={"on_budget": "close"})
    assert "toolrail" not in Chat(LAMP_ON).both(request)
    assert reason_of(Chat("blah " * 100).both(request)) == "length"


def test_a_budget_below_the_shortest_call_is_refused():
    request = body(tools=[LAMP], tool_choice="required", max_tokens=3, stream=True)
    response = Chat(LAMP_ON, on_budget="close").post(request)
    assert response.status_code == 400 and "max_tokens" in response.json()["error"]["message"]


def test_declared_key_order():
    pair = tool("pair", {"a": {"type": "boolean"}, "b": {"type": "boolean"}})
    chat = Chat(call_text("pair", {"b": True, "a": True}))
    assert list(calls_of(chat.whole(body(tools=[pair])))[0][1]) == ["b", "a"]
    declared = chat.whole(body(tools=[pair], toolrail={"key_order": "declared"}))
    assert list(calls_of(declared)[0][1]) == ["a", "b"]


def test_a_broken_tool_is_reported_hidden_and_harmless():
    broken = tool("pick", {"shelf": {"enum": []}})
    chat = Chat(LAMP_ON)
    response = chat.both(body(tools=[broken, LAMP]))
    assert calls_of(response) == [("lamp", {"on": True})]
    assert [(n["tool"], n["kind"]) for n in response["toolrail"]["notes"]] == [
        ("pick", "uncallable")
    ]
    assert "pick" not in chat.runtime.prompt


def test_a_thinking_budget_closes_reasoning_and_goes_on_from_the_same_tokens():
    chat = Chat(f"<think>\n{'hm ' * 100}\n</think>\n\n{LAMP_ON}")
    response = chat.both(body(tools=[LAMP], toolrail={"thinking_budget": 10}))
    assert calls_of(response) == [("lamp", {"on": True})]
    assert 0 < len(message_of(response)["reasoning"]) < 12
    assert 10 <= response["usage"]["completion_tokens_details"]["reasoning_tokens"] <= 13
    first, second = list(chat.runtime.jobs)[-2:]
    assert second.prompt[: len(first.prompt)] == first.prompt


@pytest.mark.parametrize(
    "switch",
    [
        {"toolrail": {"thinking": False}},
        {"reasoning_effort": "none"},
        {"thinking": {"type": "disabled"}},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ],
)
def test_thinking_can_be_switched_off(switch):
    chat = Chat("<think>\nhm\n</think>\n\nYes.")
    assert message_of(chat.both(body(**switch))) == {"role": "assistant", "content": "Yes."}
    assert chat.runtime.prompt.endswith("</think>\n\n")


def test_sampling_fields_reach_the_runtime():
    fields = {"temperature": 0.5, "top_p": 0.9, "top_k": 7, "seed": 3, "presence_penalty": 1}
    chat = Chat("Hi.")
    chat.whole(body(**fields, logit_bias={"5": -100}))
    sampling = chat.runtime.jobs[0].sampling
    assert {name: getattr(sampling, name) for name in fields} == fields
    assert sampling.logit_bias == {5: -100}


def test_n_choices_have_their_own_seeds_and_share_the_prompt():
    chat = Chat(LAMP_ON)
    one, three = (chat.whole(body(tools=[LAMP], n=n, seed=5)) for n in (1, 3))
    assert [choice["index"] for choice in three["choices"]] == [0, 1, 2]
    assert {job.sampling.seed for job in chat.runtime.jobs} == {5, 6, 7}
    assert three["usage"]["prompt_tokens"] == one["usage"]["prompt_tokens"]
    assert three["usage"]["completion_tokens"] == 3 * one["usage"]["completion_tokens"]
    chunks = chat.chunks(body(tools=[LAMP], n=3))
    assert [len(reassemble(chunks, index)["calls"]) for index in range(3)] == [1, 1, 1]


def test_logprobs_spell_the_text():
    chat, request = Chat("The lamp 🌦"), body(logprobs=True, top_logprobs=1)
    entries = chat.both(request)["choices"][0]["logprobs"]["content"]
    assert b"".join(bytes(entry["bytes"]) for entry in entries).decode() == "The lamp 🌦"
    assert all(len(entry["top_logprobs"]) == 1 for entry in entries)
    choices = [choice for chunk in chat.chunks(request) for choice in chunk["choices"]]
    assert [e for c in choices if "logprobs" in c for e in c["logprobs"]["content"]] == entries


def test_a_tool_added_later_is_callable_and_keeps_the_prefix():
    chat = Chat(lambda prompt: PARIS if "city" in prompt else "Hello.")
    request = body(tools=[LAMP])
    first = chat.whole(request)
    request["messages"] += [
        message_of(first),
        {"role": "system", "tools": [WEATHER]},
        {"role": "user", "content": "And the weather?"},
    ]
    second = chat.whole(request)
    assert calls_of(second) == [("weather", {"city": "Paris"})]
    assert (
        second["usage"]["prompt_tokens_details"]["cached_tokens"] >= first["usage"]["total_tokens"]
    )


def test_fields_without_effect_are_listed():
    response = Chat("Hi.").whole(body(user="me", best_of=2, audio=None))
    assert response["toolrail"] == {"ignored_fields": ["user", "best_of"]}
    named = {"messages": [{"role": "user", "content": "Hi.", "name": "Ann"}] * 2}
    assert Chat("Hi.").whole(named)["toolrail"] == {"ignored_fields": ["messages.name"]}


def test_a_model_that_never_reasons_cannot_escape_a_forced_call_into_reasoning():
    tokenizer = make_tokenizer(TEMPLATE.partition("{%- if enable_thinking")[0])
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    chat = Chat("<think>" + "hm " * 200, model=(vocabulary, Prompter(tokenizer, vocabulary)))
    assert calls_of(
        chat.whole(body(tools=[LAMP], tool_choice="required", max_tokens=200, toolrail=FORCE))
    )


def test_the_auto_level_holds_a_turn_to_one_call_if_asked():
    twice = "\n".join([call_text("lamp", {"on": True})] * 2)
    for parallel, count in ((True, 2), (False, 1)):
        request = body(tools=[LAMP], parallel_tool_calls=parallel)
        assert len(calls_of(Chat(twice, strict_level="auto").both(request))) == count


def test_strict_levels():
    loose = f"Sure.\n{call_text('lamp', json.dumps({'on': 'yes'}))}"
    for level in ("off", "auto"):
        response = Chat(loose, strict_level=level).both(body(tools=[LAMP]))
        assert calls_of(response) == [("lamp", {"on": "yes"})]
        assert message_of(response)["content"] == "Sure."
    wrong = call_text("lamb", {"on": "yes"})
    assert calls_of(Chat(wrong, strict_level="off").both(body(tools=[LAMP])))[0][0] == "lamb"
    assert (
        calls_of(Chat(wrong, strict_level="function").both(body(tools=[LAMP], toolrail=FORCE)))[0][
            0
        ]
        == "lamp"
    )
    wrong = call_text("lamp", {"on": "yes"})
    assert (
        calls_of(Chat(wrong, strict_level="function").both(body(tools=[LAMP])))[0][1]["on"] == "yes"
    )
    strict = tool("lamp", {"on": {"type": "boolean"}}, strict=True)
    assert (
        calls_of(Chat(wrong, strict_level="auto").both(body(tools=[strict], toolrail=FORCE)))[0][1][
            "on"
        ]
        != "yes"
    )
