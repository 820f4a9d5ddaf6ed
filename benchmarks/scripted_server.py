"""The server around a model that costs nothing, for front_end.py to start.

    python benchmarks/scripted_server.py MODEL OUTPUTS_FILE LISTENER_FD WORKERS

With one worker it uses only what the earlier front end has too.
"""

import asyncio
import json
import logging
import os
import socket
import sys
from functools import partial
from pathlib import Path

from toolrail import Vocabulary
from toolrail.chat.prompt import Prompter
from toolrail.chat.tokenizer import load_tokenizer
from toolrail.generation.local import LocalGenerator
from toolrail.generation.plan import Planner
from toolrail.runtimes.interface import Step
from toolrail.server import launch
from toolrail.server.service import Settings

CONTEXT_LENGTH, MAX_QUEUE = 32_768, 4096

# Every request is logged, as under `toolrail serve`. Workers import this file too.
logging.basicConfig(filename=os.devnull, level=logging.INFO)


class Script:
    """A runtime that says the output whose number is the request's seed, a token at a time."""

    context_length = CONTEXT_LENGTH

    def __init__(self, outputs):
        self._outputs = outputs

    async def generate(self, job):
        for token in self._outputs[job.sampling.seed]:
            await asyncio.sleep(0)
            yield Step(token)

    def close(self):
        pass


def scripted(model, outputs, _memory=None):
    tokenizer = load_tokenizer(model)
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    planner = Planner(Prompter(tokenizer, vocabulary), vocabulary, CONTEXT_LENGTH)
    return LocalGenerator(model, planner, Script(outputs))


def main(model, outputs, descriptor, workers):
    load = partial(scripted, model, json.loads(Path(outputs).read_text()))
    listener, settings = socket.socket(fileno=int(descriptor)), Settings(max_queue=MAX_QUEUE)
    if workers == "1":
        launch.serve(load(), listener, settings)
    else:
        from toolrail.server.workers import serve_workers

        serve_workers(int(workers), load, listener, settings)


if __name__ == "__main__":
    main(*sys.argv[1:])
