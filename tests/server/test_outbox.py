import asyncio

from toolrail.server import outbox
from toolrail.server.outbox import Outbox


def test_events_wait_out_the_gap_unless_they_are_urgent_or_many(monkeypatch):
    monkeypatch.setattr(outbox, "GAP_SECONDS", 1000)

    async def scenario():
        box = Outbox()

        async def taken_at_once(events, is_urgent=False):
            taking = asyncio.create_task(box.take(1000))
            for event in events:
                await box.put(event, is_urgent=is_urgent)
            for _ in range(3):
                await asyncio.sleep(0)
            return None if taking.cancel() else taking.result()

        assert await taken_at_once(["first"]) == ["first"]
        assert await taken_at_once(["soon"]) is None
        assert await taken_at_once(["last"], is_urgent=True) == ["soon", "last"]
        assert await taken_at_once(range(65)) == list(range(64))
        assert await box.take(0) == [64]
        assert await box.take(0) == []

    asyncio.run(scenario())
