import asyncio

from toolrail.server import outbox
from toolrail.server.outbox import Outbox


def test_events_wait_out_the_gap_unless_they_are_urgent_or_many(monkeypatch):
    monkeypatch.setattr(outbox, "MAX_GAP_SECONDS", 1000)
    crowd = 1000 * outbox.WRITES_A_SECOND

    async def scenario():
        box = Outbox()

        async def taken_at_once(events, is_urgent=False, streams=crowd):
            taking = asyncio.create_task(box.take(1000, streams))
            for event in events:
                await box.put(event, is_urgent=is_urgent)
            for _ in range(3):
                await asyncio.sleep(0)
            return None if taking.cancel() else taking.result()

        assert await taken_at_once(["alone"], streams=0) == ["alone"]
        assert await taken_at_once(["first"]) == ["first"]
        assert await taken_at_once(["soon"]) is None
        assert await taken_at_once(["last"], is_urgent=True) == ["soon", "last"]
        assert await taken_at_once(range(65)) == list(range(64))
        assert await box.take(0, crowd) == [64]
        assert await box.take(0, crowd) == []

    asyncio.run(scenario())
