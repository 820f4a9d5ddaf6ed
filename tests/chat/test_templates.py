"""Prompts from the real templates that TRL and llama.cpp ship."""

import functools
import os
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.server.harness import TEMPLATE, make_tokenizer
from toolrail.chat.conversation import (
    Assistant,
    Conversation,
    System,
    ToolCall,
    ToolChange,
    ToolResult,
    User,
)
from toolrail.chat.prompt import Prompter
from toolrail.chat.request import Thinking
from toolrail.chat.shortening import shortened
from toolrail.constraint import parse
from toolrail.schema import Tool
from toolrail.vocabulary import Vocabulary

FROM_LLAMA_CPP = [
    "moonshotai-Kimi-K2",
    "Kimi-K2-Thinking",
    "Kimi-K3",
    "MiniMax-M2",
    "mistralai-Mistral-Nemo-Instruct-2407",
    "Mistral-Small-3.2-24B-Instruct-2506",
    *("Apertus-8B-Instruct", "ByteDance-Seed-OSS", "Cohere2MoE", "GigaChat3.1-10B-A1.8B"),
    *("openbmb-MiniCPM5-1B", "tencent-Hy3", "upstage-Solar-Open-100B", "MiniMax-M1"),
]
FAMILIES = [
    *FROM_LLAMA_CPP,
    *("qwen2_5", "qwen3", "qwen3_coder", "qwen3_5_think", "qwen3_8", "smollm2", "gptoss"),
    *("deepseekv3", "deepseekv3_v4", "deepseekv3_v5", "deepseekv4_1_flash_1017", "glm4moe"),
    *("glm4_7", "glm5_3", "llama3_1", "llama3_2", "lfm2_v2", "lfm2_2_5_v4", "gemma4_v5"),
    *("gemma4_v10", "mistral_medium_3_5_v2", "nemotron_3_nano"),
    *("inkling", "muse_spark", "olmo3_instruct"),
]
WITHOUT_TOOLS = ["gemma", "gemma3", "mistral", "phi3", "llama3"]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "description": "Where."}}}
WEATHER = Tool("weather", "the_purpose", SCHEMA, False)
CALL = ToolCall("toolu_01-x", "weather", '{"city": "Oslo"}')


def template_folder(name):
    if name in FROM_LLAMA_CPP:
        if not (folder := os.environ.get("TOOLRAIL_TEMPLATES")):
            pytest.skip("point TOOLRAIL_TEMPLATES at llama.cpp's models/templates")
        return Path(folder)
    if (trl := find_spec("trl")) is None:
        pytest.skip("the real templates come from trl, which is not installed")
    return Path(trl.origin).parent / "chat_templates"


@functools.cache
def model(name):
    source = (template_folder(name) / f"{name}.jinja").read_text()
    markers = set(re.findall(r"<[|｜/]?[\w▁]+[|｜]?>|\[/?[A-Z_]{4,}\]", source))
    tokenizer = make_tokenizer(source, sorted(markers))
    tokenizer.name_or_path = f"{name}-instruct"
    format = "hermes" if name in WITHOUT_TOOLS else None
    return tokenizer, Prompter(tokenizer, Vocabulary.from_tokenizer(tokenizer), format=format)


def render(name, *messages, tools=(WEATHER,), **options):
    tokenizer, prompter = model(name)
    return tokenizer.decode(prompter.prompt(Conversation(messages, tools), **options).tokens)


@pytest.mark.parametrize("name", FAMILIES + WITHOUT_TOOLS)
def test_a_plain_conversation_has_the_tokenizers_own_ids(name):
    tokenizer, prompter = model(name)
    texts = [("user", "Is 1 < 2 ["), ("assistant", "Yes."), ("user", "think")]
    expected = tokenizer.apply_chat_template(
        [{"role": role, "content": text} for role, text in texts], add_generation_prompt=True
    )
    messages = tuple((User if role == "user" else Assistant)(text) for role, text in texts)
    assert prompter.prompt(Conversation(messages)).tokens == expected["input_ids"]


@pytest.mark.parametrize("name", FAMILIES + WITHOUT_TOOLS)
def test_nothing_in_an_awkward_history_is_lost(name):
    calls = (CALL, ToolCall(CALL.id, "weather", '{"city": "Rom'))
    odd = Tool("odd_tool", None, {"type": "object", "properties": {"anything": True}}, False)
    text = render(
        name,
        *(System("rule_one"), System("rule_two"), Assistant("greeting_text"), User("ask_one")),
        *(User("ask_two"), Assistant("On it.", "Hm.", calls), ToolResult(CALL.id, "result_one")),
        *(System("rule_three"), ToolResult(CALL.id, "result_two"), ToolResult("x", "stray_result")),
        *(Assistant(), ToolChange((Tool("late_tool", None, SCHEMA, False),)), User("ask_three")),
        tools=(WEATHER, odd),
    )
    for part in ("the_purpose", "odd_tool", "rule_one", "rule_two", "greeting_text", "Rom"):
        assert part in text
    order = "ask_one ask_two Oslo result_one result_two rule_three stray_result late_tool ask_three"
    assert re.search(order.replace(" ", ".*"), text, re.DOTALL)


@pytest.mark.parametrize("name", FAMILIES + WITHOUT_TOOLS)
def test_an_old_call_is_written_in_the_models_format(name):
    text = render(
        name, User("the_ask"), Assistant(calls=(CALL,)), ToolResult(CALL.id, "the_result")
    )
    turn = text[text.index("the_ask") : text.index("the_result")]
    format = model(name)[1].format
    label = 0 if "$index" in format.call[0] else "call00000"
    written = format.render_calls([("weather", {"city": "Oslo"}, label)]).strip()
    if format.name == "inkling":  # Its calls are read only from the start of a turn.
        turn = turn.partition("<|message_model|>")[2]
    assert written in turn or parse(turn, [WEATHER], format).calls


@pytest.mark.parametrize("name", FAMILIES + WITHOUT_TOOLS)
def test_adding_a_tool_leaves_the_earlier_prompt_alone(name):
    start = (User("ask_one"), Assistant("reply_one"))
    before = render(name, *start, User("ask_two"))
    after = render(name, *start, ToolChange((Tool("late", None, SCHEMA, False),)), User("ask_two"))
    assert after.startswith(before[: before.index("reply_one")])


@pytest.mark.parametrize(
    "name",
    [
        "qwen3",
        "qwen3_8",
        "deepseekv3_v5",
        "deepseekv4_1_flash_1017",
        "glm4_7",
        "gemma4_v10",
        "mistral_medium_3_5_v2",
    ],
)
def test_the_thinking_switch_reaches_the_template(name):
    on, off = (render(name, User("Hi."), thinking=Thinking(enabled)) for enabled in (True, False))
    assert on != off
    assert render(name, User("Hi."), thinking=Thinking(True, "minimal")) != off


LIMITED = {
    "type": "object",
    "properties": {
        "days": {"type": "integer", "description": "the_days", "maximum": 1401},
        "code": {"anyOf": [{"type": "string", "pattern": "^ORD-"}, {"type": "null"}]},
        "level": {"type": "integer", "enum": [1402, 1403]},
        "stops": {"type": "array", "items": {"$ref": "#/$defs/Stop"}, "maxItems": 1404},
        "when": {"oneOf": [{"const": "the_const"}, {"type": "number", "minimum": 1405}]},
    },
    "minProperties": 1406,
    "$defs": {
        "Stop": {
            "type": "object",
            "properties": {
                "the_town": {"type": "string", "enum": ["the_option"], "description": "the_hint"},
                "another_town_with_a_long_name": {"type": "string"},
            },
        }
    },
}


@pytest.mark.parametrize("name", FAMILIES + WITHOUT_TOOLS)
def test_the_model_is_shown_every_limit(name):
    text = render(name, User("Hi."), tools=(Tool("plan", "the_purpose", LIMITED, False),))
    words = ["the_purpose", "the_days", "^ORD-", "the_const", "the_town", "the_option", "the_hint"]
    assert [part for part in (*words, *map(str, range(1401, 1407))) if part not in text] == []


@pytest.mark.parametrize(
    ("name", "schema"), [("gptoss", SCHEMA), ("gemma4_v10", SCHEMA), ("qwen3", LIMITED)]
)
def test_a_schema_that_the_template_shows_gets_nothing_added(name, schema):
    function = {"name": "plan", "description": "Plans.", "parameters": shortened(schema, "plan")}
    expected = model(name)[0].apply_chat_template(
        [{"role": "user", "content": "Hi."}],
        tools=[{"type": "function", "function": function}],
        add_generation_prompt=True,
        tokenize=False,
    )
    assert render(name, User("Hi."), tools=(Tool("plan", "Plans.", schema, False),)) == expected


def test_shared_definitions_do_not_blow_the_prompt_up():
    def pair(n):
        return {key: {"$ref": f"#/$defs/{n + 1}"} for key in "ab"}

    levels = {str(n): {"type": "object", "properties": pair(n)} for n in range(40)}
    schema = {**levels["0"], "$defs": {**levels, "40": {"maximum": 1401}}}
    text = render("gptoss", User("Hi."), tools=(Tool("plan", "Plans.", schema, False),))
    assert "1401" in text and len(text) < 20_000


def prompt_with(template, *messages, format=None, **options):
    tokenizer = make_tokenizer(template)
    prompter = Prompter(tokenizer, Vocabulary.from_tokenizer(tokenizer), format=format)
    return tokenizer.decode(prompter.prompt(Conversation(messages, (WEATHER,)), **options).tokens)


def test_a_system_prompt_outlasts_a_tool_result():
    forgets = "{% if messages[-1].role != 'user' %}"
    forgets += (
        "{% set messages = messages | rejectattr('role', 'eq', 'system') | list %}{% endif %}"
    )
    messages = System("the_rule"), User("Go."), Assistant(calls=(CALL,)), ToolResult(CALL.id, "ok")
    assert "the_rule" in prompt_with(forgets + TEMPLATE, *messages)


def test_a_template_that_insists_on_reasoning_gets_an_empty_one():
    insists = "{% for m in messages if m.role == 'assistant' and m.reasoning is undefined %}"
    insists += "{{ raise_exception('no reasoning') }}{% endfor %}"
    messages = User("Go."), Assistant("the_reply"), User("Again.")
    assert "the_reply" in prompt_with(insists + TEMPLATE, *messages)


def test_an_effort_never_opens_reasoning_that_the_format_cannot_close():
    opens = "{{ '<think_fast>' if reasoning_effort == 'low' else '<think>' }}"
    assert prompt_with(TEMPLATE + opens, User("Go."), thinking=Thinking(True, "low")).endswith(
        "<think>"
    )


@pytest.mark.parametrize(
    ("format", "ids"),
    [
        ("kimi_k2", ["functions.weather:0", "functions.weather:1", "functions.weather:2"]),
        ("mistral_v11", ["call00000", "call00001", "call00002"]),
    ],
)
def test_foreign_ids_become_the_familys_own(format, ids):
    shows_ids = "{{ '(' + message.tool_call_id + ')' if message.tool_call_id else '' }}"
    shows_ids += "{% for call in message.tool_calls or [] %}({{ call.id }}){% endfor %}"
    tokenizer = make_tokenizer(TEMPLATE.replace("{{- '<|im_end|>", shows_ids + "{{- '<|im_end|>"))
    prompter = Prompter(tokenizer, Vocabulary.from_tokenizer(tokenizer), format=format)
    result = ToolResult(CALL.id, "ok")
    messages = (
        User("Go."),
        Assistant(calls=(CALL, CALL)),
        result,
        result,
        Assistant(calls=(CALL,)),
        result,
    )
    text = tokenizer.decode(prompter.prompt(Conversation(messages, (WEATHER,))).tokens)
    assert re.findall(r"\((.*?)\)", text) == [*ids[:2], *ids[:2], ids[2], ids[2]]
