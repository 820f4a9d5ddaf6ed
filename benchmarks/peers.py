"""Each mask engine behind one interface, on one thread, and the tokenizers to run them with.

`compile(schema)` gives `start`, and `start()` gives `fill(mask)` and `accept(token)` for one
document. Both are the engine's own bound methods wherever its API allows.
"""

import base64
import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import toolrail

os.environ["RAYON_NUM_THREADS"] = "1"

# Cuts text as tiktoken's o200k family does. Kimi's own pattern adds only a rule for Han script.
WORDS = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@dataclass
class Tokenizer:
    vocabulary: toolrail.Vocabulary
    encode: object

    @property
    def texts(self):
        """The tokens that stand for text, by id."""
        controls = self.vocabulary.control_tokens
        return {
            i: text
            for i, text in enumerate(self.vocabulary.token_bytes)
            if text and i not in controls
        }

    def new_mask(self):
        return np.zeros((len(self.vocabulary) + 31) // 32, np.int32)


def granite(_data):
    from tokenizers import Tokenizer as Fast

    name = "ibm-granite/granite-4.0-350m"
    fast = Fast.from_pretrained(name)
    return Tokenizer(toolrail.Vocabulary.from_tokenizer(name), lambda text: fast.encode(text).ids)


def kimi(data):
    import tiktoken

    folder = Path(data) / "kimi-tokenizer"
    rows = (line.split() for line in (folder / "tiktoken.model").read_bytes().splitlines())
    ranks = {base64.b64decode(text): int(rank) for text, rank in rows}
    encoding = tiktoken.Encoding("kimi", pat_str=WORDS, mergeable_ranks=ranks, special_tokens={})
    return Tokenizer(toolrail.Vocabulary.from_tokenizer(folder), encoding.encode_ordinary)


TOKENIZERS = {"granite": granite, "kimi": kimi}


class Toolrail:
    def __init__(self, tokenizer):
        self.vocabulary = tokenizer.vocabulary

    def compile(self, schema):
        constraint = toolrail.compile_schema(schema, self.vocabulary)

        def start():
            matcher = constraint.matcher()
            return matcher.fill_mask, matcher.accept

        return start


class Llguidance:
    def __init__(self, tokenizer):
        import llguidance

        texts, size = tokenizer.texts, len(tokenizer.vocabulary)

        class Source:
            eos_token_id, bos_token_id = tokenizer.vocabulary.end_tokens[0], None
            tokens = tuple(texts.get(i, b"<|%d|>" % i) for i in range(size))
            special_token_ids = tuple(i for i in range(size) if i not in texts)

            def __call__(self, text):
                return tokenizer.encode(text)

        self.matcher = llguidance.LLMatcher
        self.tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(Source()))
        self.mask = tokenizer.new_mask()

    def compile(self, schema):
        grammar = self.matcher.grammar_from_json_schema(json.dumps(schema))
        matcher = self.matcher(self.tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        # Its lowest-level call, with the address worked out once.
        address, size = self.mask.ctypes.data, self.mask.nbytes
        compute = matcher.unsafe_compute_mask_ptr

        def start():
            matcher.reset()
            return lambda _mask: compute(address, size), matcher.consume_token

        return start


class Xgrammar:
    options = {"strict_mode": False}  # noqa: RUF012
    dynamic = True

    def __init__(self, tokenizer):
        import xgrammar

        texts, size = tokenizer.texts, len(tokenizer.vocabulary)
        tokens = [texts.get(i, b"") for i in range(size)]
        info = xgrammar.TokenizerInfo(tokens, stop_token_ids=list(tokenizer.vocabulary.end_tokens))
        self.compiler = xgrammar.GrammarCompiler(
            info, max_threads=1, enable_dynamic_compilation=self.dynamic
        )
        self.matcher = xgrammar.GrammarMatcher
        self.mask = xgrammar.allocate_token_bitmask(1, size)

    def compile(self, schema):
        grammar = self.compiler.compile_json_schema(json.dumps(schema), **self.options)

        def start():
            matcher = self.matcher(grammar)
            fill, mask = matcher.fill_next_token_bitmask, self.mask
            return lambda _mask: fill(mask), matcher.accept_token

        return start


class XgrammarStrict(Xgrammar):
    options = {"strict_mode": True, "any_whitespace": False}  # noqa: RUF012
    dynamic = False


class Glrmask:
    def __init__(self, tokenizer):
        import glrmask

        self.glrmask = glrmask
        self.vocabulary = glrmask.Vocab.from_id_to_bytes(tokenizer.texts)

    def compile(self, schema):
        grammar = self.glrmask.Grammar.from_json_schema(json.dumps(schema))
        fast = self.glrmask.MaskStrategy.FAST_MASKS
        constraint = grammar.compile(self.vocabulary, mask_strategy=fast)

        def start():
            state = constraint.start()
            return state.fill_mask, state.commit_token

        return start


ENGINES = {
    "toolrail": Toolrail,
    "llguidance": Llguidance,
    "xgrammar": Xgrammar,
    "xgrammar-strict": XgrammarStrict,
    "glrmask": Glrmask,
}
