"""Scoring a model on benchmark items, as `toolrail serve` would answer them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from toolrail.chat.errors import RequestError
from toolrail.errors import RunError
from toolrail.evals.replies import Reply
from toolrail.evals.runner import Runner, Work
from toolrail.evals.studies.subject import Model, Subject
from toolrail.files import Json
from toolrail.tune.adapters import expand, is_adapter
from toolrail.tune.config import Config
from toolrail.tune.items import AXES, UNREADABLE, Answer, AnswerCall, Item
from toolrail.tune.quality import Quality
from toolrail.tune.scoring import Assessment, assess, quality_for

_SHAPING_FIELDS = (
    *("messages", "tools", "tool_choice", "parallel_tool_calls"),
    *("response_format", "structured_outputs"),
    *("reasoning_effort", "thinking", "chat_template_kwargs"),
)


def score_model(model: Path, items: Sequence[Item], config: Config) -> dict[str, float]:
    """The mean score on each axis that has items, for a checkpoint or an adapter."""
    config.out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=config.out, prefix=".scoring-") as journal:
        assessed = assess_model(str(model), items, config, benchmark_quality(config), Path(journal))
    grouped = {axis: [a.benchmark_score for a in assessed if a.item.axis == axis] for axis in AXES}
    return {axis: fmean(listed) for axis, listed in grouped.items() if listed}


def benchmark_quality(config: Config) -> Quality:
    """A judge's verdicts are kept, so all models share one scale and no verdict is bought twice."""
    return quality_for(config, config.evaluation_folder / "judge")


def assess_model(
    model: str, items: Sequence[Item], config: Config, quality: Quality, journal: Path
) -> list[Assessment]:
    """Greedy answers under the constraint. Those that `journal` holds are not made again."""
    settings = config.evaluate
    subject = Model(model, settings.runtime, config.format, settings.flags)
    sampling = {"temperature": 0, "max_tokens": settings.max_tokens}
    tasks = [
        {key: item.request[key] for key in _SHAPING_FIELDS if key in item.request} | sampling
        for item in items
    ]
    source = {**subject.source, "weights": _weights_stamp(Path(model))}
    outcomes = Runner(journal, settings.concurrency).run(tasks, source, _worker(subject, journal))
    replies = [Reply.model_validate(outcome) for outcome in outcomes]
    for item, reply in zip(items, replies, strict=True):
        if reply.error:
            raise RunError(f"{model} can't answer benchmark item {item.id}: {reply.error}")
    return assess(items, list(map(_as_answer, replies)), quality)


def _weights_stamp(folder: Path) -> list[tuple[str, int]]:
    """Tells a model from the one that was in its folder before."""
    return sorted((path.name, path.stat().st_mtime_ns) for path in folder.glob("*.safetensors"))


@asynccontextmanager
async def _worker(model: Model, scratch: Path) -> AsyncIterator[Work]:
    with TemporaryDirectory(dir=scratch) as folder:
        if is_adapter(Path(model.name)):
            model = replace(model, name=str(expand(Path(model.name), Path(folder) / "model")))
        async with model.worker(_answer) as work:
            yield work


async def _answer(subject: Subject, body: Json) -> Json:
    try:
        return (await subject.answer(body)).model_dump()
    except RequestError as error:
        return Reply(error=str(error)).model_dump()


def _as_answer(reply: Reply) -> Answer:
    parsed = [(call.name, call.parsed()) for call in reply.calls]
    calls = [
        UNREADABLE if found is None else AnswerCall(name=n, arguments=found) for n, found in parsed
    ]
    botched = [UNREADABLE] if reply.cut_call or reply.has_markup else []
    return Answer(content=reply.content, calls=(*calls, *botched))
