import asyncio
import time
from collections import Counter

from toolrail import pacing


def test_slow_work_is_shared_between_tenants_and_not_by_their_requests(monkeypatch):
    monkeypatch.setattr(pacing, "QUICK_SECONDS", 0)

    def work():
        while True:
            pacing.pace()
            time.sleep(0.001)

    async def scenario():
        tasks, callers = [], []
        for tenant in ["busy"] * 9 + ["quiet"]:
            with pacing.calling(tenant) as caller:
                callers.append(caller)
                tasks.append(asyncio.create_task(pacing.off_loop(work)))
        while sum(caller.slow_seconds for caller in callers) < 60 * pacing.TURN_SECONDS:
            await asyncio.sleep(0.01)
        had = Counter()
        for caller in callers:
            had[caller.tenant] += caller.slow_seconds
        return had

    had = asyncio.run(scenario())
    assert had["quiet"] > had.total() / 5  # By request it would get a tenth.


def test_a_heavy_request_rests_only_while_a_lighter_one_is_open(monkeypatch):
    monkeypatch.setattr(pacing, "_open_callers", set())
    with pacing.calling("") as heavy:
        heavy.slow_seconds = 1
        with pacing.calling("") as light:
            assert heavy.must_rest and not light.must_rest
        assert not heavy.must_rest
