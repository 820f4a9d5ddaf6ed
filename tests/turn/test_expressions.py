"""A model writes an expression where a value is due. Masks alone would keep its first part."""

import json

import pytest

from tests.server.chatting import Chat, body, tool
from tests.server.harness import TURN_START
from toolrail import Vocabulary
from toolrail.chat.conversation import Assistant
from toolrail.chat.turn import Finished, Usage
from toolrail.constraint import TurnReader, compile_turn
from toolrail.constraint.events import Arguments
from toolrail.formats import FORMATS
from toolrail.schema import Tool
from toolrail.turn.expressions import says_the_same

TYPES = {"number": {"type": "number"}, "text": {"type": "string"}, "list": {"type": "array"}}
BYTES = Vocabulary([*(bytes([byte]) for byte in range(256)), b""], end_tokens=[256])
EXPRESSIONS = [
    ("number", "10 * round(price / 1000, 2) * 1000"),
    ("number", "1/3"),
    ("number", "(2 + 3) * 4"),
    ("number", "price"),
    ("number", "math.pi"),
    ("number", "10 // 3"),
    ("number", "10\n * 3"),
    ("number", "10 * ${price}"),
    ("number", "10 if a < b else 3"),
    ("number", "5k"),
    ("number", "15%"),
    ("number", "1,250"),
    ("text", "2027-03-04"),
    ("text", "10:30"),
    ("text", '"Dear " + name + "!"'),
    ("text", '"She said "no" to it"'),
    ("text", '"He said "hi""'),
    ("text", '"run "ls -l"; echo "#1""'),
    ("list", '["a" "b"]'),
    ("list", "[0] * 5"),
    ("list", "[1, 2 + 2]"),
    ("list", "[1, 2, ...]"),
]


def call(value):
    return f'<tool_call>\n{{"name": "pay", "arguments": {{"it": {value}}}}}\n</tool_call>'


def ask(kind, *replies, text="Pay.", **fields):
    """The model gives its next reply each time that it is told of an error."""
    chat = Chat(lambda prompt: replies[min(prompt.count(TURN_START), len(replies)) - 1])
    fields = fields if kind is None else {"tools": [tool("pay", {"it": TYPES[kind]})], **fields}
    return chat, chat.post(body(text, temperature=0, **fields))


def delivered(response):
    calls = response.json()["choices"][0]["message"].get("tool_calls", [])
    return [json.loads(each["function"]["arguments"])["it"] for each in calls]


def outcomes(response):
    return [each["outcome"] for each in response.json()["toolrail"]["conflicts"]]


@pytest.mark.parametrize(("kind", "written"), EXPRESSIONS)
def test_a_part_of_an_expression_is_not_delivered(kind, written):
    chat, response = ask(kind, call(written), "I don't know the price.")
    assert (delivered(response), outcomes(response)) == ([], ["declined"])
    assert response.json()["toolrail"]["conflicts"][0]["wanted"] == f'{{"it": {written}}}'
    assert "not an expression" in chat.runtime.prompt


def test_the_model_may_work_the_value_out():
    _, response = ask("number", call("60 * 60"), call("3600"), text="Pay for an hour of seconds.")
    assert (delivered(response), outcomes(response)) == ([3600], ["corrected"])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ('6 * 7, "dry": true', '42, "dry": false'),
        ('6 * 7, "dry": true', '6.0, "dry": true'),
        ('250, "dry": Yes </b>', '25, "dry": true'),
        pytest.param('2 * x, "dry": "' + "long " * 400, "0", id="cut"),
    ],
)
def test_nothing_else_may_change_and_a_cut_attempt_counts(first, second):
    types = {"it": {"type": "number", "maximum": 100}, "dry": {}}
    fields = {"tools": [tool("pay", types)], "max_tokens": 90}
    _, response = ask(None, call(first), call(second), text="Pay 250.", **fields)
    assert delivered(response) == []


@pytest.mark.parametrize(
    ("fields", "status", "outcome"),
    [
        ({"toolrail": {"on_conflict": "force"}}, 200, "forced"),
        ({"toolrail": {"on_conflict": "error"}}, 422, "declined"),
        ({"tool_choice": "required"}, 422, "declined"),
    ],
)
def test_the_other_policies(fields, status, outcome):
    _, response = ask("number", call("price * 10"), text="Pay 10 times the price.", **fields)
    assert (response.status_code, outcomes(response)) == (status, [outcome])


def test_an_answer_is_guarded_too():
    schema = {"name": "sum", "schema": {"type": "object", "properties": {"it": TYPES["number"]}}}
    format = {"type": "json_schema", "json_schema": schema}
    _, response = ask(None, '{"it": 7 * 6}', '{"it": 42}', response_format=format)
    assert json.loads(response.json()["choices"][0]["message"]["content"]) == {"it": 42}


def test_pythons_constants_are_only_spelling():
    _, response = ask("list", call('[True, None, "None"]'))
    assert delivered(response) == [[True, None, "None"]]


@pytest.mark.parametrize(
    ("written", "mended", "is_same"),
    [
        ("Paris", '"Paris"', True),
        ("2027-03-04", '"2027-03-04"', True),
        ('"a "b" c"', r'"a \"b\" c"', True),
        ("10 // dollars\n", "10", True),
        ("10 // 3", "10", False),
        ("[1,250]", "[1250]", False),
        ("02134", '"2134"', False),
        ("1,5", "15", False),
        ("1,250", "1.25", False),
        ("1/3", "1.3", False),
        ("1/3", "13", False),
        ("2 * 3", "23", False),
        ("10 * x", "10.0", False),
        ("10:30", "1030", False),
        ("1 2", "12", False),
    ],
)
def test_masks_may_mend_only_form(written, mended, is_same):
    texts = (Assistant(f'{{"it": {value}}}') for value in (written, mended))
    assert says_the_same(*(Finished(text, "stop", Usage(0, 0)) for text in texts)) == is_same


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
def test_every_format_shows_the_whole_expression(format):
    id = 0 if "$index" in format.call[0] else "abcdefghi"
    text = format.render_calls([("pay", {"it": 555, "to": "Ann"}, id)]).replace("555", "2 * f(x)")
    text = "".join(format.content) + text if format.content and format.content[1] else text
    constraint = compile_turn([Tool("pay")], BYTES, format, choice="auto", open_tools=["pay"])
    reader, said = TurnReader(constraint, typed=lambda tool, key, raw: json.dumps(raw)), ""
    for byte in text.encode():
        assert reader.allows(byte), said
        said += "".join(e.text for e in reader.feed(byte) if isinstance(e, Arguments))
    assert "2 * f(x)" in said
