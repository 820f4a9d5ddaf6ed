"""Text filters whose result must not depend on how tokens split the text."""

import json
import random

from toolrail.generation.delivery import InputText
from toolrail.generation.stops import StopStrings


def split(text, chance):
    cuts = sorted(chance.choices(range(len(text) + 1), k=chance.randrange(8)))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def until_stop(text, stops):
    for end in range(len(text) + 1):
        if found := [stop for stop in stops if text[:end].endswith(stop)]:
            return text[: end - max(map(len, found))]
    return text


def test_stop_strings_agree_with_reading_one_character_at_a_time():
    chance = random.Random(0)
    for _ in range(2000):
        text = "".join(chance.choices("abc", k=12))
        stops = ["".join(chance.choices("abc", k=chance.randint(1, 5))) for _ in range(2)]
        filter, said = StopStrings(stops), ""
        for part in split(text, chance):
            said += "" if filter.found else filter.feed(part)
        assert said + filter.flush() == until_stop(text, stops)


def test_a_custom_tools_input_agrees_with_json():
    chance = random.Random(0)
    for _ in range(1000):
        text = "".join(chance.choices('a"\\\nu🌦é}', k=8))
        arguments = json.dumps({"input": text}, ensure_ascii=chance.random() < 0.5)
        if chance.random() < 0.1:
            arguments = arguments.replace('"input"', '"\\u0069nput"', 1)
        reader = InputText()
        assert "".join(map(reader.feed, split(arguments, chance))) + reader.rest() == text


def test_a_long_stop_string_holds_text_back_until_it_can_no_longer_match():
    stops = StopStrings(["a" * 200_000 + "b" + "c" * 10**6])
    assert not any(stops.feed("aa") for _ in range(100_000))
    assert (stops.feed("a"), stops.feed("bx")) == ("a", "a" * 200_000 + "bx")
