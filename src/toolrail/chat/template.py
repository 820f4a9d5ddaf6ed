"""A model's chat template, and what it can render, found by trying."""

from __future__ import annotations

import functools
import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal

from toolrail.chat.limits import CONTRASTS, LONG_KEY, Shows

Json = dict[str, Any]

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


@dataclass(frozen=True, slots=True)
class Abilities:
    """What a template renders by itself. By default, only user and assistant in turn."""

    system: bool = False
    late_system: bool = False
    repeated_roles: bool = False
    tools: bool = False
    shows_keyword: Shows | None = None
    """None if it prints schemas whole."""
    added_tools: bool = False
    """A system message can carry `tools`."""
    arguments: Literal["object", "text"] | None = None
    """The form in which it takes a call's arguments; None if it drops calls or their results."""
    no_text: Literal[""] | None = ""
    """The content that it wants in a message that has only calls."""
    text_with_calls: bool = False
    reasoning_with_text_and_calls: bool = False
    parallel_calls: bool = False


class TemplateError(ValueError):
    """The template refused the conversation, or broke on it."""


class _NumberAliases:
    """Jinja's `tojson` takes no Decimal, so each goes through the template as an integer."""

    PREFIX = f"8{secrets.randbelow(10**24):024}"
    ALIAS = re.compile(rf"{PREFIX}(\d{{9}})")

    def __init__(self) -> None:
        self._spellings: list[str] = []

    def hidden(self, value: Any) -> Any:
        return _swap_decimals(value, self._alias)

    def _alias(self, number: Decimal) -> int:
        self._spellings.append(str(number))
        return int(f"{self.PREFIX}{len(self._spellings) - 1:09}")

    def restored(self, text: str) -> str:
        return self.ALIAS.sub(lambda found: self._spellings[int(found[1])], text)


def _swap_decimals(value: Any, swap: Callable[[Decimal], object]) -> Any:
    if isinstance(value, dict):
        return {key: _swap_decimals(item, swap) for key, item in value.items()}
    if isinstance(value, list):
        return [_swap_decimals(item, swap) for item in value]
    return swap(value) if isinstance(value, Decimal) else value


class Template:
    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise ValueError(
                "it has no chat template; give one with --chat-template "
                "(llama.cpp's models/templates has ports for DeepSeek V3.2, V4 and Kimi K3)"
            )
        self._tokenizer = tokenizer
        self.source: str = tokenizer.get_chat_template(tools=[PROBE_TOOL])
        self._reply_defaults: Json = {}
        if not self._try([ASK, REPLY, ASK]):  # Some insist on a reply's reasoning, even if empty.
            self._reply_defaults = reasoning_fields("")
        self.abilities = self._find_abilities()
        self.efforts = [e for e in EFFORTS if self._try([ASK], options={"reasoning_effort": e})]

    def render(
        self,
        messages: Sequence[Json],
        tools: Sequence[Json] = (),
        options: Mapping[str, Any] | None = None,
    ) -> str:
        messages = [self._reply_defaults | m if m["role"] == "assistant" else m for m in messages]
        numbers = _NumberAliases()
        try:
            text = self._tokenizer.apply_chat_template(
                numbers.hidden(list(messages)),
                tools=numbers.hidden(list(tools)) or None,
                tokenize=False,
                add_generation_prompt=True,
                **_swap_decimals(dict(options or {}), float),
            )
        except Exception as error:  # A template is a program, and can fail in any way.
            raise TemplateError(str(error) or type(error).__name__) from error
        return numbers.restored(str(text))

    def probe_calls(self) -> str:
        """A conversation with tools and calls, rendered: evidence of the model's format."""
        calls = 2 if self.abilities.parallel_calls else 1
        return self._try(_exchange(self.abilities, calls=calls), [PROBE_TOOL])

    def _try(
        self, messages: Sequence[Json], tools: Sequence[Json] = (), options: Json | None = None
    ) -> str:
        try:
            return self.render(messages, tools, options)
        except TemplateError:
            return ""

    def _shows(self, messages: Sequence[Json], *texts: str) -> bool:
        """Whether the rendered messages hold all the texts, in order."""
        rest = self._try(messages, [PROBE_TOOL]) or self._try(messages)
        for text in texts:
            _, found, rest = rest.partition(text)
            if not found:
                return False
        return True

    def _find_abilities(self) -> Abilities:
        rule = {"role": "system", "content": "probe_rule"}
        added = {"role": "system", "content": "", "tools": [PROBE_TOOL]}
        calls = self._find_call_abilities()
        # Some templates take a late system message after a reply, but not after a result.
        before_rule = [[ASK], [ASK, REPLY], *([_exchange(calls)] if calls.arguments else [])]
        start = self._try([ASK, REPLY, ASK], [PROBE_TOOL]).partition("probe_reply")[0]
        keeps_start = self._try([ASK, REPLY, rule, ASK], [PROBE_TOOL]).startswith(start)
        # Some print the first one only when the user spoke last.
        after_rule = [[ASK], *([_exchange(calls)] if calls.arguments else [])]
        limit = {"type": "integer", "maximum": 8642}
        referring = {"properties": {"key": {"$ref": "#/$defs/a"}}, "$defs": {"a": limit}}
        whole = all("8642" in self._declare(s) for s in (referring, {"properties": {"key": limit}}))
        return replace(
            calls,
            system=all(self._shows([rule, *after], "probe_rule") for after in after_rule),
            shows_keyword=None if whole else functools.lru_cache(4096)(self._shows_keyword),
            late_system=keeps_start
            and all(
                self._shows([*before, rule, ASK], "probe_ask", "probe_rule", "probe_ask")
                for before in before_rule
            ),
            repeated_roles=self._shows([ASK, ASK, REPLY, REPLY, ASK], *["probe_reply"] * 2),
            tools="probe_purpose" in self._try([ASK], [PROBE_TOOL]),
            added_tools="probe_purpose"
            in self._try([ASK, REPLY, added, ASK]).partition("probe_reply")[2],
        )

    def _declare(self, parameters: Json) -> str:
        function = {**PROBE_TOOL["function"], "parameters": {"type": "object", **parameters}}
        return self._try([ASK], [{**PROBE_TOOL, "function": function}])

    def _shows_keyword(self, types: tuple[str, ...], keyword: str) -> bool:
        def nest(types: Sequence[str], value: Any) -> Json:
            schema: Json = {"type": types[0]} if types[0] else {}
            inner = nest(types[1:], value) if types[1:] else {"type": "string", "description": ""}
            if types[0] in ("object", "array"):
                schema |= (
                    {"items": inner} if types[0] == "array" else {"properties": {LONG_KEY: inner}}
                )
            return {"description": "", **schema, **({} if types[1:] else {keyword: value})}

        one, other = (self._declare(nest(types, value)) for value in CONTRASTS[keyword])
        return one != other

    def _find_call_abilities(self) -> Abilities:
        for form in CALL_FORMS:
            rendered = self._try(_exchange(form), [PROBE_TOOL])
            # Given the wrong form, a template may print Python's notation or quote the JSON again.
            garbled = "{'probe_key'" in rendered or '\\"probe_key' in rendered
            if garbled or "probe_value0" not in rendered or "probe_result0" not in rendered:
                continue
            text: Json = {"content": "probe_text"}
            reasoned = text | reasoning_fields("probe_thought")
            return replace(
                form,
                text_with_calls=self._shows(_exchange(form, text), "probe_value0"),
                reasoning_with_text_and_calls=self._shows(
                    _exchange(form, reasoned), "probe_value0"
                ),
                parallel_calls=self._shows(
                    _exchange(form, calls=2), "probe_value0", "probe_value1"
                ),
            )
        return Abilities()


def reasoning_fields(reasoning: str) -> Json:
    """Templates know an old turn's reasoning by one of three names."""
    return dict.fromkeys(("reasoning_content", "reasoning", "thinking"), reasoning)


ASK: Json = {"role": "user", "content": "probe_ask"}
REPLY: Json = {"role": "assistant", "content": "probe_reply"}
PROBE_TOOL: Json = {
    "type": "function",
    "function": {
        "name": "probe_tool",
        "description": "probe_purpose",
        "parameters": {
            "type": "object",
            "properties": {"probe_key": {"type": "string", "description": "A key."}},
            "required": ["probe_key"],
        },
    },
}
CALL_FORMS = (
    Abilities(arguments="object"),
    Abilities(arguments="text"),
    Abilities(arguments="object", no_text=None),
    Abilities(arguments="text", no_text=None),
)


def _exchange(form: Abilities, extra: Json | None = None, calls: int = 1) -> list[Json]:
    """A question, calls and their results."""
    made, results = [], []
    for i in range(calls):
        arguments = {"probe_key": f"probe_value{i}", "probe_more": "probe_other"}
        given = json.dumps(arguments) if form.arguments == "text" else arguments
        function = {"name": "probe_tool", "arguments": given}
        made.append({"id": f"call0000{i}", "type": "function", "function": function})
        result = {"role": "tool", "name": "probe_tool", "content": f"probe_result{i}"}
        results.append({**result, "tool_call_id": f"call0000{i}"})
    turn = {"role": "assistant", "content": form.no_text, "tool_calls": made, **(extra or {})}
    return [ASK, turn, *results]
