"""Forward passes in a llama.cpp context.

The context has a fixed number of cells, and attention costs by how many are taken. So it holds
only the jobs of the present pass. Any other cache is moved out, which costs one copy of its state.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from toolrail.runtimes.backend import Feed, Logits
from toolrail.runtimes.llama_cpp.model import Model, last_errors

BYTES = ctypes.POINTER(ctypes.c_uint8)
FLASH_ATTENTION_OFF = 0
CPU_ATTENTION_ROWS = 128  # Plain attention holds a score for every pair, so it takes few at once.
MARK_REACH = 8  # Covers a prompt's thinking tail.


class LlamaCache:
    def __init__(self, backend: LlamaBackend) -> None:
        self.tokens: list[int] = []
        self.sequence: int | None = None  # Its id while it is in the context.
        self.saved: NDArray[np.uint8] | None = None  # Else its state, maybe with later tokens too.
        self.floor = 0  # A sliding window has forgotten what a shorter start would need.
        # A recurrent model can go on only from the end, or from a state saved on the way there.
        self.snapshots: dict[int, NDArray[np.uint8]] = {}
        self.due_snapshots: set[int] = set()
        self._backend = backend

    @property
    def nbytes(self) -> int:
        size = sum(snapshot.nbytes for snapshot in self.snapshots.values())
        if self.sequence is not None:
            return size + self._backend.state_size(self.sequence)
        return size if self.saved is None else size + self.saved.nbytes

    def resumable(self, length: int) -> int:
        if (self._backend.batches and length >= self.floor) or length == len(self.tokens):
            return length
        return max((at for at in self.snapshots if at <= length), default=0)

    def mark(self, length: int) -> None:
        if not self._backend.batches and length - MARK_REACH > len(self.tokens):
            self.due_snapshots.add(length - MARK_REACH)

    def crop(self, length: int) -> None:
        if length < len(self.tokens):
            del self.tokens[length:]
            self._backend.trim(self)

    def copy(self, length: int) -> LlamaCache:
        copy = LlamaCache(self._backend)
        copy.tokens, copy.floor = self.tokens[:length], self.floor
        if length in self.snapshots:
            copy.saved = self.snapshots[length]
        else:
            self._backend.share(self, copy)
        return copy


class LlamaBackend:
    def __init__(
        self, model: Model, *, cells: int, sequences: int, pass_tokens: int, threads: int
    ) -> None:
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_seq_max = max(cells, sequences), sequences
        settings.n_batch = pass_tokens = max(pass_tokens, sequences)
        settings.n_threads = settings.n_threads_batch = threads
        settings.kv_unified = True  # Sequences share the cells, and so share prefixes.
        settings.swa_full = True  # Lets a draft be cropped under a sliding window.
        if model.is_on_cpu and hasattr(settings, "flash_attn_type"):
            # There flash attention takes twice as long for 2 to 63 tokens, as in a draft or a
            # tool's result. Older builds have it off already.
            settings.flash_attn_type, settings.n_ubatch = FLASH_ATTENTION_OFF, CPU_ATTENTION_ROWS
        self._context = llama_cpp.llama_init_from_model(model.handle, settings)
        if not self._context:
            hint = "a smaller --context-length needs less memory"
            raise ValueError(f"llama.cpp can't make a context: {last_errors()}; {hint}")
        self._model = model
        self._memory = llama_cpp.llama_get_memory(self._context)
        self._cells = cells
        self._window = llama_cpp.llama_model_n_swa(model.handle)
        self._batch = llama_cpp.llama_batch_init(pass_tokens, 0, 1)
        self._pass_tokens = min(pass_tokens, llama_cpp.llama_n_batch(self._context))
        self._free = list(reversed(range(sequences)))
        self._residents: dict[int, weakref.ref[LlamaCache]] = {}
        self.batches = self._can_forget()

    def new_cache(self) -> LlamaCache:
        return LlamaCache(self)

    def forward(self, feeds: Sequence[Feed[LlamaCache]]) -> list[Logits]:
        return self._decode([self._past_snapshots(feed) for feed in feeds])

    def close(self) -> None:
        if self._context:
            llama_cpp.llama_batch_free(self._batch)
            llama_cpp.llama_free(self._context)
            self._model.close()
            self._context = None

    def state_size(self, sequence: int) -> int:
        return int(llama_cpp.llama_state_seq_get_size(self._context, sequence))

    def trim(self, cache: LlamaCache) -> bool:
        """Drop what the context holds beyond the cache's tokens."""
        return cache.sequence is None or bool(
            llama_cpp.llama_memory_seq_rm(self._memory, cache.sequence, len(cache.tokens), -1)
        )

    def share(self, source: LlamaCache, copy: LlamaCache) -> None:
        """Give `copy` the state of its tokens, which are the first of the source's."""
        if source.sequence is None:
            copy.saved = source.saved
            return
        if not self._free:  # The spare sequence went to a job that stopped before its first pass.
            self._move_out(next(other for other in self._residents if other != source.sequence))
        target, length = self._claim(copy), len(copy.tokens)
        llama_cpp.llama_memory_seq_cp(self._memory, source.sequence, target, 0, length)

    def _can_forget(self) -> bool:
        """A recurrent layer can't take a token back, which rules out drafts."""
        cache = self.new_cache()
        self.forward([Feed(cache, [0], 1)])
        self.forward([Feed(cache, [0], 1)])
        cache.tokens.pop()
        return self.trim(cache)

    def _past_snapshots(self, feed: Feed[LlamaCache]) -> Feed[LlamaCache]:
        """Run the feed as far as its last due snapshot, and return what is left of it."""
        cache, tokens, wanted = feed
        for at in sorted(cache.due_snapshots):
            if (count := at - len(cache.tokens)) <= len(tokens) - wanted:
                self._decode([Feed(cache, tokens[:count], 0)])
                assert cache.sequence is not None
                cache.snapshots[at], tokens = self._state(cache.sequence), tokens[count:]
                cache.due_snapshots.remove(at)
        return Feed(cache, tokens, wanted)

    def _decode(self, feeds: Sequence[Feed[LlamaCache]]) -> list[Logits]:
        fed = sum(len(feed.tokens) for feed in feeds)
        if fed > self._pass_tokens or fed + sum(len(f.cache.tokens) for f in feeds) > self._cells:
            raise MemoryError("these jobs don't fit in the context together")
        caches = [feed.cache for feed in feeds]
        self._keep_only(caches)
        ends = self._fill_batch(feeds)
        if fed and (status := llama_cpp.llama_decode(self._context, self._batch)):
            for cache in caches:
                self.trim(cache)
            raise RuntimeError(f"llama.cpp failed with status {status}: {last_errors()}")
        for feed in feeds:
            feed.cache.tokens.extend(feed.tokens)
        return [self._logits(end, feed.wanted) for feed, end in zip(feeds, ends, strict=True)]

    def _fill_batch(self, feeds: Sequence[Feed[LlamaCache]]) -> list[int]:
        """Returns where each feed ends in the batch."""
        batch, place, ends = self._batch, 0, []
        for cache, tokens, wanted in feeds:
            for offset, token in enumerate(tokens):
                batch.token[place], batch.pos[place] = token, len(cache.tokens) + offset
                batch.n_seq_id[place], batch.seq_id[place][0] = 1, cache.sequence
                batch.logits[place] = offset >= len(tokens) - wanted
                place += 1
            ends.append(place)
        batch.n_tokens = place
        return ends

    def _logits(self, end: int, wanted: int) -> Logits:
        rows = np.empty((wanted, self._model.vocabulary_size), np.float32)
        for row, place in zip(rows, range(end - wanted, end), strict=True):
            source = llama_cpp.llama_get_logits_ith(self._context, place)
            ctypes.memmove(row.ctypes.data, source, row.nbytes)
        return rows

    def _keep_only(self, caches: Sequence[LlamaCache]) -> None:
        for sequence, resident in list(self._residents.items()):
            if resident() not in caches:
                self._move_out(sequence)
        if all(map(self._move_in, caches)):
            return
        # A saved state may need its cells side by side, as they are in an empty context.
        for sequence in list(self._residents):
            self._move_out(sequence)
        if not all(map(self._move_in, caches)):
            raise MemoryError(f"llama.cpp can't restore a cache: {last_errors()}")

    def _state(self, sequence: int) -> NDArray[np.uint8]:
        state = np.empty(self.state_size(sequence), np.uint8)
        data = state.ctypes.data_as(BYTES)
        llama_cpp.llama_state_seq_get_data(self._context, data, state.nbytes, sequence)
        return state

    def _move_out(self, sequence: int) -> None:
        if (cache := self._residents[sequence]()) is not None:
            cache.sequence, cache.saved = None, self._state(sequence) if cache.tokens else None
            if 0 < self._window < len(cache.tokens):
                cache.floor = len(cache.tokens)
        self._release(sequence)

    def _move_in(self, cache: LlamaCache) -> bool:
        if cache.sequence is not None:
            return True
        sequence = self._claim(cache)
        if (saved := cache.saved) is not None:
            data = saved.ctypes.data_as(BYTES)
            if not llama_cpp.llama_state_seq_set_data(self._context, data, saved.nbytes, sequence):
                cache.sequence = None
                self._release(sequence)
                return False
            cache.saved = None
            self.trim(cache)
        return True

    def _claim(self, cache: LlamaCache) -> int:
        cache.sequence = sequence = self._free.pop()
        self._residents[sequence] = weakref.ref(cache)
        return sequence

    def _release(self, sequence: int) -> None:
        llama_cpp.llama_memory_seq_rm(self._memory, sequence, -1, -1)
        del self._residents[sequence]
        self._free.append(sequence)
