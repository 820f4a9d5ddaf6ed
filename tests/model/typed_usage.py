"""Never run. `make lint` has mypy check that a user's program gets these types."""

from typing import Any, assert_type

from pydantic import BaseModel

import toolrail


class Invoice(BaseModel):
    total: float


def set_fan(speed: int) -> bool:
    return speed > 0


async def look_up(city: str) -> str:
    return city


async def use(definition: dict[str, Any]) -> None:
    model = toolrail.load("any")
    assert_type(model.extract("text", Invoice), Invoice)
    assert_type(model.extract("text", list[Invoice]), list[Invoice])
    assert_type(await model.aextract("text", Invoice), Invoice)
    assert_type(model.chat("text", [set_fan]).calls[0].run(), bool)
    assert_type(model.chat("text", [Invoice]).calls[0].run(), Invoice)
    assert_type(model.stream("text", [set_fan]).reply.calls[0].run(), bool)
    assert_type(await (await model.achat("text", [look_up])).calls[0].run(), str)
    assert_type(model.chat("text", [set_fan, Invoice]).content, str)
    assert_type(model.chat("text", [definition]), toolrail.Reply[Any])
    assert_type(model.chat("text").content, str)
