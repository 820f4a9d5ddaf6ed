"""Formats derived from a `response_template`, with transformers' own parser as the oracle."""

import random
from pathlib import Path

import pytest

import toolrail
from tests.constraint.walking import BYTES, accepts, text_of, walk
from tests.server.harness import make_tokenizer
from toolrail.chat.prompt import Prompter
from toolrail.chat.template import Template
from toolrail.formats.derivation import derive_format

PROPERTIES = {
    "city": {"type": "string", "enum": ["Oslo", "San José"], "description": "Where."},
    "days": {"type": "integer", "minimum": 1, "maximum": 9, "description": "How long."},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
FUNCTION = {"name": "weather", "description": "The forecast.", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALLS = [("weather", {"city": "San José", "days": 2}), ("weather", {"city": "Oslo"})]
ASK = {"role": "user", "content": "Go."}


def read_by_transformers(tokenizer, text, prompt):
    message = tokenizer.parse_response(text, prefix=prompt, tools=TOOLS)
    return [(c["function"]["name"], c["function"]["arguments"]) for c in message["tool_calls"]]


def read_by_us(text, format, prompt=""):
    return [(c.name, c.arguments) for c in toolrail.parse(text, TOOLS, format, prompt).calls]


@pytest.mark.parametrize(
    ("chat_template", "response_template", "count"),
    [
        ("qwen3", "qwen3", 2),
        ("qwen3_5_think", "qwen3_5", 2),
        ("glm4moe", "glm4moe", 2),
        ("gemma4_v10", "gemma4", 2),
        ("deepseekv3_v5", "deepseekv3_v5", 2),
        ("llama3_1", "llama3", 1),
    ],
)
def test_trls_response_templates_give_their_families_calls(chat_template, response_template, count):
    trl = pytest.importorskip("trl.chat_template_utils")
    source = (Path(trl.__file__).parent / f"chat_templates/{chat_template}.jinja").read_text()
    tokenizer = make_tokenizer(source)
    tokenizer.response_template = getattr(trl, f"{response_template}_template")
    probe = Template(tokenizer).probe_calls()
    derived = derive_format(tokenizer.response_template, probe, tokenizer.eos_token)
    known = Prompter(tokenizer, toolrail.Vocabulary.from_tokenizer(tokenizer)).format

    calls = CALLS[:count]
    text = known.render_calls([(*call, 0) for call in calls])
    assert derived.render_calls([(*call, 0) for call in calls]) == text
    assert derived.reasoning == (known.reasoning and tuple(map(str.strip, known.reasoning)))
    assert accepts(toolrail.compile_tools(TOOLS, BYTES, derived), text)
    expected = read_by_transformers(tokenizer, text + known.stop[0], "")
    assert read_by_us(text + known.stop[0], derived) == expected == calls


PLAIN = "{% for m in messages %}<{{ m.role }}>{{ m.content }}<over>{% endfor %}<assistant>"
NAMED = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}
LISTED = {"type": "function", "function": {"name": "{name}", "arguments": "{arguments}"}}
INVENTED = {
    "envelope": {
        "open": "<act>",
        "close": "</act>",
        "repeats": True,
        "content": "json",
        "transform": {"function": {"name": "{content.tool}", "arguments": "{content.input}"}},
    },
    "named": {
        "open_pattern": r"<act (?P<name>\w+)>\s*",
        "close": "</act>",
        "repeats": True,
        "content": "json",
        "transform": NAMED,
    },
    "tagged": {
        "open_pattern": r"<act>(?P<name>\w+):",
        "close_pattern": r"</act>\s*",
        "repeats": True,
        "content": "xml-inline",
        "content_args": {"tag_pattern": r"<set (?P<key>\w+)>(?P<value>.*?)</set>"},
        "transform": NAMED,
    },
    **{
        kind: {
            "open": "<acts>",
            "close": "</acts>",
            "content": kind,
            "transform": LISTED,
            "transform_each": True,
        }
        for kind in ("json", "python-call-list")
    },
}


def model_with(calls, content=None):
    tokenizer = make_tokenizer(PLAIN, ["<over>"], end="<over>")
    fields = {
        "thinking": {"open": "<hm>", "close": "</hm>"},
        "content": content or {"close": "<over>"},
        "tool_calls": calls,
    }
    tokenizer.response_template = {"start_anchor": "<assistant>", "fields": fields}
    return tokenizer, Prompter(tokenizer, toolrail.Vocabulary.from_tokenizer(tokenizer)).format


@pytest.mark.parametrize("kind", INVENTED)
def test_an_unknown_model_works_from_its_response_template(kind):
    tokenizer, format = model_with(INVENTED[kind])
    text = "<hm>Why not.</hm>On it." + format.render_calls([(*c, 0) for c in CALLS]) + "<over>"
    turn = toolrail.parse(text, TOOLS, format)
    assert (turn.reasoning, turn.content) == ("Why not.", "On it.")
    assert read_by_us(text, format) == read_by_transformers(tokenizer, text, "") == CALLS

    # The oracle knows only some of Python's escapes.
    tokens = [token for token in BYTES.token_bytes if token != b"\\"]
    vocabulary, rng = toolrail.Vocabulary(tokens, [len(tokens) - 1]), random.Random(0)
    constraint = toolrail.compile_tools(TOOLS, vocabulary, format, "required", prompt="</hm>")
    for slack in (0, 20, 60):
        text = text_of(constraint, walk(constraint, rng, constraint.min_tokens + slack)).decode()
        assert (
            read_by_us(text, format) == read_by_transformers(tokenizer, text + "<over>", "") != []
        )


def test_text_in_a_block_of_its_own():
    _, format = model_with(INVENTED["envelope"], {"open": "<say>", "close": "</say>"})
    calls = format.render_calls([(*CALLS[0], 0)])
    for text, count in (("<say>Hi.</say>", 0), ("<say>Hi.</say>" + calls, 1)):
        assert accepts(toolrail.compile_tools(TOOLS, BYTES, format), text)
        turn = toolrail.parse(text + "<over>", TOOLS, format)
        assert (turn.content, len(turn.calls)) == ("Hi.", count)


@pytest.mark.parametrize(
    "change", [{"content": "kv-lines"}, {"open_pattern": "<act.*>"}, {"open_pattern": "("}]
)
def test_what_no_format_can_express_is_refused_with_the_remedy(change):
    with pytest.raises(ValueError, match=r"response_template .* gives no format.*--format"):
        model_with(INVENTED["named"] | change)
