"""One assessment of an answer, from which rewards, monitors and the benchmark all read."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from toolrail.tune.config import Config
from toolrail.tune.items import Answer, Item
from toolrail.tune.judge import Judge
from toolrail.tune.quality import PAR, Overlap, Quality
from toolrail.tune.verifiers import call_score, instruction_score

log = logging.getLogger("toolrail")


@dataclass(frozen=True, slots=True)
class Assessment:
    item: Item
    answer: Answer
    quality: float | None
    """None on the calls axis, and for an item without a reference."""

    @property
    def score(self) -> float:
        """The axis's own measure, before any fix."""
        match self.item.axis:
            case "instructions":
                return instruction_score(self.item.checks, self.answer)
            case "calls":
                return call_score(self.item.reference or Answer(), self.answer)
        return self.quality or 0.0

    @property
    def benchmark_score(self) -> float:
        """As `score`, but instructions count only if all are followed, and with substance."""
        if self.item.axis != "instructions":
            return self.score
        return float(self.score == 1 and (self.quality is None or self.quality >= PAR))

    @property
    def length_ratio(self) -> float:
        return len(self.answer.content.strip()) / max(len(_reference_text(self.item)), 1)


def assess(items: Sequence[Item], answers: Sequence[Answer], quality: Quality) -> list[Assessment]:
    """The scorer is asked once for each distinct answer, and not about blank ones."""
    texts = [answer.content.strip() for answer in answers]
    open_items = {item.id: item for item in items if item.axis != "calls" and _reference_text(item)}
    pairs = [(item.id, text) for item, text in zip(items, texts, strict=True)]
    asked = [(id, text) for id, text in dict.fromkeys(pairs) if text and id in open_items]
    found = quality.score([open_items[id] for id, _ in asked], [text for _, text in asked])
    scores = {(id, ""): 0.0 for id in open_items} | dict(zip(asked, found, strict=True))
    return list(map(Assessment, items, answers, map(scores.get, pairs)))


def _reference_text(item: Item) -> str:
    return item.reference.content.strip() if item.reference else ""


def quality_for(config: Config, journal: Path | None = None) -> Quality:
    """A judge is calibrated here and now, so that a bad one is refused before any long work."""
    if config.judge is None:
        return Overlap()
    judge = Judge(config.judge, journal)
    if judge.calibration:
        log.info(
            "The judge agrees with %.1f%% of the labels.",
            100 * judge.calibration.summary["agreement"],
        )
    return judge
