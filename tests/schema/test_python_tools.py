"""Functions and models as tools. Pydantic's validation is the oracle for what a type accepts."""

import dataclasses
import enum
import functools
import ipaddress
import json
import re
from collections import Counter
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, TypedDict, Unpack
from uuid import UUID

import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, TypeAdapter

import toolrail
from tests.schema.oracle import member
from toolrail.schema import build_shape
from toolrail.schema.signatures import convert_arguments

if TYPE_CHECKING:
    from numbers import Rational

BEFORE, AFTER = BeforeValidator(lambda value: value), AfterValidator(lambda value: value)
AMOUNTS = [0, 0.05, 1.5, 19.99, 19.999, 100, 250, 1250.5, -1]
AMOUNT_TEXTS = [*map(str, AMOUNTS), "-1.0", "-1.01", "19.990", "200.0", "200.01", "1250.50 EUR", ""]
DAYS = [
    "2026-12-31",
    "2027-03-07",
    "2027-03-08",
    "2027-03-09",
    "2027-03-19",
    "2027-10-01",
    "2028-01-01",
]
TIMES = ["06:45", "09:00", "09:00:00", "09:00:01", "17:30:00", "17:30:00.5", "23:00", "24:01"]
MOMENTS = [f"2027-03-08T{at}" for at in (*TIMES, "06:45:00Z", "06:45:00+02:00")]
KEYS = [{key: 1} for key in ("0", "1", "2", "3", "-1", "-12", "-13", "99", "120", "121", "a")]


class Gear(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Cat(BaseModel, frozen=True):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"]


class Baking(TypedDict):
    degrees: int
    minutes: NotRequired[int]


def parameters(tool):
    return toolrail.tool_definition(tool)["function"]["parameters"]


def allows(tool, arguments):
    return member(build_shape(parameters(tool), tool="t").shape, arguments)


@pytest.mark.parametrize(
    ("hint", "values"),
    [
        (Decimal, AMOUNTS + AMOUNT_TEXTS),
        (Annotated[Decimal, Field(gt=0, le=200)], AMOUNTS + AMOUNT_TEXTS),
        (Annotated[Decimal, Field(max_digits=4)], AMOUNTS + AMOUNT_TEXTS),
        (Annotated[Decimal, Field(max_digits=4, decimal_places=2)], AMOUNTS + AMOUNT_TEXTS),
        (Annotated[Decimal, BEFORE, Field(gt=0, decimal_places=2)], AMOUNTS + AMOUNT_TEXTS),
        (Annotated[int, BEFORE, Field(ge=0, le=100, multiple_of=5)], AMOUNTS),
        (Annotated[Decimal, Field(gt=-1, lt=Decimal("19.99"))], AMOUNTS + AMOUNT_TEXTS),
        (Annotated[Decimal, Field(ge=Decimal("0.05"), lt=100)], AMOUNTS + AMOUNT_TEXTS),
        (Annotated[timedelta, Field(gt=timedelta(0))], ["PT30M", "PT0S", "-P1D"]),
        (Annotated[int | float, Field(gt=0)], AMOUNTS),
        (Annotated[str, AFTER, Field(pattern="^a", max_length=2)], ["ab", "b", "abc"]),
        (Annotated[dict[str, int], AFTER, Field(max_length=1)], [{"a": 1}, {"a": 1, "b": 1}]),
        (Annotated[str | list[int], Field(min_length=1)], ["", "a", [], [1]]),
        (Annotated[str, Field(pattern=re.compile(r"^ [A-F] - \d $", re.X))], ["C-1", "C - 1"]),
        (Annotated[str, Field(pattern=re.compile("^a.b", re.I | re.S))], ["A\nb", "b"]),
        (pydantic.constr(strip_whitespace=True, min_length=2), [" a ", " a b", "ab"]),
        (pydantic.conbytes(max_length=2), ["ab", "éé"]),
        (datetime, MOMENTS),
        (pydantic.NaiveDatetime, MOMENTS),
        (pydantic.AwareDatetime, MOMENTS),
        (Annotated[datetime, Field(ge=datetime(2027, 3, 8, 9))], MOMENTS),
        (Annotated[time, Field(gt=time(9), le=time(17, 30))], TIMES),
        (Annotated[date, BEFORE, Field(ge=date(2027, 3, 8), lt=date(2027, 10, 1))], DAYS),
        (Annotated[date, Field(gt=date(2027, 3, 8), le=date(2027, 3, 19))], DAYS),
        (pydantic.PastDate, ["2001-01-01", "2999-01-01"]),
        (timedelta, ["PT1H30S", "PT1.5S", "-P1D", "P", "soon"]),
        (Annotated[timedelta, Field(le=timedelta(minutes=1))], [60, 61, "PT1H"]),
        (pydantic.UUID4, [str(UUID(int=1, version=4)), str(UUID(int=1, version=1)), "a"]),
        (pydantic.HttpUrl, ["https://a.example/b", "ftp://a.example", "https://", "a"]),
        (pydantic.IPvAnyAddress, ["10.0.0.1", "::1", "a"]),
        (ipaddress.IPv4Network, ["10.0.0.0/8", "10.0.0.0/33", "10.0.0./8", "a"]),
        (pydantic.Base64Bytes, ["YQ==", "YQ"]),
        (complex, ["1+2j", "a"]),
        (enum.Flag("Access", "READ WRITE"), [0, 1, 3, 4]),
        (Fraction, ["1/3", 0.5, "a third"]),
        (Path, ["a/b", 1]),
        (dict[int, int], KEYS),
        (dict[Gear, int], KEYS),
        (Counter[pydantic.PositiveInt], KEYS),
        (dict[Annotated[int, Field(ge=-12, le=120)], int], KEYS),
        (dict[Annotated[int, Field(gt=-1, lt=99)], int], KEYS),
        (dict[float, int], [*KEYS, {"1.5": 1}]),
        (dict[bool, int], [{"true": 1}, {"a": 1}]),
        (dict[date, int], [{DAYS[0]: 1}, {"a": 1}]),
        (dict[Annotated[str, Field(pattern="^a")], int], KEYS),
        (set[Cat], [[{}], [1]]),
        (frozenset[tuple[int, int]], [[[1, 2], [2, 1]], [[1]]]),
        (set, [[1, "a"], [[1]]]),
        (Annotated[Cat | Dog, Field(discriminator="kind")], [{"kind": "cat"}, {}]),
    ],
)
def test_masks_agree_with_validation(hint, values):
    def act(v: hint): ...

    shape, adapter, verdicts = build_shape(parameters(act), tool="t").shape, TypeAdapter(hint), []
    for value in values:
        try:
            adapter.validate_json(json.dumps(value))
            verdicts.append(True)
        except pydantic.ValidationError:
            verdicts.append(False)
        assert member(shape, {"v": value}) == verdicts[-1], value
    assert set(verdicts) == {True, False}


def water(bed: str, litres: int, token: str, **extras: int):
    """Water a bed."""
    return bed, litres, token, extras


def run(tool, arguments):
    assert allows(tool, arguments)
    args, kwargs = convert_arguments(tool, json.dumps(arguments))
    return tool(*args, **kwargs)


@pytest.mark.parametrize("named", [lambda it, _: it, functools.update_wrapper])
def test_what_a_partial_binds_is_neither_shown_nor_replaced(named):
    tool = named(functools.partial(water, "east", token="hunter2"), water)
    function = toolrail.tool_definition(tool)["function"]
    assert (function["name"], function["description"]) == ("water", "Water a bed.")
    assert "hunter2" not in str(function)
    assert run(tool, {"litres": 4, "rows": 2}) == ("east", 4, "hunter2", {"rows": 2})
    for extra in ({"bed": 1}, {"token": 1}, {"rows": "two"}):
        assert not allows(tool, {"litres": 4, **extra})


def test_every_kind_of_parameter():
    shared = []

    def act(
        day: date,
        log: list = shared,
        /,
        *sums: Decimal,
        to: Gear = Field(alias="from"),  # noqa: B008
        schema: int = None,  # noqa: RUF013
        notify: Callable = print,
    ):
        return day, log, sums, to, schema, notify

    got = run(act, {"day": DAYS[0], "sums": [19.99], "from": 2, "schema": None})
    assert got == (date(2026, 12, 31), [], (Decimal("19.99"),), Gear.HIGH, None, print)
    assert got[1] is shared
    assert list(parameters(act)["properties"]) == ["day", "log", "sums", "from", "schema"]
    assert parameters(act)["required"] == ["day", "from"]


def test_typed_dicts():
    def bake(batches: list[Baking] | None = None, **settings: Unpack[Baking]):
        return batches, settings

    assert run(bake, {"degrees": 1, "batches": [{"degrees": 2}]}) == (
        [{"degrees": 2}],
        {"degrees": 1},
    )
    for wrong in ({"minutes": 1}, {"degrees": "hot"}, {"degrees": 1, "batches": [{}]}):
        assert not allows(bake, wrong)


def test_postponed_annotations_on_methods_and_callables():
    class Seat(enum.Enum):
        AISLE = "aisle"

    class Booker:
        """Book a seat."""

        @functools.cache  # noqa: B019
        def book(self, seat: "Seat") -> "Rational":
            return seat

        async def __call__(self, seat: "Seat"): ...

    assert run(Booker().book, {"seat": "aisle"}) is Seat.AISLE
    assert toolrail.tool_definition(Booker())["function"]["name"] == "Booker"
    assert not allows(Booker(), {"seat": "roof"})


def test_an_unresolved_parameter_is_named():
    def split(share: "Rational | None" = None): ...

    with pytest.raises(toolrail.SchemaError, match="Rational"):
        parameters(split)


def test_a_framework_context_is_not_offered():
    from pydantic_ai import RunContext

    def find(context: RunContext[int], town: str): ...

    assert list(parameters(find)["properties"]) == ["town"]


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    town: Where to look.",
        "Parameters\n----------\ntown : str\n    Where to look.",
        ":param town: Where to look.",
    ],
)
def test_docstring_styles(section):
    def find(town: str, limit: Annotated[int, Field(description="At most.")] = 3): ...

    find.__doc__ = f"Find a hotel.\n\nOnly open ones.\n\n{section}\n"
    function = toolrail.tool_definition(find)["function"]
    assert function["description"] == "Find a hotel.\n\nOnly open ones."
    assert function["parameters"]["properties"] == {
        "town": {"type": "string", "description": "Where to look."},
        "limit": {"type": "integer", "description": "At most.", "default": 3},
    }


def test_no_words_of_a_docstring_are_lost():
    def find(town: Annotated[str, "Any town."], limit: int):
        """Find a hotel.

        Args:
            limit: At most.

        Never call this twice.
        """

    function = toolrail.tool_definition(find)["function"]
    assert "Never call this twice." in function["description"]
    properties = function["parameters"]["properties"]
    assert [each["description"] for each in properties.values()] == ["Any town.", "At most."]


@dataclasses.dataclass
class Part:
    price: Decimal
    parts: "list[Part]"
    seen: bool = dataclasses.field(default=False, init=False)


def test_a_recursive_dataclass():
    function = toolrail.tool_definition(Part)["function"]
    assert "description" not in function
    assert list(function["parameters"]["properties"]) == ["price", "parts"]
    assert convert_arguments(Part, '{"price": 1.1, "parts": []}') == Part(Decimal("1.1"), [])


def test_compile_schema_reads_models_the_same_way():
    vocabulary = toolrail.Vocabulary([bytes([byte]) for byte in range(256)] + [b""], [256])
    constraint = toolrail.compile_schema(pydantic.RootModel[Decimal], vocabulary)
    for text, valid in ((b'"1250.50"', True), (b'"1250.50 EUR"', False)):
        assert all(map(constraint.matcher().accept, [*text, 256])) == valid
