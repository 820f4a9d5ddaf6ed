"""structured_outputs, and custom tools."""

import json
import math
import re

import pytest

from tests.server.chatting import FORCE, LAMP, Chat, body, calls_of, message_of, reason_of
from tests.server.harness import END, MARKERS, call_text, make_tokenizer
from toolrail.chat.conversation import Grammar
from toolrail.chat.prompt import Prompter
from toolrail.formats import get_format
from toolrail.generation.grammar import grammar_error
from toolrail.vocabulary import Vocabulary

LARK = r"""
start: "SELECT " NAME "\nFROM \"" NAME "\" 'é'"
NAME: /[a-z]{1,5}/
"""
GBNF = r'root ::= "SELECT " [a-z]{1,5} "\nFROM \"" [a-z]{1,5} "\" ' + "'é'\""
QUERY = "SELECT age\nFROM \"users\" 'é'"
QUERY_PATTERN = "SELECT [a-z]{1,5}\nFROM \"[a-z]{1,5}\" 'é'"


def answer(script, **fields):
    return message_of(Chat(script).both(body(structured_outputs=fields)))["content"]


def custom(name, definition=None, syntax="lark"):
    grammar = {"type": "grammar", "grammar": {"syntax": syntax, "definition": definition}}
    return {
        "type": "custom",
        "custom": {"name": name, **({"format": grammar} if definition else {})},
    }


def inputs_of(response):
    return [
        call["custom"]["input"] for call in message_of(response)["tool_calls"] if "custom" in call
    ]


def test_json_and_regex():
    schema = {"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2}
    assert json.loads(answer("no", json=schema)) == [1, 1]
    assert json.loads(answer("no", json=json.dumps(schema))) == [1, 1]
    assert re.fullmatch(r"12-\d\d", answer("12-xx", regex=r"\d\d-\d\d"))


def test_a_choice_comes_with_each_options_probability():
    chat = Chat("<think>\nEasy.\n</think>\n\nyes")
    request = body(structured_outputs={"choice": ["no", "yes", "yes please"]}, temperature=0)
    response = chat.both(request)
    probabilities = response["toolrail"]["probabilities"]
    assert (message_of(response)["content"], message_of(response)["reasoning"]) == ("yes", "Easy.")
    assert list(probabilities) == ["no", "yes", "yes please"]
    assert math.isclose(sum(probabilities.values()), 1) and probabilities["yes"] > 0.9


def test_the_likeliest_whole_option_wins_over_one_that_only_starts_well():
    options = ["z" + "q" * 20, "k"]
    response = Chat("zebra").both(body(structured_outputs={"choice": options}, temperature=0))
    assert message_of(response)["content"] == "k"


@pytest.mark.parametrize("grammar", [LARK, GBNF], ids=["lark", "gbnf"])
def test_an_answer_in_a_grammar(grammar):
    assert answer(QUERY, grammar=grammar) == QUERY
    assert re.fullmatch(QUERY_PATTERN, answer("SELECT * FROM users", grammar=grammar))


def test_a_grammar_leaves_room_for_reasoning_and_calls():
    request = body(tools=[LAMP], structured_outputs={"grammar": LARK})
    message = message_of(Chat(f"<think>\nA \\ query.\n</think>\n\n{QUERY}").both(request))
    assert (message["reasoning"], message["content"]) == ("A \\ query.", QUERY)
    assert calls_of(Chat(call_text("lamp", {"on": True})).both(request)) == [("lamp", {"on": True})]


def test_a_custom_tool_takes_free_text():
    text = 'print("🌦\\n")\n\tdone'
    assert inputs_of(Chat(call_text("run", {"input": text})).both(body(tools=[custom("run")]))) == [
        text
    ]


@pytest.mark.parametrize("name", ["hermes", "qwen_xml", "glm_4_7", "lfm2_pythonic", "gemma4"])
def test_a_custom_tool_in_a_grammar(name):
    format = get_format(name)
    markers = {m for text in format.markers for m in re.findall(r"<[^<>\s=]+>", text)} - {END}
    tokenizer = make_tokenizer(markers=sorted({*MARKERS, *markers}))
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    model = vocabulary, Prompter(tokenizer, vocabulary, format=format)
    request = body(tools=[custom("sql", LARK), LAMP], toolrail=FORCE)
    for wanted in (QUERY, "DROP TABLE users"):
        script = format.render_calls([("lamp", {"on": True}, 0), ("sql", {"input": wanted}, 1)])
        response = Chat(script, model=model).both(request)
        (text,) = inputs_of(response)
        assert re.fullmatch(QUERY_PATTERN, text) and (text == wanted) == (wanted == QUERY)
        assert reason_of(response) == "tool_calls"


def test_a_custom_tool_in_a_regex():
    request = body(tools=[custom("pin", r"[0-9]{4}", "regex")], toolrail=FORCE)
    assert inputs_of(Chat(call_text("pin", {"input": "123456"})).both(request)) == ["1234"]


@pytest.mark.parametrize("grammar", ["start: missing", "root ::= (", "", "start: start"])
def test_a_bad_grammar_is_refused(grammar):
    response = Chat("").post(body(structured_outputs={"grammar": grammar}))
    assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_grammar")


def test_checking_finished_text():
    grammar = Grammar("lark", LARK)
    assert grammar_error(grammar, QUERY) is None
    assert all(grammar_error(grammar, text) for text in (QUERY[:-1], QUERY + ";", "DROP", ""))
