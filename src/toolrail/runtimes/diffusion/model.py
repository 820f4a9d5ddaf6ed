"""A checkpoint as the function that the denoising loop calls."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from toolrail.runtimes.diffusion.families import MASKED, read_family
from toolrail.runtimes.diffusion.loading import load_network
from toolrail.runtimes.diffusion.tokenizer import PLAIN_TEMPLATE, read_tokenizer
from toolrail.vocabulary import Vocabulary


class MaskedModel:
    """LLaDA, Dream or a masked language model, from a hub id or folder, for `denoise`.

    It has a `tokenizer`, with a plain chat template if the checkpoint has none, and a `vocabulary`.
    """

    def __init__(
        self,
        source: str,
        *,
        device: str = "auto",
        dtype: str = "auto",
        trust_remote_code: bool = False,
        _text_tools: tuple[Any, Vocabulary] | None = None,
    ) -> None:
        source = str(source)
        self.tokenizer, self.vocabulary = _text_tools or read_tokenizer(source)
        self._family, config = read_family(source)
        self._mask = config.get("mask_token_id", self.tokenizer.mask_token_id)
        if not isinstance(self._mask, int):
            raise ValueError("it names no mask token, so it is not a masked language model")
        own_code = trust_remote_code and bool(config.get("auto_map"))
        self._network = load_network(source, self._family, config, device, dtype, own_code=own_code)
        self._needs_mask = bool(self._family.as_causal) and not own_code
        self._head = None if own_code else self._network.get_output_embeddings()
        ends_turns = not (self._family is MASKED and self.tokenizer.chat_template == PLAIN_TEMPLATE)
        # An encoder that was never tuned for chat has seen a separator after every text.
        self._suffix = [] if ends_turns else list(self.vocabulary.end_tokens[:1])
        stated = config.get("max_position_embeddings") or config.get("max_sequence_length") or 4096
        for name, module in self._network.named_modules():
            if name.endswith("position_embeddings") and getattr(module, "padding_idx", None):
                stated -= module.padding_idx + 1  # RoBERTa's kind counts positions from there.
        self._context_length = min(stated, self.tokenizer.model_max_length) - len(self._suffix)
        self._lock = threading.Lock()

    @torch.inference_mode()
    def __call__(self, prompt: Sequence[int], canvas: Sequence[int | None]) -> Tensor:
        """Logits [masked positions, tokens], where the canvas is None."""
        if (length := len(prompt) + len(canvas)) > self._context_length:
            raise ValueError(
                f"the prompt and the canvas have {length} tokens, "
                f"and the model's context holds {self._context_length}"
            )
        tokens = [*prompt, *(self._mask if token is None else token for token in canvas)]
        start, device = len(prompt) - self._family.shifted, self._network.device
        rows = [max(start + place, 0) for place, token in enumerate(canvas) if token is None]
        logits = self._logits(torch.tensor([tokens + self._suffix], device=device), rows)
        logits = logits[:, : len(self.vocabulary)]
        if (lacking := len(self.vocabulary) - logits.shape[1]) > 0:
            logits = torch.nn.functional.pad(logits, (0, lacking), value=-torch.inf)
        logits[:, self._mask : self._mask + 1] = -torch.inf
        return logits

    def _logits(self, tokens: Tensor, rows: list[int]) -> Tensor:
        options, narrowed = {}, False
        if self._needs_mask:  # Given a whole mask, transformers makes no causal one.
            size, dtype = tokens.shape[1], self._network.dtype
            options["attention_mask"] = tokens.new_zeros((1, 1, size, size), dtype=dtype)

        def narrow(_: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            """The output layer can cost as much as all others, and few of its rows are wanted."""
            nonlocal narrowed
            narrowed = True
            return inputs[0][..., rows, :]

        with (
            self._lock,
            self._head.register_forward_pre_hook(narrow) if self._head else nullcontext(),
        ):
            logits: Tensor = self._network(tokens, **options).logits[0]
        return logits if narrowed else logits[rows]
