"""The string formats of JSON Schema, as regular expressions written from their RFCs."""

from __future__ import annotations

import re
from functools import cache, partial
from typing import NamedTuple

from toolrail.schema.patterns.dfa import Dfa
from toolrail.schema.patterns.language import Language
from toolrail.schema.patterns.limits import PatternError, Work
from toolrail.schema.patterns.parser import parse
from toolrail.schema.patterns.regexes import compiles_in_python
from toolrail.schema.patterns.subsets import to_dfa
from toolrail.schema.patterns.tree import Anchor, Dialect, concat

_HEX = "[0-9A-Fa-f]"
_ANYTHING = "[^]*"

# RFC 3339. Year 0000 and leap seconds are left out, since common validators refuse them.
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_DATE = (
    "((?!0000)[0-9]{4}-"
    "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    f"|([0-9]{{2}}{_FOURTH}|{_FOURTH}00)-02-29)"
)
_HOUR_MINUTE = "([01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_HOUR_MINUTE}:[0-5][0-9](\.[0-9]+)?([Zz]|[+-]{_HOUR_MINUTE})"
_LOOSE_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_LOOSE_TIME = r"[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?([Zz]|[+-][0-9]{2}(:?[0-9]{2})?)?"

# RFC 3339, appendix A: a unit may be followed only by the next smaller one.
_DURATION_TIME = "T(nH(nM(nS)?)?|nM(nS)?|nS)"
_DURATION = f"P((nY(nM(nD)?)?|nM(nD)?|nD)({_DURATION_TIME})?|{_DURATION_TIME}|nW)".replace(
    "n", "[0-9]+"
)

# ISO 8601 as programs commonly read it: seconds, offsets and any unit of a duration are optional.
_LOCAL_TIME = rf"{_HOUR_MINUTE}(:[0-5][0-9](\.[0-9]+)?)?"
_ISO_TIME = f"{_LOCAL_TIME}([Zz]|[+-]([01][0-9]|2[0-3]):?[0-5][0-9])?"
_ISO_DURATION = r"-?P(?!$)(nY)?(nM)?(nW)?(nD)?(T(?!$)(nH)?(nM)?(n(\.n)?S)?)?".replace(
    "n", "[0-9]{1,6}"
)

_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_HEXTET = f"{_HEX}{{1,4}}"


def _ipv6() -> str:
    """RFC 4291: eight groups, of which `::` stands for one or more and IPv4 for the last two."""
    groups = f"({_HEXTET}:)"
    # What may precede the last two groups, which all these forms then share.
    heads = [f"{groups}{{6}}", f"::{groups}{{0,5}}"]
    heads += (f"{groups}{{{before}}}:{groups}{{0,{5 - before}}}" for before in range(1, 6))
    return (
        f"(({'|'.join(heads)})({_HEXTET}:{_HEXTET}|{_IPV4})"
        f"|({groups}{{1,6}}|:):{_HEXTET}|({groups}{{1,7}}|:):)"
    )


_IPV6 = _ipv6()

# RFC 1123. In a host name, hyphens in a label's third and fourth places call for valid Punycode,
# which isn't regular. RFC 5321 asks no such thing of an address's domain.
_LABEL = "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_DOMAIN = rf"({_LABEL}\.)*{_LABEL}"
_HOSTNAME = rf"(?!(.*\.)?[^.]{{2}}--){_DOMAIN}"

# Lower-case letters that IDNA 2008 allows in any context, in labels too short to overflow Punycode.
_LATIN = "a-z0-9ß-öø-ÿ"
_IDN_LABEL = (
    f"((?![^.]{{2}}--)[{_LATIN}]([{_LATIN}-]{{0,18}}[{_LATIN}])?"
    "|[а-я]{1,20}|[ぁ-ゖァ-ヺ一-龥가-힣]{1,10})"
)
_IDN_HOSTNAME = rf"({_HOSTNAME}|({_IDN_LABEL}\.){{0,3}}{_IDN_LABEL})"

_UCS = r"\xa0-\u200d\u2010-\u2029\u202f-\ud7ff\uf900-\ufdcf\ufdf0-\uffef" + "".join(
    rf"\u{{{plane:x}0000}}-\u{{{plane:x}fffd}}" for plane in range(1, 4)
)


def _email(letters: str, host: str) -> str:
    """RFC 5321: dotted atoms or a quoted string, then a host or a bracketed address."""
    atom = f"[A-Za-z0-9!#$%&'*+/=?^_`{{|}}~{letters}-]+"
    local = rf'(?=[^@]{{1,64}}@)({atom}(\.{atom})*)|"[ !#-\[\]-~]{{1,62}}"'
    return rf"({local})@({host}|\[({_IPV4}|IPv6:{_IPV6})\])"


def _uri(letters: str, *, relative: bool) -> str:
    """RFC 3986, and RFC 3987 when given more letters."""

    def char(extra: str) -> str:
        return f"([A-Za-z0-9._~!$&'()*+,;={letters}{extra}-]|%{_HEX}{_HEX})"

    future = rf"v{_HEX}+\.[A-Za-z0-9._~!$&'()*+,;=:-]+"
    authority = rf"({char(':')}*@)?(\[({_IPV6}|{future})\]|{char('')}*)(:[0-9]*)?"
    scheme = "([A-Za-z][A-Za-z0-9+.-]*:)"
    path = f"{char(':@/')}*"
    forms = [f"{scheme}{'?' if relative else ''}//{authority}(/{path})?", f"{scheme}(?!//){path}"]
    if relative:  # A colon in the first segment would make it a scheme.
        forms.append(f"(?!//){char('@')}*(/{path})?")
    return rf"({'|'.join(forms)})(\?{char(':@/?')}*)?(#{char(':@/?')}*)?"


# RFC 6570, without the operators that it reserves.
_VARIABLE = rf"[A-Za-z0-9_](\.?([A-Za-z0-9_]|%{_HEX}{_HEX}))*(:[1-9][0-9]{{0,2}}|\*)?"
_URI_TEMPLATE = (
    rf"([!#$&-;=?-\[\]_a-z~{_UCS}]|%{_HEX}{_HEX}|\{{[+#./;?&]?{_VARIABLE}(,{_VARIABLE})*\}})*"
)

_POINTER = "(/([^~/]|~[01])*)*"
# Python's jsonschema refuses a digit after any zero, so 100 levels up is left out.
_RELATIVE_POINTER = f"(0|[1-9]+0?)(#|{_POINTER})"


def _regex(depth: int) -> str:
    """Syntax that ECMA-262 and Python both compile. Nesting isn't regular, so it is bounded."""
    escape = r"\\[dDsSwWfnrtv$()*+./?\[\\\]^{|}]"
    ranges = "a-[f-z]|A-[F-Z]|0-[1-9]|1-[1-9]"
    members = rf"\[\^?(-?({ranges}|[^\[\\\]^-]|{escape}|\\-)+-?)\]"
    counts = r"\{([0-9]{1,3},?|[01],[1-9][0-9]{0,2}|[2-9],[1-9][0-9]{1,2}"
    counts += "".join(f"|{low},[{low}-9]" for low in range(2, 10)) + r")\}"
    atom = rf"[^$()*+?\[\\\]^{{|}}]|{escape}|{members}"
    if depth:
        atom += rf"|\((\?:)?{_regex(depth - 1)}\)"
    return rf"(({atom})(([*+?]|{counts})\??)?|[$^|]|\\[bB])*"


class _Format(NamedTuple):
    generated: str
    loosest: str
    """A superset of what any validator that checks the format accepts, less a final newline."""
    max_length: int | None = None
    how: str = ""


_LOOSE_URI = rf"[A-Za-z][A-Za-z0-9+.-]*:{_ANYTHING}"
_LOOSE_HOSTNAME = r"[A-Za-z0-9._\x80-\u{10ffff}-]+"
_NO_PUNYCODE = "Punycode (xn--) labels are left out"
_NO_RARE_LETTERS = "private-use and direction-changing characters are left out"
_SAFE_LABELS = "labels beyond ASCII are short, lower-case, and Latin-1, Cyrillic or CJK"

_FORMATS = {
    "date": _Format(_DATE, _LOOSE_DATE),
    "time": _Format(_TIME, _LOOSE_TIME),
    "date-time": _Format(f"{_DATE}[Tt]{_TIME}", rf"{_LOOSE_DATE}[Tt\s]{_LOOSE_TIME}"),
    "duration": _Format(_DURATION, "[+-]?P[0-9A-Za-z.,:+-]+"),
    # The standard lacks these five, which Python's types and many patterns need.
    "time-local": _Format(_LOCAL_TIME, _ANYTHING),
    "date-time-local": _Format(f"{_DATE}[Tt ]{_LOCAL_TIME}", _ANYTHING),
    "iso-time": _Format(_ISO_TIME, _ANYTHING),
    "iso-date-time": _Format(f"{_DATE}([Tt ]{_ISO_TIME})?", _ANYTHING),
    "iso-duration": _Format(_ISO_DURATION, _ANYTHING),
    "email": _Format(_email("", _DOMAIN), f"{_ANYTHING}@{_ANYTHING}", 254),
    "idn-email": _Format(
        _email(_UCS, _IDN_HOSTNAME), f"{_ANYTHING}@{_ANYTHING}", 254, _SAFE_LABELS
    ),
    "hostname": _Format(_HOSTNAME, _LOOSE_HOSTNAME, 253, _NO_PUNYCODE),
    "idn-hostname": _Format(_IDN_HOSTNAME, _LOOSE_HOSTNAME, 253, _SAFE_LABELS),
    "ipv4": _Format(_IPV4, r"[0-9]{1,3}(\.[0-9]{1,3}){3}"),
    "ipv6": _Format(_IPV6, f"{_HEX}*:{_HEX}*:[0-9A-Fa-f:.]*(%{_ANYTHING})?"),
    "uri": _Format(_uri("", relative=False), _LOOSE_URI),
    "uri-reference": _Format(_uri("", relative=True), "[!-~]*"),
    "iri": _Format(_uri(_UCS, relative=False), _LOOSE_URI, how=_NO_RARE_LETTERS),
    "iri-reference": _Format(_uri(_UCS, relative=True), r"[^\0- ]*", how=_NO_RARE_LETTERS),
    "uri-template": _Format(_URI_TEMPLATE, _ANYTHING),
    "uuid": _Format(
        f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
        "(urn:uuid:)?[^]{8}(-[^]{4}){3}-[^]{12,}",
    ),
    "json-pointer": _Format(_POINTER, _POINTER),
    "relative-json-pointer": _Format(
        _RELATIVE_POINTER, rf"[0-9\x80-\u{{10ffff}}]+([+-][0-9]+)?(#|{_POINTER})"
    ),
    "regex": _Format(
        _regex(3), _ANYTHING, how="only common syntax is generated, with groups up to three deep"
    ),
}

_PYTHON_ONLY = re.compile(r"\\[aAzZNU]|(?<!\\)\(\?[^:=!<]")


def format_language(name: str) -> Language | None:
    """The texts of a standard format, or None for a name that the standard doesn't define."""
    return _language(name) if name in _FORMATS else None


def format_matches(name: str, text: str) -> bool:
    """Whether the text has the format. As in the standard, an unknown format accepts all."""
    if name == "regex":
        return _is_regex(text)
    return name not in _FORMATS or _language(name).matches(text)


@cache
def _language(name: str) -> Language:
    generated, loosest, max_length, how = _FORMATS[name]
    upper = partial(_compile, rf"({loosest})\n?")
    return Language(_compile(generated), 0, max_length, how, upper)


@cache
def _compile(source: str) -> Dfa:
    return to_dfa(concat(Anchor.START, parse(source), Anchor.END), Dialect.ECMA, Work())


def _is_regex(text: str) -> bool:
    try:
        parse(text)
    except PatternError:
        return False
    return compiles_in_python(text) and not _PYTHON_ONLY.search(text.replace("\\\\", ""))
