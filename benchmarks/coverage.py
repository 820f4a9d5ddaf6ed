"""How much of JSON Schema each engine enforces, and what large schemas cost.

    python benchmarks/coverage.py corpus DATA [--engines toolrail llguidance xgrammar] [--every N]
    python benchmarks/coverage.py sizes

DATA holds maskbench.jsonl.gz and json-schema-test-suite/draft2020-12.jsonl. Every engine reads
instances through the same vocabulary of 256 bytes. Each schema runs in a child process under a cap
on time and memory, and `--cache` lets an interrupted run resume.
"""

import argparse
import gzip
import json
import multiprocessing
import os
import random
import resource
import sys
import time
from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.progress import track

import toolrail

SECONDS = 20
MEMORY = 2 << 30
END = 256
TOKENS = [bytes([byte]) for byte in range(256)] + [b""]


def capped(work, *arguments):
    """The result of a call in a child process, or None if it crashes or passes a cap."""

    def child():
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + MEMORY,) * 2)
        sender.send(work(*arguments))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(SECONDS) else None
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


# An engine is a function from a schema to a function that says whether it accepts a text.


def toolrail_engine():
    vocabulary = toolrail.Vocabulary(TOKENS, end_tokens=[END])

    def compile_schema(schema):
        constraint = toolrail.compile_schema(schema, vocabulary)
        return lambda text: all(map(constraint.matcher().accept, [*text, END]))

    compile_schema({})
    return compile_schema


def llguidance_engine():
    from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

    class Bytes:
        eos_token_id, bos_token_id = END, None
        tokens, special_token_ids = (*TOKENS[:END], b"<end>"), (END,)

        def __call__(self, text):
            return list(text if isinstance(text, bytes) else text.encode())

    tokenizer = LLTokenizer(TokenizerWrapper(Bytes()))

    def compile_schema(schema):
        grammar = LLMatcher.grammar_from_json_schema(json.dumps(schema))
        start = LLMatcher(tokenizer, grammar, log_level=0)
        if start.is_error():
            raise ValueError(start.get_error())

        def accepts(text):
            matcher = start.deep_copy()
            return all(map(matcher.consume_token, text)) and matcher.is_accepting()

        return accepts

    return compile_schema


def xgrammar_engine():
    import xgrammar

    info = xgrammar.TokenizerInfo([*TOKENS[:END], b"<end>"], stop_token_ids=[END])

    def compile_schema(schema):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # It warns of each keyword that it ignores.
        compiler = xgrammar.GrammarCompiler(info, max_threads=1)
        grammar = compiler.compile_json_schema(json.dumps(schema), strict_mode=False)
        return lambda text: all(map(xgrammar.GrammarMatcher(grammar).accept_token, [*text, END]))

    return compile_schema


ENGINES = {
    "toolrail": toolrail_engine,
    "llguidance": llguidance_engine,
    "xgrammar": xgrammar_engine,
}


def shuffled(value, rng):
    if isinstance(value, list):
        return [shuffled(item, rng) for item in value]
    if isinstance(value, dict):
        return {key: shuffled(value[key], rng) for key in rng.sample(list(value), len(value))}
    return value


def verdicts(engine, row):
    """For each test, whether it is accepted as it is and with shuffled keys. None: refused."""
    try:
        accepts = engine(row["schema"])
    except (ValueError, RuntimeError):
        return None
    rng = random.Random(row["id"])
    found = []
    for test in row["tests"]:
        texts = (
            json.dumps(v, ensure_ascii=False) for v in (test["data"], shuffled(test["data"], rng))
        )
        found.append([accepts(text.encode(errors="backslashreplace")) for text in texts])
    return found


def all_verdicts(name, corpus, rows, cache):
    path = cache / f"{name}-{corpus}.jsonl" if cache else None
    lines = path.read_text().split("\n")[:-1] if path and path.exists() else []
    known = dict(map(json.loads, lines))
    engine = ENGINES[name]()
    missing = [row for row in rows if row["id"] not in known]
    for row in track(missing, f"{name}, {corpus}", console=Console(stderr=True)):
        known[row["id"]] = capped(verdicts, engine, row)
        if path:
            with path.open("a") as file:
                file.write(json.dumps([row["id"], known[row["id"]]]) + "\n")
    return [known[row["id"]] for row in rows]


def tally(rows, results):
    counts = Counter()
    for row, found in zip(rows, results, strict=True):
        labels = [test["valid"] for test in row["tests"]]
        counts.update(schemas=any(labels), tests=len(labels), refused=any(labels) and found is None)
        if found and any(labels):
            counts["passed"] += [each[0] for each in found] == labels
            counts["shuffled"] += [each[1] for each in found] == labels
        pairs = list(zip(labels, found or (), strict=False))
        counts["right"] += sum(valid == each[0] for valid, each in pairs)
        counts["unsound"] += any(any(each) and not valid for valid, each in pairs)
    return counts


def corpus(options):
    with gzip.open(options.data / "maskbench.jsonl.gz") as file:
        maskbench = [json.loads(line) for line in file][:: options.every]
    path = options.data / "json-schema-test-suite" / "draft2020-12.jsonl"
    groups = [
        {"id": i, **json.loads(line)} for i, line in enumerate(path.read_bytes().splitlines())
    ]
    suite = [group for group in groups if not group["file"].startswith("optional")]
    if options.cache:
        options.cache.mkdir(parents=True, exist_ok=True)
    for name in options.engines:
        real = tally(maskbench, all_verdicts(name, "maskbench", maskbench, options.cache))
        official = tally(suite, all_verdicts(name, "suite", suite, options.cache))
        print(
            f"{name}\n  MaskBench, {real['schemas']} schemas with a valid instance: "
            f"{real['passed'] / real['schemas']:.2%} pass, "
            f"{real['shuffled'] / real['schemas']:.2%} with keys shuffled, "
            f"{real['refused']} refused; {real['unsound']} of all accept an invalid instance\n"
            f"  official suite, {official['tests']} required tests: "
            f"{official['right'] / official['tests']:.1%} right; "
            f"{official['unsound']} schemas accept an invalid instance"
        )


def nested(depth, wrap):
    schema = {"type": "integer"}
    for _ in range(depth):
        schema = wrap(schema)
    return schema


def having(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def either_key(n):
    return {"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]}


def pigeonholes(n):
    """One more pigeon than spans: unsatisfiable, and famously slow to prove so."""
    seated = [{"anyOf": [{"required": [f"{p}.{h}"]} for h in range(n)]} for p in range(n + 1)]
    alone = [{"oneOf": [{"required": [f"{p}.{h}"]} for p in range(n + 1)]} for h in range(n)]
    return {"type": "object", "allOf": seated + alone}


GROWING = {
    "maxLength": (100_000, lambda n: {"type": "string", "pattern": "^[a-z]+$", "maxLength": n}),
    "maxItems": (10_000, lambda n: {"type": "array", "items": having(a={}), "maxItems": n}),
    "enum values": (5_000, lambda n: {"enum": [f"value {i}" for i in range(n)]}),
    "optional keys": (500, lambda n: {"properties": {f"k{i}": {"maxLength": i} for i in range(n)}}),
    "depth": (100, lambda n: nested(n, lambda inner: having(a=inner))),
    "tagged oneOf": (100, lambda n: {"oneOf": [having(tag={"const": i}) for i in range(n)]}),
}
EXCESSIVE = {
    "depth 100,000": lambda: nested(100_000, lambda inner: {"items": inner}),
    "200,000 keys": lambda: {"properties": {f"k{i}": {} for i in range(200_000)}},
    "1,000,000 enum values": lambda: {"enum": list(range(1_000_000))},
    "2^40 alternatives": lambda: {"allOf": [either_key(n) for n in range(40)]},
    "2^60 bytes at least": lambda: nested(
        60, lambda s: {"type": "array", "items": s, "minItems": 2}
    ),
    "2^40 automaton states": lambda: {"type": "string", "pattern": "a[ab]{40}$"},
    "13 pigeons in 12 spans": lambda: pigeonholes(12),
    "2,000 overlapping branches": lambda: {"oneOf": [{"required": [str(n)]} for n in range(2000)]},
}


def cost(engine, make, *arguments):
    schema = make(*arguments)
    memory, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    try:
        engine(schema)(b"")
        outcome = "compiled"
    except toolrail.SchemaError as error:
        outcome = f"refused: {error.reason}"
    seconds = time.process_time() - start
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory
    return f"{seconds * 1000:7.1f} ms {memory / 1024:6.1f} MiB  {outcome}"


def sizes(options):
    engine = toolrail_engine()
    cases = {
        f"{name} {n:,}": (make, n) for name, (n0, make) in GROWING.items() for n in (n0, 10 * n0)
    }
    cases |= {name: (make,) for name, make in EXCESSIVE.items()}
    results = {name: capped(cost, engine, *case) for name, case in cases.items()}
    for name, result in results.items():
        print(f"{name:28}{result or 'crashed, or passed a cap'}")
    sys.exit(None in results.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    commands = parser.add_subparsers(required=True)
    commands.add_parser("sizes").set_defaults(run=sizes)
    command = commands.add_parser("corpus")
    command.set_defaults(run=corpus)
    command.add_argument("data", type=Path)
    command.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    command.add_argument("--every", type=int, default=1, help="take every Nth MaskBench schema")
    command.add_argument("--cache", type=Path, help="a folder to resume from")
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
