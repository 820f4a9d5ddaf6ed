"""A server over a scripted model: real templates, masks and sockets, but no weights."""

import asyncio
import functools
import json
import random
import re
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import contextmanager

import numpy as np
import uvicorn
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from toolrail.chat.prompt import Prompter
from toolrail.generation.local import LocalGenerator
from toolrail.generation.plan import Planner
from toolrail.runtimes.interface import Step
from toolrail.server.launch import claim_port
from toolrail.vocabulary import Vocabulary

END = "<|im_end|>"
TURN_START = "<|im_start|>assistant\n"
MARKERS = ("<|im_start|>", "<tool_call>", "</tool_call>", "<think>", "</think>")
TEMPLATE = r"""
{%- if tools %}{{ '<|im_start|>system\nTools:\n' + tools | tojson + '<|im_end|>\n' }}{% endif %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\n' + message.content }}
    {%- for call in message.tool_calls or [] %}
        {{- '\n' if message.content or not loop.first else '' }}
        {{- '<tool_call>\n' + call.function | tojson + '\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\n' }}
{%- if enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}
"""
CORPUS = [
    'Turn the lamp on.\n{"name": "lamp", "arguments": {"on": true}}\n',
    'The weather is fine.\n{"name": "weather", "arguments": {"city": "Paris", "days": [1, 2]}}\n',
    '{"type": "function", "description": "a \\"b\\"\\n", "parameters": {"properties": "object"}}',
]


def make_tokenizer(template=TEMPLATE, markers=MARKERS, end=END):
    """A small byte-level BPE. Like Granite's, its markers are added tokens but not special."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=400, initial_alphabet=alphabet, show_progress=False)
    core.train_from_iterator(CORPUS, trainer)
    core.add_tokens([AddedToken(marker, normalized=False) for marker in markers])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<|begin|>", eos_token=end, chat_template=template
    )


@functools.cache
def default_model():
    tokenizer = make_tokenizer()
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    return vocabulary, Prompter(tokenizer, vocabulary)


def call_text(name, arguments):
    """A call as the default model writes it."""
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


class ScriptedRuntime:
    """A model that wants to write its script and then end, and that obeys the masks.

    `script` is the turn's text; or a list of texts, one for each job, whose last repeats; or a
    function from the prompt's text to the turn's text. Once a mask has pushed it off its script,
    it closes whatever is open as soon as it may.
    """

    def __init__(self, script, vocabulary, *, context_length=100_000, delay=0.0):
        self.context_length = context_length
        self.jobs = deque(maxlen=64)
        self.running = 0
        self.steps = 0
        self.closed = False
        self.turn_start = TURN_START
        self._script = script
        self._delay = delay
        self._vocabulary = vocabulary
        self._ids = {spelling: token for token, spelling in enumerate(vocabulary.token_bytes)}
        self._longest = max(map(len, self._ids))
        self._seen = deque(maxlen=4)

    @property
    def prompt(self):
        """The text of the last job's prompt."""
        return self.text(self.jobs[-1].prompt)

    def text(self, tokens):
        return b"".join(self._vocabulary.token_bytes[t] for t in tokens).decode(
            errors="surrogateescape"
        )

    async def generate(self, job):
        self.jobs.append(job)
        wanted = self._wanted(job)
        tokens = list(job.prompt)
        seen = (old for old, salt in self._seen if salt == job.cache_salt)
        cached = max((shared_length(tokens, old) for old in seen), default=0)
        self._seen.append((tokens, job.cache_salt))
        chance = random.Random(job.sampling.seed or 0)
        self.running += 1
        try:
            for _ in range(job.max_tokens):
                await asyncio.sleep(self._delay)
                token, forced = self._next(job, wanted, chance)
                spelling = self._vocabulary.token_bytes[token]
                ends = token in job.end_tokens
                as_scripted = wanted is not None and (
                    wanted.startswith(spelling) or (ends and not wanted)
                )
                wanted = wanted[len(spelling) :] if as_scripted else None
                logprob = -0.01 if as_scripted else -2.0
                top = [(token, logprob)][: job.sampling.top_logprobs or 0]
                tokens.append(token)
                self.steps += 1
                yield Step(token, cached, forced, logprob, top)
                if ends:
                    return
        finally:
            self.running -= 1

    def close(self):
        self.closed = True

    def _wanted(self, job):
        """What is left of the script, given that a job may start in the middle of a turn."""
        before, start, written = self.text(job.prompt).rpartition(self.turn_start)
        script = self._script
        if callable(script):
            script = script(before + start)
        elif isinstance(script, list):
            script = script.pop(0) if len(script) > 1 else script[0]
        if "</think>" in written and not script.startswith(written):
            written, script = (t.rpartition("</think>")[2].lstrip() for t in (written, script))
        written, script = written.encode(errors="surrogateescape"), script.encode()
        return script[len(written) :] if script.startswith(written) else None

    def _next(self, job, wanted, chance):
        if job.matcher is None:
            return self._choose(job, wanted, np.ones(len(self._vocabulary), bool), chance), False
        unbudgeted = getattr(job.matcher, "_fill_unbudgeted", job.matcher.fill_mask)
        token = self._choose(job, wanted, self._allowed(unbudgeted), chance)
        if job.matcher.accept(token):
            return token, False
        token = self._choose(job, wanted, self._allowed(job.matcher.fill_mask), chance)
        assert job.matcher.accept(token)
        return token, True

    def _allowed(self, fill):
        mask = np.zeros((len(self._vocabulary) + 31) // 32, np.int32)
        fill(mask)
        return np.unpackbits(mask.view(np.uint8), bitorder="little")

    def _choose(self, job, wanted, allowed, chance):
        scripted = (
            [self._ids.get(wanted[:n]) for n in range(self._longest, 0, -1)] if wanted else []
        )
        closers = [self._ids.get(text) for text in (b'"', b"}", b"]")]
        ends = [self._vocabulary.end_tokens[0], *sorted(job.end_tokens)]
        if allowed[self._ids[b"z"]] and allowed[self._ids[b"\n"]]:  # In prose or reasoning.
            ends.append(self._ids.get(b"</think>"))
        for token in (*scripted, *ends, *closers):
            if token is not None and allowed[token]:
                return token
        options = np.flatnonzero(allowed).tolist()
        plain = [t for t in options if self._vocabulary.token_bytes[t].strip(b" \n\t\r\\")]
        return chance.choice(plain or options)


def shared_length(first, second):
    length = min(len(first), len(second))
    differs = np.flatnonzero(np.array(first[:length]) != np.array(second[:length]))
    return int(differs[0]) if len(differs) else length


def scripted_generator(
    script, *, model=None, on_budget="length", strict_level="parameter", **runtime
):
    """A generator over a `ScriptedRuntime`, which is its `runtime` attribute."""
    vocabulary, prompter = model or default_model()
    scripted = ScriptedRuntime(script, vocabulary, **runtime)
    planner = Planner(prompter, vocabulary, scripted.context_length, on_budget, strict_level)
    return LocalGenerator("scripted", planner, scripted)


@contextmanager
def serving(app, **config):
    """Run an app on a free loopback port, and yield its base URL, which ends in /v1."""
    listener = claim_port("127.0.0.1", 0)
    listener.listen(1024)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, **config))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    finally:
        wait_until(lambda: server.started)
        server.should_exit = True
        thread.join()


@contextmanager
def serve_command(log, *arguments):
    """Run `toolrail serve` in another process, and yield its base URL."""
    line = [sys.executable, "-m", "toolrail.cli", "serve", "--port", "0", *arguments]
    with log.open("w") as output, subprocess.Popen(line, stderr=output) as server:
        try:
            wait_until(lambda: "Serving" in log.read_text() or server.poll() is not None, 900)
            assert server.poll() is None, log.read_text()
            yield re.search(r"http://\S+/v1", log.read_text())[0]
        finally:
            server.terminate()


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
