"""Derives a format from the `response_template` of a model's tokenizer_config.json.

Its patterns tell where calls are, but allow many spellings. So the markup is taken from calls that
the chat template wrote or, if it writes none, from calls made up to fit the patterns.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from toolrail.formats.arguments import ArgumentEncoding, Quoted, Tagged
from toolrail.formats.format import MARKER, Format

Field = Mapping[str, Any]

_PIECE = re.compile(rf"{MARKER.pattern}|\w+|.", re.DOTALL)
_GROUPS = {"name": "probe_tool", "id": "call00000", "key": "probe_key", "value": "probe_value"}


def derive_format(response_template: Field, probe: str, end_token: str) -> Format:
    """`probe` is `Template.probe_calls`. Raises ValueError for what no format can express."""
    try:
        return _derive(response_template["fields"], probe, end_token)
    except (LookupError, TypeError, AttributeError, re.error) as fault:
        raise ValueError(f"it is malformed or incomplete: {fault!r}") from None


def _derive(fields: Mapping[str, Field], probe: str, end_token: str) -> Format:
    calls, content = fields["tool_calls"], fields.get("content", {})
    thought = next((fields[name] for name in fields if re.match("think|reason", name)), None)
    ends = _literals(content, "close") or MARKER.findall(
        _pattern(content, "close").replace("\\", "")
    )
    opener = _spelled(content, "open").strip()
    closer = ends[0] if opener and ends and ends[0] != end_token else ""
    stop = [end_token, closer + end_token] if closer else ends

    region = f"(?s)(?:{_pattern(calls, 'open')}).*?(?:{_pattern(calls, 'close') or '$'})"
    turn = probe.rpartition("probe_ask")[2].partition("probe_result")[0]
    shown = [found for found in re.finditer(region, turn) if "probe_value" in found[0]]
    text = (turn[shown[0].start() : shown[-1].end()] if shown else _made_up(calls)).strip()
    for end in (*stop, end_token):
        text = text.removesuffix(end)
    args, text = _arguments(calls, text)
    call, section = _split(re.sub(r"call0000\d", "$id", text.replace("probe_tool", "$name")))
    return Format(
        "response_template",
        call=call,
        args=args,
        section=section,
        stop=stop,
        reasoning=_reasoning(thought) if thought else None,
        content=(opener, "") if opener else None,
        preamble=(opener, closer) if closer else None,
    )


def _reasoning(field: Field) -> tuple[str, str]:
    """Where the prompt opens it, the field may name only the closer."""
    opener, closer = (_spelled(field, end).strip() for end in ("open", "close"))
    return opener or closer.replace("/", "", 1), closer


def _arguments(calls: Field, text: str) -> tuple[ArgumentEncoding, str]:
    """How arguments are written, and the text with `$args` in their place."""
    kind, options = calls.get("content"), calls.get("content_args", {})
    if kind == "python-call-list":
        return "python", re.sub(r"(?<=\()probe_key[^()]*(?=\))", "$args", text)
    if kind == "json":
        text = re.sub(r"\{[^{}]*probe_key[^{}]*\}", "$args", text)
        if not options.get("unquoted_keys"):
            return "json", text
        ((quote, closing_quote),) = options["string_delims"]
        if quote == closing_quote:
            return Quoted(quote), text
    if kind == "xml-inline":
        first, second, *_ = re.finditer(options["tag_pattern"], text, re.DOTALL)
        if first.groupdict().keys() == {"key", "value"} and first["value"].strip().isidentifier():
            arg = first[0].replace(first["key"], "$key").replace(first["value"].strip(), "$value")
            sep = text[first.end() : second.start()]
            tag = re.sub(r"\\\$(key|value)", r"\\w+", re.escape(arg))
            text = re.sub(f"{tag}{re.escape(sep)}{tag}", "$args", text)
            return Tagged(arg, sep, python_literals=True), text
    raise ValueError(f"no format writes arguments as its {kind!r} does")


def _split(text: str) -> tuple[str, Sequence[str | None]]:
    """One call's pattern and the section, from the text of one call or two."""
    before, core, *rest = re.split(r"(?s)((?:\$id(?:(?!\$id|\$args).)*?)?\$name.*?\$args)", text)
    core = core.replace("$name", "$recipient", core.count("$name") - 1)
    if len(rest) == 1:
        return before + core + rest[0], ("", None, "")
    between, _, after = rest
    tail = _shared_start(_PIECE.findall(between), _PIECE.findall(after))
    between = between.removeprefix(closing := "".join(tail).rstrip())
    head = _shared_start(_PIECE.findall(before)[::-1], _PIECE.findall(between)[::-1])
    opening = "".join(reversed(head)).lstrip()
    section = before.removesuffix(opening), between.removesuffix(opening), after[len(closing) :]
    return opening + core + closing, section


def _shared_start(one: list[str], other: list[str]) -> list[str]:
    return [a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]


def _made_up(calls: Field) -> str:
    """Two calls where a turn can hold several, else one."""
    opener, closer = _spelled(calls, "open"), _spelled(calls, "close")
    body = '{"probe_key": "probe_value"}'
    if calls["content"] == "python-call-list":
        body = 'probe_tool(probe_key="probe_value")'
    elif calls["content"] == "xml-inline":
        body = "\n".join([_example(calls["content_args"]["tag_pattern"])] * 2)
    elif "probe_tool" not in opener:
        function = calls["transform"]["function"]
        keys = (
            function if isinstance(function, dict) else {"name": "name", "arguments": "arguments"}
        )
        name, arguments = (re.findall(r"\w+", keys[key])[-1] for key in ("name", "arguments"))
        body = f"\n{json.dumps({name: 'probe_tool', arguments: json.loads(body)})}\n"
    if calls.get("transform_each"):
        return f"{opener}[{body.strip()}, {body.strip()}]{closer}"
    return "\n".join([(opener + body + closer).strip()] * (2 if calls.get("repeats") else 1))


def _literals(field: Field, end: str) -> list[str]:
    given = field.get(end, [])
    return [given] if isinstance(given, str) else list(given)


def _pattern(field: Field, end: str) -> str:
    return field.get(f"{end}_pattern") or "|".join(map(re.escape, _literals(field, end)))


def _spelled(field: Field, end: str) -> str:
    return _example(_pattern(field, end))


def _example(pattern: str) -> str:
    """A text that fits: first branches, repeats taken once, and a line break for any spacing."""
    parsed = _parser.parse(pattern)
    groups = {number: _GROUPS[name] for name, number in parsed.state.groupdict.items()}

    def spell(nodes: Any) -> str:
        return "".join(spell_node(str(kind), value) for kind, value in nodes)

    def spell_node(kind: str, value: Any) -> str:
        match kind:
            case "LITERAL":
                return chr(value)
            case "SUBPATTERN":
                return groups.get(value[0]) or spell(value[-1])
            case "BRANCH":
                return spell(value[1][0])
            case "MAX_REPEAT" | "MIN_REPEAT":
                return spell(value[-1]) * max(value[0], 1)
            case "IN":
                return spell(value[:1])
            case "CATEGORY" if str(value) == "CATEGORY_SPACE":
                return "\n"
            case "AT" | "ASSERT" | "ASSERT_NOT":
                return ""
        raise ValueError(f"the pattern {pattern!r} leaves its markup open")

    return spell(parsed)
