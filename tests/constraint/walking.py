"""Random walks under masks, a vocabulary that makes them hard, and the judges of their output."""

import functools
import json
import random
from decimal import Decimal, localcontext
from pathlib import Path

import jsonschema
import numpy as np

import toolrail
from toolrail.constraint import TurnReader
from toolrail.constraint.calls import calls_in
from toolrail.constraint.events import Content, Reasoning
from toolrail.formats import FORMATS
from toolrail.formats.format import MARKER

CASES = Path(__file__).parents[1] / "cases"
BYTES = toolrail.Vocabulary([bytes([byte]) for byte in range(256)] + [b""], end_tokens=[256])

_PIECES = [
    *"abcdefknxyzAEZ019-+._ /<>=()[]{}:,\"'\\\n\t@é東🦩",
    *('"', '"', '":', '","', '": "', '"}', '"]', "a", "b", "1", "0", "12", "  ", "\n  "),
    *("\\u00", "\\u0061", "\\ud83e", "\\udda9", "\\n", '\\"', "true", "null", "name", "</", "e-"),
]


def cases(name):
    return [json.loads(line) for line in (CASES / name).read_text("utf-8").splitlines()]


@functools.cache
def awkward_tokens(count=1500):
    """Tokens that straddle strings, keys and escapes, and that split characters."""
    rng, tokens = random.Random(0), {bytes([byte]) for byte in range(256)}
    tokens |= {str(number).encode() for number in range(130)}
    while len(tokens) < count:
        text = "".join(rng.choices(_PIECES, k=rng.randint(1, 4))).encode()
        tokens.add(text[rng.random() < 0.1 : len(text) - (rng.random() < 0.1)] or text)
    return tuple(sorted(tokens))


def with_markers(tokens, format=None):
    """The tokens, the format's markers as control tokens, and last of all an end token."""
    ends = [end for _, end in format.endings] if format else []
    markup = " ".join(format.markers) if format else ""
    found = {marker for marker in MARKER.findall(markup) if " " not in marker}
    markers = [marker.encode() for marker in sorted(found - {*ends})] + [b"<end>"]
    controls = range(len(tokens), len(tokens) + len(markers))
    return toolrail.Vocabulary([*tokens, *markers], [controls[-1]], controls)


def allowed(constraint, matcher):
    mask = constraint.new_mask()
    matcher.fill_mask(mask)
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))


def walk(constraint, rng, budget=None, limit=400, check=None):
    """The tokens of a random output, or None if it is unfinished at the limit."""
    spellings = constraint._vocabulary.token_bytes
    matcher, tokens = constraint.matcher(budget), []
    while not matcher.finished and len(tokens) < (budget or limit):
        options = allowed(constraint, matcher)
        assert len(options), f"dead end after {text_of(constraint, tokens)!r}"
        if check:
            check(matcher, options, tokens)
        # Left alone, a walk would never leave its first string, and would mostly write spaces.
        picks = [int(rng.choice(options)) for _ in range(rng.choice((1, 3, 12)))]
        token = max(picks, key=lambda pick: _appeal(spellings[pick]))
        assert matcher.accept(token), (text_of(constraint, tokens), spellings[token])
        tokens.append(token)
    return tokens if matcher.finished else None


def _appeal(spelling):
    return any(byte in b'",<' for byte in spelling) - spelling.isspace()


def text_of(constraint, tokens):
    spellings = constraint._vocabulary.token_bytes
    return b"".join(spellings[token] for token in tokens if token not in constraint.end_tokens)


def accepts(constraint, text):
    """For constraints over `BYTES`."""
    return all(map(constraint.matcher().accept, [*text.encode(), 256]))


def streamed(constraint, tokens):
    reader = TurnReader(constraint)
    events = [event for token in tokens for event in reader.feed(token)]
    reasoning, content = (
        "".join(event.text for event in events if isinstance(event, kind)) or None
        for kind in (Reasoning, Content)
    )
    return toolrail.Turn(reasoning, content, list(calls_in(events)))


def turn_with(name, tool, arguments):
    """One call, as a whole turn."""
    format = FORMATS[name]
    empty_text = "".join(format.content) if format.content and format.content[1] else ""
    label = "abcde1234" if "$id" in format.call[0] else 1
    return empty_text + format.render_calls([(tool, arguments, label)]) + format.endings[0][0]


def split(vocabulary, text, rng):
    """A random tokenisation, in which a control token's spelling is always that token."""
    ids = _ids(vocabulary)
    data, tokens = text.encode(), []
    while data:
        options = [ids[data[:n]] for n in range(1, 48) if data[:n] in ids]
        markers = [token for token in options if token in vocabulary.control_tokens]
        fits = [
            token
            for token in options
            if not any(
                0 < data.find(m) < len(vocabulary.token_bytes[token]) for m in _markers(vocabulary)
            )
        ]
        tokens.append(markers[-1] if markers else rng.choice(fits))
        data = data[len(vocabulary.token_bytes[tokens[-1]]) :]
    return tokens


@functools.cache
def _ids(vocabulary):
    return {spelling: token for token, spelling in enumerate(vocabulary.token_bytes)}


@functools.cache
def _markers(vocabulary):
    return [vocabulary.token_bytes[token] for token in vocabulary.control_tokens]


def _no_repeats(pairs):
    assert len(dict(pairs)) == len(pairs), f"a key is repeated: {pairs}"
    return dict(pairs)


def exact(text):
    """Numbers as decimals, since floats fail `multipleOf`."""
    return json.loads(text, parse_float=Decimal, object_pairs_hook=_no_repeats)


def errors(schema, text):
    schema = exact(json.dumps(schema))
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    with localcontext(prec=1000):  # A remainder needs as many digits as its quotient.
        return [error.message for error in kind(schema).iter_errors(exact(text))]
