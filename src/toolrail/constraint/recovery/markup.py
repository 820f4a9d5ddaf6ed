"""The markup that models put around calls, as tables of patterns."""

from __future__ import annotations

import regex  # type: ignore[import-untyped,unused-ignore]

from toolrail.formats import FORMATS


def _any(*patterns: str) -> str:
    return f"(?:{'|'.join(patterns)})"


IN_TAG = r"[\w|｜▁: ]{0,40}"
_SPECIAL = rf"<[|｜]{IN_TAG}>"
_FENCE = r"```\w*"
_NAME = r"\w[\w.-]{0,255}"
_NAMESPACE = r"(?:functions?|tools?|default_api)[./:]"

# These mean a call, so what follows one is a broken call even if it can't be read.
_SURE_OPENER = _any(
    rf"<{IN_TAG}(?i:tool[_▁]?call|function_call|invoke|python_tag|python_start){IN_TAG}>",
    r"<\|(?:tools_prefix|START_ACTION)\|>",
    rf"<(?:{IN_TAG}invoke|function)(?==| name=)",
    r"<arg_key>|<parameter(?==)",
    r"\[TOOL_CALLS\]|<\|message_sep\|>\s*function call<\|role_sep\|>",
    r"<\|open\|>(?:tools|call)",
    r"\bto=functions",
)
_OPENER = _any(
    _SURE_OPENER,
    r"<(?:tools?|tool_use|function|｜DSML｜ calls)>|\[TOOL_REQUEST\]",
    r"<\|(?:start|channel|message_model)\|>",
    r"\bcall:(?=[\w.:-]{1,256}\{)",
    rf"\bto=(?={_NAME}<\|)",
)
_CLOSER = _any(
    rf"</(?!name>|{IN_TAG}think){IN_TAG}>",
    rf"<{IN_TAG}(?<![a-z])(?i:end|suffix|eo[mst])(?![a-z]){IN_TAG}>",
    r"<tool_call\|>|<\|calls?\|>|<\|tool_response>|\[END_TOOL_REQUEST\]",
    r"<\|close\|>(?:call|tools|message)<\|sep\|>",
)

OPENER, CLOSER = regex.compile(_OPENER), regex.compile(_CLOSER)
CALL_TAG = regex.compile(r"(?i)[<\[][^<>\[\]\s]{0,40}call")
LATE_ARGUMENT = regex.compile(rf"\s*+<{IN_TAG}(?:parameter[= ]|arg_key)")
"""After a call's closer, it shows that the call closed too early."""
START = regex.compile(
    _any(
        _OPENER,
        r"""\{\s{0,40}["'](?:name|arguments)["']""",
        rf"(?m:^){_NAME}\n?<arg_key>",
        rf"\A\s*+(?:{_FENCE}\s*+)?(?:{_OPENER}|\[?\s*+(?:\{{|{_NAME}(?:[({{]|<\|)))",
    )
)
"""Where a call may begin. Text before it is plain text, whatever follows."""
BEFORE_NAME = regex.compile(
    _any(
        r"\s+",
        _OPENER,
        _SPECIAL,
        _FENCE,
        _NAMESPACE,
        r"(?:assistant|commentary|analysis|json|function|call|name|tool|to)\b",
        rf"{_NAME}(?=<\|)",  # A call's id, or a recipient that repeats the name.
        r"""<name>|[\[{<>=:."']""",
    )
)
AFTER_NAME = regex.compile(
    _any(
        r"\s+",
        _SPECIAL,
        rf"<{IN_TAG}sep{IN_TAG}>|</name>|<(?:arguments|parameters|tool_call)>",
        _FENCE,
        r'\[ARGS\]|\[CALL_ID\][\w-]+|:\d+|index="\d+"',
        r"(?:commentary|analysis|json|code|arguments|parameters)\b",
        r"""[>=:,"']""",
    )
)
AFTER_CALL = regex.compile(rf"(?:\s*(?:{_CLOSER}|[}}\]),;]|```(?!\w)|{_SURE_OPENER}(?=\s*\Z)))*+")
BROKEN_CALL = regex.compile(
    _any(
        rf"(?<![^\n]){_SURE_OPENER}(?:\n|\Z)",
        rf"{_SURE_OPENER}\s*(?:[{{\[]|<(?!/)|```|{_NAME}[<{{(])",
        rf"""{_SURE_OPENER}(?:\n\s*| name=|[=.])?["']?{_NAME}["']?>?\s*(?:[<{{(\[:]|\Z)""",
    )
)
"""An opener that is used, and not just mentioned."""
REASONING_END = regex.compile(
    r"\L<ends>",
    ends={f.reasoning[1].strip() for f in FORMATS.values() if f.reasoning and not f.preamble},
)

_DRESSED_NAME = regex.compile(
    rf"(?s)\s*(?:to=)?(?:{_NAMESPACE})?(.*?)(?::\d+|\(\)|(?<=[a-z])commentary)?\s*(?:<[|｜].*)?"
)
_STRAY = regex.compile(rf"(?:\s*(?:{_SURE_OPENER}|{_CLOSER}|[,;]))*+\s*")
_FENCE_LINE = regex.compile(r"(?m)^[ \t]*(?:```|~~~)")


def bare_name(name: str) -> str:
    """Without the markup that a template puts around a name, as in `functions.f:0`."""
    found = _DRESSED_NAME.fullmatch(name[:1000])
    return found[1] if found else name


def is_stray_markup(text: str) -> bool:
    """Whether it is only tags, such as a call's closer written twice."""
    return _STRAY.fullmatch(text) is not None


def is_in_code(before: str) -> bool:
    """Whether this text leaves a Markdown code block or span open, so that an example follows."""
    line = before.rpartition("\n")[2]
    return len(_FENCE_LINE.findall(before)) % 2 == 1 or len(regex.findall("`+", line)) % 2 == 1
