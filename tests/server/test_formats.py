"""The server's own moves, in every format."""

import functools
import json

import pytest

from tests.server.chatting import WEATHER, Chat, body, calls_of, message_of, reason_of
from tests.server.harness import END, make_tokenizer
from tests.server.test_regeneration import ECHO
from toolrail.chat.prompt import Prompter
from toolrail.formats import FORMATS
from toolrail.formats.format import MARKER
from toolrail.vocabulary import Vocabulary

every_format = pytest.mark.parametrize("format", FORMATS.values(), ids=list(FORMATS))


@functools.cache
def model(format):
    markers = {marker for text in format.markers for marker in MARKER.findall(text)}
    tokenizer = make_tokenizer(markers=sorted({"<|im_start|>", *markers} - {END}))
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    return vocabulary, Prompter(tokenizer, vocabulary, format=format)


def turn(format, name, arguments):
    label = "call00000" if "$id" in format.call[0] else 1
    empty_text = "".join(format.content) if format.content and format.content[1] else ""
    return empty_text + format.render_calls([(name, arguments, label)]) + format.stop[0]


@every_format
def test_a_call_is_written_again(format):
    turns = [turn(format, "echo", {"word": word}) for word in ("ab-zz", "ab-ab")]
    response = Chat(turns, model=model(format)).whole(body(tools=[ECHO], max_tokens=300))
    assert calls_of(response) == [("echo", {"word": "ab-ab"})]
    assert (response["toolrail"]["retries"], reason_of(response)) == (1, "tool_calls")


@every_format
def test_the_budget_closes_a_call(format):
    chat = Chat(
        turn(format, "weather", {"city": "x" * 400}), model=model(format), on_budget="close"
    )
    response = chat.both(body(tools=[WEATHER], max_tokens=200))
    assert calls_of(response)[0][1]["city"].startswith("xxx")
    assert len(response["toolrail"]["budget_forced_calls"]) == 1


@every_format
def test_answers(format):
    opener, closer = format.content or ("", "")

    def respond(text, **wanted):
        chat = Chat(opener + text + closer + format.stop[-1], model=model(format))
        return chat.whole(body(structured_outputs=wanted, max_tokens=100, temperature=0))

    assert json.loads(message_of(respond('{"a": 1}', json_object=True))["content"]) == {"a": 1}
    assert message_of(respond("(())", grammar='start: "(" start? ")"'))["content"] == "(())"
    chosen = respond("yes", choice=["no", "yes"])
    assert (
        message_of(chosen)["content"] == "yes" and chosen["toolrail"]["probabilities"]["yes"] > 0.9
    )


@pytest.mark.parametrize(
    "format", [f for f in FORMATS.values() if f.reasoning], ids=lambda f: f.name
)
def test_a_thinking_budget(format):
    chat = Chat(format.reasoning[0] + "x" * 400, model=model(format))
    response = chat.whole(body(toolrail={"thinking_budget": 30}, max_tokens=100))
    assert 0 < len(message_of(response)["reasoning"]) <= 30
    assert format.reasoning[1].strip() in chat.runtime.prompt
