"""A language model that compares open answers, at any OpenAI-compatible endpoint."""

from toolrail.tune.judge.judge import Judge
from toolrail.tune.judge.settings import JudgeSettings

__all__ = ["Judge", "JudgeSettings"]
