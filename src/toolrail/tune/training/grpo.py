"""TRL's GRPO trainer, given the server's prompts and our rewards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from datasets import Dataset  # type: ignore[import-untyped]
from torch import Tensor
from trl.trainer.grpo_trainer import GRPOTrainer

from toolrail.tune.config import Config
from toolrail.tune.quality import Quality
from toolrail.tune.scoring import assess
from toolrail.tune.training import tree
from toolrail.tune.training.monitors import observe
from toolrail.tune.training.rewards import reward
from toolrail.tune.training.stages import Stage
from toolrail.tune.training.turns import Turns


class ServedPrompts(GRPOTrainer):
    """TRL would apply the chat template itself, and many templates drop tools.

    So to TRL a prompt is only the number of its item, as text.
    """

    def __init__(
        self,
        model: Any,
        arguments: Any,
        stage: Stage,
        config: Config,
        turns: Turns,
        quality: Quality,
    ) -> None:
        self._stage, self._settings, self._turns = stage, config.train, turns
        self._quality = quality
        self._prompt = lru_cache(config.train.grpo.prompts)(lambda n: turns.prompt(stage.items[n]))
        super().__init__(
            model=model,
            args=arguments,
            reward_funcs=self._rewards,
            train_dataset=Dataset.from_dict({"prompt": list(map(str, range(len(stage.items))))}),
            processing_class=turns.tokenizer,
        )

    def _send_telemetry(self) -> None:
        """TRL reports each run to the Hub by default."""

    def _tokenize_prompts(self, prompts: list[Any]) -> Any:
        return [self._prompt(int(number)).tokens for number in prompts], None, {}

    def _rewards(
        self,
        prompts: Sequence[str],
        completion_ids: Sequence[Sequence[int]],
        log_metric: Callable[[str, float], None],
        **_: Any,
    ) -> list[float | None]:
        items = [self._stage.items[int(number)] for number in prompts]
        rendered = [self._prompt(int(number)) for number in prompts]
        answers = list(map(self._turns.read, items, rendered, completion_ids))
        assessments = assess(items, answers, self._quality)
        for each in assessments:
            for monitor, failed in observe(each):
                log_metric(monitor, failed)
        return [reward(each, self._settings) for each in assessments]


class SharedPrefixes(ServedPrompts):
    """The same training, with each batch run as a tree. What a tree can't do is left to TRL."""

    def _generate_single_turn(self, prompt_ids: Any, *rest: Any, **named: Any) -> Any:
        args: Any = self.args
        shapes = args.top_k or args.min_p or args.top_p < 1 or args.repetition_penalty != 1
        engine = args.use_vllm or args.use_transformers_continuous_batching
        if shapes or engine or args.generation_kwargs or args.cache_implementation:
            return super()._generate_single_turn(prompt_ids, *rest, **named)  # type: ignore[no-untyped-call]
        model = self.accelerator.unwrap_model(self.model).eval()
        with self.accelerator.autocast():
            limit, ends = self._settings.grpo.max_tokens, self.eos_token_ids
            completions = tree.sample(model, prompt_ids, limit, ends, self.temperature)
        model.train()
        return completions, None, None

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        ids: Tensor,
        mask: Tensor,
        length: int,
        batch_size: Any = None,
        **more: Any,
    ) -> Any:
        if more.get("compute_aux_loss") or more.get("sampling_mask") is not None:
            plain = super()._get_per_token_logps_and_entropies
            return plain(model, ids, mask, length, batch_size, **more)
        size = batch_size or len(ids)
        batches = zip(torch.split(ids, size), torch.split(mask, size), strict=True)
        with self.accelerator.autocast():
            scored = [tree.score(model, *batch, length, self.temperature) for batch in batches]
        logprobs, entropies = map(torch.cat, zip(*scored, strict=True))
        return logprobs, entropies, None
