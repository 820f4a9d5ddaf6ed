import logging

import pytest

from toolrail.schema import Tool
from toolrail.turn.search import index as indexing
from toolrail.turn.search.index import SearchFailure, index_of

FILLER = [Tool(f"filler_{n}", f"Does chore number {n}.") for n in range(20)]
UNIT = {"properties": {"unit": {"enum": ["kelvin"], "description": "A scale."}}}


def by_words(tools, query):
    return index_of(tools).by_words(query)


def by_pattern(tools, pattern):
    return index_of(tools).by_pattern(pattern)


@pytest.mark.parametrize(
    ("tool", "query"),
    [
        (Tool("getStockPrice"), "the price of a stock"),
        (Tool("parseHTTPHeader"), "http"),
        (Tool("listURLs"), "url"),
        (Tool("mcp__github__create-issue"), "create issues"),
        (Tool("math.triangle_area"), "TriangleArea"),
        (Tool("translation"), "translate this"),
        (Tool("on"), "on"),
        (Tool("a", None, UNIT), "kelvin"),
        (Tool("a", "Prévisions météo"), "METEO à Paris"),
        (Tool("получитьПогоду"), "Какая погода?"),
        (Tool("a", "查询城市天气预报"), "明天北京的天气怎么样"),
        (Tool("a", "メールを送信する"), "田中さんにﾒｰﾙして"),
        (Tool("a", "날씨를 조회합니다"), "서울 날씨가 어때?"),
        (Tool("a", "ตรวจสอบสภาพอากาศ"), "อากาศวันนี้"),
        (Tool("a", "मौसम की जानकारी"), "आज मौसम"),
        (Tool("a", "Half \ud800 a pair", {"properties": 5, "enum": [{}]}), "pair"),
    ],
)
def test_a_tool_is_found_however_it_is_written(tool, query):
    assert by_words([*FILLER, tool], query) == (tool.name,)


def test_nothing_is_found_without_a_word_in_common():
    for tools in (FILLER, [], [Tool("_")]):
        assert by_words(tools, "Is it raining?") == by_pattern(tools, "rain.*") == ()


def test_few_tools_are_found_and_fewer_if_they_are_long():
    assert len(by_words(FILLER, "chore")) == 5
    assert len(by_words([Tool(f"t{n}", "chore " * 200) for n in range(9)], "chore")) == 2
    assert by_words(FILLER, "filler_12")[0] == "filler_12"


def test_a_pattern_finds_names_before_descriptions():
    tools = [*FILLER, Tool("forecast", "The Weather."), Tool("get_weather"), Tool("a", None, UNIT)]
    assert by_pattern(tools, "w.ather") == ("get_weather", "forecast")
    assert by_pattern(tools, "^get_|kelvin") == ("get_weather", "a")
    assert by_pattern(tools, "forecast for tomorrow") == ("forecast",)


@pytest.mark.parametrize("pattern", ["(a+)+$", "(a|aa)*b", "(" * 40 + "a" + "+)" * 40 + "b"])
def test_a_pattern_that_would_backtrack_for_ever_ends(pattern):
    assert by_pattern([Tool("x", "a" * 1999 + "!")], pattern) == ()


@pytest.mark.parametrize("pattern", ["(", "((.{99}){99}){99}", "a{999999999}", "a" * 201])
def test_a_broken_or_huge_pattern_is_refused(pattern):
    with pytest.raises(SearchFailure) as failure:
        by_pattern(FILLER, pattern)
    assert failure.value.code == "invalid_tool_input"


def test_a_slow_pattern_is_stopped(monkeypatch):
    monkeypatch.setattr(indexing, "MAX_PATTERN_SECONDS", -1)
    with pytest.raises(SearchFailure) as failure:
        by_pattern(FILLER, "x")
    assert failure.value.code == "execution_time_exceeded"


def test_the_cache_is_bounded_and_not_shared_between_salts(monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    first = index_of(FILLER)
    assert index_of(list(FILLER)) is first and index_of(FILLER, "other") is not first
    small = type(indexing._indexes)(2 * first.bytes, indexing._indexes.getsizeof)
    monkeypatch.setattr(indexing, "_indexes", small)
    for salt in "abcd":
        index_of(FILLER, salt)
    assert len(small) == 2
    assert by_words([Tool(f"t{n}") for n in range(500)], "t77") == ("t77",)
    assert not caplog.records
