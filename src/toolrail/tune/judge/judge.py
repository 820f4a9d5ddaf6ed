"""Asking the judge, twice for each comparison, with the answers' positions swapped."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from toolrail.client.endpoint import Endpoint
from toolrail.errors import RunError
from toolrail.evals.replies import Reply
from toolrail.evals.runner import Runner
from toolrail.evals.sending import sender, with_model
from toolrail.files import Json
from toolrail.tune.items import Item
from toolrail.tune.judge.calibration import Calibration, Verdicts, calibrate, read_labels
from toolrail.tune.judge.prompt import Comparison, read_verdict
from toolrail.tune.judge.settings import JudgeSettings

HOPELESS = 8
"""If so many verdicts are asked for at once and none can be read, the judge is of no use."""


class Judge:
    """A `Quality`. With `journal`, a folder, verdicts are kept and never asked for again."""

    def __init__(self, settings: JudgeSettings, journal: Path | None = None) -> None:
        key = os.environ.get(settings.api_key_env or "", "").strip()
        if settings.api_key_env and not key:  # It isn't quoted, in case it is the key itself.
            raise RunError("the variable that judge.api_key_env names is not set")
        if settings.min_agreement and not settings.labels:
            raise RunError("judge.min_agreement needs judge.labels")
        self._labels = read_labels(settings.labels) if settings.labels else None
        self._settings, self._journal = settings, journal
        endpoint = Endpoint(
            settings.url,
            key or None,
            settings.timeout,
            settings.retries,
            settings.model,
            settings.extra_body,
        )
        self.endpoint = with_model(endpoint)
        self.unreadable = 0

    @cached_property
    def calibration(self) -> Calibration | None:
        if self._labels is None:
            return None
        comparisons, labels = self._labels
        found = calibrate(comparisons, labels, self._compare(comparisons))
        agreement, least = found.summary["agreement"], self._settings.min_agreement
        if agreement < least:
            measured = f"the judge agrees with {agreement:.1%} of {len(labels)} labels"
            raise RunError(f"{measured}, and judge.min_agreement is {least:.1%}")
        if not found.beats_chance:
            measured = f"the judge is no better than chance on {len(labels)} labels"
            raise RunError(f"{measured} (agreement {agreement:.1%}); add labels, or change it")
        return found

    def score(self, items: Sequence[Item], texts: Sequence[str]) -> list[float]:
        """From 0 to 1 against each item's reference, where 0.5 is a tie."""
        calibration = self.calibration
        comparisons = {
            number: Comparison(item.request["messages"], text, item.reference.content)
            for number, (item, text) in enumerate(zip(items, texts, strict=True))
            if text.strip() and item.reference
        }
        scores = [0.0] * len(items)
        for number, pair in zip(comparisons, self._compare([*comparisons.values()]), strict=True):
            # An unreadable verdict is a loss, or confusing the judge would pay.
            score = sum(verdict or 0 for verdict in pair) / 2
            scores[number] = calibration.apply(score) if calibration else score
        return scores

    def _compare(self, comparisons: Sequence[Comparison]) -> list[Verdicts]:
        both = (order for each in comparisons for order in (each, each.swapped()))
        verdicts = self._verdicts([order.request(self._settings.criteria) for order in both])
        pairs = zip(verdicts[::2], verdicts[1::2], strict=True)
        return [(first, None if second is None else 1 - second) for first, second in pairs]

    def _verdicts(self, requests: list[Json]) -> list[float | None]:
        distinct = {repr(request): request for request in requests}  # Rollouts repeat themselves.
        replies = list(map(Reply.model_validate, self._send([*distinct.values()])))
        if failed := next((reply.error for reply in replies if reply.error), None):
            raise RunError(f"the judge at {self.endpoint.public_url} failed: {failed}")
        verdicts = dict(zip(distinct, map(read_verdict, replies), strict=True))
        unreadable = sum(verdict is None for verdict in verdicts.values())
        if unreadable == len(replies) >= HOPELESS:
            raise RunError(
                f"the judge gives no verdicts; it ends with {replies[0].content[-200:]!r}"
            )
        self.unreadable += unreadable
        return [verdicts[repr(request)] for request in requests]

    def _send(self, requests: list[Json]) -> list[Json]:
        if not requests:
            return []
        if self._journal:
            runner = Runner(self._journal, self._settings.concurrency)
            return runner.run(requests, self.endpoint.source, sender(self.endpoint))
        return asyncio.run(self._send_quietly(requests))

    async def _send_quietly(self, requests: list[Json]) -> list[Json]:
        slots = asyncio.Semaphore(self._settings.concurrency)

        async def send(request: Json) -> Json:
            async with slots:
                return await work(request)

        async with sender(self.endpoint) as work:
            return await asyncio.gather(*map(send, requests))
