"""The Prometheus metrics."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client import (
    REGISTRY,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
)
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from toolrail.chat.conflicts import Conflict
from toolrail.chat.turn import Finished

SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)
PROBABILITIES = (0.001, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)


class EngineMetrics(Collector):
    """Those that a vLLM keeps in the registry of our process."""

    def collect(self) -> Iterator[Metric]:
        return (family for family in REGISTRY.collect() if family.name.startswith("vllm:"))


class Metrics:
    def __init__(self, is_worker: bool = False) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._requests = self._counter("requests", "HTTP requests.", "route", "status")
        self._request_seconds = self._histogram("request_seconds", "Time to answer.", "route")
        self._turns = self._counter("turns", "Finished turns.", "finish_reason")
        self._tokens = self._counter(
            "tokens", "Prompt, cached, completion and discarded tokens.", "kind"
        )
        self._calls = self._counter("calls", "Calls delivered.")
        self._retries = self._counter("retries", "Attempts after a turn's first.")
        self._conflicts = self._counter("conflicts", "Conflicts.", "outcome", "keyword")
        self._closes = self._counter("budget_closes", "Turns that the budget forced to a close.")
        self._compile_seconds = self._histogram("compile_seconds", "Time to compile a turn.")
        self._mask_seconds = self._counter("mask_seconds", "Time spent on masks.")
        self._pressure = Histogram(
            "toolrail_call_pressure",
            "The probability that masks removed, from a whole call and from its worst argument.",
            ["part"],
            registry=self.registry,
            buckets=PROBABILITIES,
        )
        self.turns_in_progress = Gauge(
            "toolrail_turns_in_progress",
            "Turns running or queued.",
            registry=self.registry,
            multiprocess_mode="sum",
        )
        if is_worker:  # Each writes its figures to a shared folder, and reports all that are there.
            self.registry = CollectorRegistry()
            MultiProcessCollector(self.registry)  # type: ignore[no-untyped-call]

    def observe_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._request_seconds.labels(route).observe(seconds)

    def observe_turn(self, turn: Finished) -> None:
        self._turns.labels(turn.reason).inc()
        self._tokens.labels("prompt").inc(turn.usage.prompt_tokens)
        self._tokens.labels("cached").inc(turn.usage.cached_tokens)
        self._tokens.labels("completion").inc(turn.usage.completion_tokens)
        self._tokens.labels("discarded").inc(turn.report.discarded.get("completion_tokens", 0))
        self._calls.inc(len(turn.message.calls))
        self._retries.inc(turn.report.retries)
        self._closes.inc(turn.report.budget_forced)
        self._compile_seconds.observe(turn.compile_seconds)
        self._mask_seconds.inc(turn.mask_seconds)
        for pressure in turn.report.pressure.values():
            self._pressure.labels("call").observe(pressure.removed)
            self._pressure.labels("argument").observe(pressure.argument_removed)

    def observe_conflict(self, conflict: Conflict) -> None:
        self._conflicts.labels(conflict.outcome, conflict.rule.partition(":")[0]).inc()

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"toolrail_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str, *labels: str) -> Histogram:
        return Histogram(
            f"toolrail_{name}", meaning, labels, registry=self.registry, buckets=SECONDS
        )
