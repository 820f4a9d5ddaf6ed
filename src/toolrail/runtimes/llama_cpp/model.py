"""A GGUF file as llama.cpp reads it: its weights, or only its tokenizer."""

from __future__ import annotations

import ctypes
import itertools
import logging
import os
import re
import weakref
from collections import deque
from functools import cache
from pathlib import Path
from typing import Any

import llama_cpp

log = logging.getLogger(__name__)

ERROR_LEVEL = 4  # ggml's GGML_LOG_LEVEL_ERROR.

# For many vocabularies llama.cpp finds words with std::regex, which recurses on every character.
# A run of letters, spaces or signs that overflows the stack would end the process, so it is cut.
MAX_RUN = 2000
RUN_MARGIN = 100  # A control token's spelling may reach this far into either end of a run.
LONG_RUNS = [
    re.compile(f"(?<!{kind}){kind}{{{MAX_RUN + RUN_MARGIN},}}")
    for kind in (r"[^\s!-/:-@\[-`{-~\uff5c]", r"[\W_]")
]

_errors: deque[str] = deque(maxlen=3)


class Model:
    def __init__(self, path: Path, *, gpu_layers: int = 0, vocabulary_only: bool = False) -> None:
        _start_library()
        settings = llama_cpp.llama_model_default_params()
        settings.n_gpu_layers, settings.vocab_only = gpu_layers, vocabulary_only
        self.handle = llama_cpp.llama_model_load_from_file(os.fsencode(path), settings)
        if not self.handle:
            raise ValueError(f"llama.cpp can't load it: {last_errors()}")
        self.close = weakref.finalize(self, llama_cpp.llama_model_free, self.handle)
        self.close.atexit = False  # The worker thread may still be in a pass.
        self.is_on_cpu = not (gpu_layers and llama_cpp.llama_supports_gpu_offload())
        self.vocab = llama_cpp.llama_model_get_vocab(self.handle)
        self._kind = llama_cpp.llama_vocab_type(self.vocab)
        if self._kind == llama_cpp.LLAMA_VOCAB_TYPE_NONE:
            raise ValueError("it has no vocabulary")
        self.vocabulary_size: int = llama_cpp.llama_vocab_n_tokens(self.vocab)
        self.context_length: int = llama_cpp.llama_model_n_ctx_train(self.handle)

    def encode(self, text: str) -> list[int]:
        """Control tokens are made from their spellings, and none is added."""
        cuts = _cuts(text) if self._kind == llama_cpp.LLAMA_VOCAB_TYPE_BPE else []
        parts = (text[a:b] for a, b in itertools.pairwise([0, *cuts, len(text)]))
        return [token for part in parts for token in self._tokenize(part)]

    def _tokenize(self, text: str) -> list[int]:
        data = text.encode()
        tokens = (llama_cpp.llama_token * (3 * len(data) + 8))()  # A space may be three bytes.
        count = llama_cpp.llama_tokenize(
            self.vocab, data, len(data), tokens, len(tokens), False, True
        )
        if count < 0:
            raise ValueError(f"llama.cpp can't tokenise a text of {len(data)} bytes")
        return list(tokens[:count])

    def spelling(self, token: int) -> bytes:
        size = 64
        while True:
            buffer = ctypes.create_string_buffer(size)
            length = llama_cpp.llama_token_to_piece(self.vocab, token, buffer, size, 0, True)
            if length >= 0:
                return buffer.raw[:length]
            size = -length

    def chat_template(self) -> str | None:
        """Some models have a second template for conversations with tools."""
        found = (llama_cpp.llama_model_chat_template(self.handle, n) for n in (b"tool_use", None))
        return next((template.decode() for template in found if template), None)

    def metadata(self, key: str) -> str:
        """Empty if the file lacks it."""
        buffer = ctypes.create_string_buffer(256)
        llama_cpp.llama_model_meta_val_str(self.handle, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="ignore")


def _cuts(text: str) -> list[int]:
    runs = (run for pattern in LONG_RUNS for run in pattern.finditer(text))
    return sorted(
        cut for run in runs for cut in range(run.start() + MAX_RUN, run.end() - RUN_MARGIN, MAX_RUN)
    )


def last_errors() -> str:
    """llama.cpp's functions return only that they failed. Its log says why."""
    errors = "; ".join(_errors)
    _errors.clear()
    return errors or "it gives no cause"


@cache
def _start_library() -> Any:
    def listen(level: int, text: bytes, _: object) -> None:
        line = text.decode(errors="replace").strip()
        log.debug("%s", line)
        if level == ERROR_LEVEL:
            _errors.append(line)

    callback = llama_cpp.llama_log_callback(listen)
    llama_cpp.llama_log_set(callback, ctypes.c_void_p())
    llama_cpp.llama_backend_init()
    return callback  # Cached, as C holds a pointer to it.
