"""Turns with images on vLLM. We render the prompt; vLLM fetches the images and puts them in."""

from __future__ import annotations

import asyncio
import copy
import itertools
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from vllm.entrypoints.serve import create_error_response
from vllm.model_executor.model_loader import get_model_cls
from vllm.renderers.chat_utils import parse_chat_messages_async

from toolrail.chat.controls import Encoder
from toolrail.chat.images import IMAGE_MARK
from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import TurnEvent
from toolrail.generation.local import LocalGenerator
from toolrail.generation.plan import Planner
from toolrail.pacing import off_loop
from toolrail.runtimes.interface import Runtime
from toolrail.runtimes.vllm.runtime import refusal, text_input


def reads_images(engine: Any) -> bool:
    processor = engine.renderer.mm_processor
    limits = processor.info.allowed_mm_limits if processor else {}
    return bool(limits.get("image") or limits.get("vision_chunk"))


class ImageGenerator(LocalGenerator):
    """For one request. `urls` has its images by the time of the first attempt."""

    def __init__(
        self, model: str, planner: Planner, runtime: Runtime, engine: Any, urls: Sequence[str]
    ) -> None:
        self._engine = engine
        self._config = engine.vllm_config.model_config
        self._urls = urls
        self._images: Any = None
        self._loading = asyncio.Lock()
        prompter = copy.copy(planner.prompter)
        prompter.encoder = self._encoder = _ImageEncoder(prompter.encoder, self._config)
        super().__init__(model, replace(planner, prompter=prompter), runtime)

    async def generate(self, request: TurnRequest) -> AsyncGenerator[TurnEvent, None]:
        await self._load_images(request)
        async with aclosing(super().generate(request)) as events:
            async for event in events:
                yield event

    async def count_tokens(self, request: TurnRequest) -> int:
        await self._load_images(request)
        return await super().count_tokens(request)

    async def engine_input(self, tokens: Sequence[int], cache_salt: str) -> Any:
        if self._images is None:
            return await text_input(tokens, cache_salt)
        return await self._render(tokens[self._encoder.filler :], cache_salt)

    async def _load_images(self, request: TurnRequest) -> None:
        async with self._loading:
            if self._images is not None or not self._urls:
                return
            tokens = (await off_loop(self.planner.prompt, request)).tokens
            urls = (self._urls[index] for index in self._encoder.order)
            parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
            try:
                _, self._images, _ = await parse_chat_messages_async(
                    [{"role": "user", "content": parts}],
                    self._config,
                    "string",
                    self._config.multimodal_config.media_io_kwargs,
                )
                # Whatever vLLM's cache of images takes in must then be sent to the engine.
                measured = await self._render(tokens, "", skip_mm_cache=True)
            except Exception as error:  # vLLM knows which of them are the client's fault.
                self._images = None
                raise refusal(create_error_response(error)) from None
            self._encoder.filler = max(len(measured["prompt_token_ids"]) - len(tokens), 0)

    async def _render(self, tokens: Sequence[int], cache_salt: str, **options: bool) -> Any:
        prompt = {
            "prompt_token_ids": list(tokens),
            "multi_modal_data": self._images,
            "cache_salt": cache_salt,
        }
        (rendered,) = await self._engine.renderer.render_cmpl_async([prompt], **options)
        return rendered


class _ImageEncoder(Encoder):
    """Writes the model's placeholder for each mark, which vLLM widens to many tokens.

    A prompt starts with as many tokens of filler as that adds, so limits and usage come out right.
    """

    def __init__(self, encoder: Encoder, model_config: Any) -> None:
        vars(self).update(vars(encoder))
        self._model_config = model_config
        self.filler = 0
        self.order: list[int] = []
        """Of the images in the prompt, since a template may move or drop messages."""

    def encode(self, rendered: str) -> list[int]:
        if not (marks := IMAGE_MARK.findall(rendered)):
            return super().encode(rendered)
        self.order = max(self.order, list(map(int, marks)), key=len)  # This may be only a piece.
        model, numbers = get_model_cls(self._model_config), itertools.count(1)
        text = IMAGE_MARK.sub(
            lambda _: model.get_placeholder_str("image", next(numbers)) or "", rendered
        )
        return [0] * self.filler + super().encode(text)
