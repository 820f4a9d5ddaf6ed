"""What every runtime refuses in a job."""

from __future__ import annotations

from toolrail.runtimes.interface import Job


def check_job(job: Job, context_length: int, vocabulary_size: int) -> None:
    if not 0 < len(job.prompt) < context_length:
        raise ValueError(
            f"the prompt has {len(job.prompt)} tokens; "
            f"it must have between 1 and {context_length - 1}"
        )
    for name, tokens in (("the prompt", job.prompt), ("logit_bias", job.sampling.logit_bias)):
        if tokens and not 0 <= min(tokens) <= max(tokens) < vocabulary_size:
            raise ValueError(f"{name} has a token id outside 0 to {vocabulary_size - 1}")
