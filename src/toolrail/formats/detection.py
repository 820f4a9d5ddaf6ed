"""Which format a model writes its calls in, from its chat template, vocabulary and name.

The template is the best evidence: vocabularies keep the markers of earlier generations.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from toolrail.formats.derivation import derive_format
from toolrail.formats.format import Format

# A format is recognised by all of its patterns, in a rendered call or in a template's source.
# The first that fits wins. Each asks for the call's syntax, since others borrow the markers.
_SIGNATURES: tuple[tuple[str, ...], ...] = (
    ("kimi_k3", r"<\|open\|>", r"<\|sep\|>", r"\bargument\b"),
    ("kimi_k2", r"<\|tool_calls_section_begin\|>", r"<\|tool_call_argument_begin\|>"),
    ("deepseek_v4_1", "<｜DSML｜ calls>"),
    ("deepseek_v4", "<｜DSML｜tool_calls>"),
    ("deepseek_v3_2", "<｜DSML｜function_calls>"),
    ("deepseek_v3", "<｜tool▁call▁begin｜>", "(?s)<｜tool▁sep｜>.{0,200}```json"),
    ("deepseek_v3_1", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>"),
    ("minimax_m2", "<minimax:tool_call>", "<invoke name=", "<parameter name="),
    ("apertus", r"<\|tools_prefix\|>", r"<\|tools_suffix\|>"),
    ("apriel", r'<tool_calls>\[\s*\{"name"', r"BEGIN FINAL RESPONSE|<\|begin_assistant\|>"),
    ("cohere_moe", r"<\|START_ACTION\|>", '"tool_name"', r"_TEXT\|>"),
    ("cohere_command", r"<\|START_ACTION\|>", '"tool_name"'),
    ("gigachat_3_1", r"<\|function_call\|>", r"<\|role_sep\|>"),
    ("gigachat_3", "function call", r"<\|role_sep\|>", r"<\|message_sep\|>"),
    ("granite_3", r"<\|tool_call\|> followed by a JSON list", r"<\|start_of_role\|>"),
    ("hunyuan_v3", "<tool_sep", "<arg_key", ":opensource"),
    (
        "inkling",  # Its prompt opens the first block, and it writes even an empty text.
        r"<\|content_invoke_tool_json\|>",
        r"(generation_prompt\W*|<\|content_text\|><\|end_message\|>)<\|message_model\|>",
    ),
    ("inkling_2", r"<\|content_invoke_tool_json\|>"),
    ("k2_horizon", r"<ifm\|tool_call>", r"<ifm\|arg_key>"),
    ("minicpm5", '<function name="', '<param name="'),
    ("minimax_m1", r'<tool_calls>\s*\{"name"', "<end_of_sentence>"),
    ("muse", "<atem:function_calls>", "<atem:invoke name=", " to="),
    ("nemotron_v2", r'<TOOLCALL>\[\{+"name"'),
    ("olmo3", r"(?s)<function_calls>\w+\(|<functions>.*<function_calls>", r"<\|im_start\|>"),
    ("seed_oss", "<seed:tool_call>", "<function=", "<parameter="),
    ("solar_open", r"<\|tool_call:begin\|>", r"<\|tool_call:args\|>"),
    ("glm_4_5", "<tool_call>", "<arg_key>", r"</arg_key>\n|\n<arg_value>"),
    ("glm_4_7", "<tool_call>", "<arg_key>", "<arg_value>"),
    ("qwen_xml", "<tool_call>", "<function=", "<parameter="),
    ("functionary_v3_1", "<function=", "</function>", r"<\|eom_id\|>"),
    ("gemma4", r"<\|tool_call>", "call:"),
    ("functiongemma", "<start_function_call>", "call:"),
    ("harmony", r"<\|channel\|>", r"<\|message\|>", r"to=", r"functions\."),
    ("lfm2_pythonic", r"<\|tool_call_start\|>\s*\["),
    ("mistral_v11", r"\[TOOL_CALLS\]", r"\[CALL_ID\]", r"\[ARGS\]"),
    ("mistral_v13", r"\[TOOL_CALLS\]", r"\[ARGS\]"),
    ("mistral_array", r"\[TOOL_CALLS\] ?\["),
    ("smollm2", r'<tool_call>\s*\[\s*\{"name"'),
    ("hermes", r'(?s)<tool_call>.{0,300}\{\s*"name":', '"arguments":', r"(?s)\A(?!.*<tool_calls>)"),
    ("llama4_pythonic", r"<\|header_(start|end)\|>"),
    (
        "llama3_json",
        r"<\|eo[tm]_id\|>",
        r'\{("type": "function", )?"name": [^{}]{0,200}"parameters": ',
    ),
)

# For templates that leave calls out, but still show whose they are.
_LINEAGES: tuple[tuple[str, ...], ...] = (
    ("lfm2_pythonic", r"<\|tool_list_start\|>|List of tools: \[", r"<\|im_start\|>"),
    ("hermes", "named SmolLM", "<think>"),
    ("smollm2", "named SmolLM"),
    ("llama3_json", r"<\|start_header_id\|>", r"<\|eot_id\|>"),
)

# For models without either: the added tokens that a format needs, and a pattern for the model's
# name where generations share those tokens.
_VOCABULARIES: tuple[tuple[str, tuple[str, ...], str], ...] = (
    ("kimi_k3", ("<|open|>", "<|close|>", "<|sep|>"), ""),
    ("kimi_k2", ("<|tool_calls_section_begin|>",), ""),
    ("deepseek_v3_1", ("<｜tool▁sep｜>",), r"v3[._-](1|2-exp)(?!\d)"),
    ("deepseek_v4_1", ("｜DSML｜",), r"v4[._-]1(?![\db])"),
    ("deepseek_v3_2", ("｜DSML｜",), r"v3[._-]2(?!\d)"),
    ("deepseek_v4", ("｜DSML｜",), "v4"),
    ("deepseek_v4", ("｜DSML｜", "<｜latest_reminder｜>"), ""),
    ("deepseek_v3_2", ("｜DSML｜",), ""),
    ("deepseek_v3", ("<｜tool▁sep｜>",), "v3|r1"),
    ("minimax_m2", ("<minimax:tool_call>",), ""),
    ("glm_4_5", ("<arg_key>",), r"glm-?4[._][56]"),
    ("glm_4_7", ("<arg_key>",), r"glm-?(4[._]7|5)"),
    ("gemma4", ("<|tool_call>", '<|"|>'), ""),
    ("functiongemma", ("<start_function_call>",), ""),
    ("harmony", ("<|channel|>", "<|call|>"), ""),
    ("lfm2_pythonic", ("<|tool_call_start|>",), ""),
    ("mistral_v11", ("[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"), "2506"),
    ("mistral_v13", ("[TOOL_CALLS]", "[ARGS]"), ""),
    ("mistral_array", ("[TOOL_CALLS]",), ""),
    ("qwen_xml", ("<tool_call>",), r"qwen3(-coder|[._][5-9](?![\db]))"),
    ("hermes", ("<tool_call>", "<|im_start|>"), ""),
    ("hermes", ("<tool_call>", "<|start_of_role|>"), ""),
    ("hermes", ("<tool_call>",), "qwen|qwq|hermes|granite|smollm3"),
    ("smollm2", (), "smollm-?2"),
    ("llama4_pythonic", ("<|header_start|>", "<|eot|>"), ""),
    ("llama3_json", ("<|start_header_id|>", "<|python_tag|>"), ""),
)

_WRITES_CALLS = re.compile(r"tool_calls|function_call|<tool_call>")
_DSML_VARIABLE = re.compile(r"""<["']\s*[+~]\s*dsml\w*\s*[+~]\s*["']""", re.IGNORECASE)
_LITERAL_JOINT = re.compile(r"""["']\s*(?:[+~]|-?\}\}\s*\{\{-?)\s*["']""")


def detect_format(
    template: str | None,
    *,
    added_tokens: Collection[str] = (),
    model_name: str = "",
    probe: str | None = None,
    response_template: Mapping[str, Any] | None = None,
    end_token: str = "",
) -> str | Format:
    """The model's format or its name, or ValueError: a wrong guess would fight the model.

    `probe` is a conversation with calls, as the template renders it.
    """
    source = _as_output(template or "")
    found = _first_fit(_SIGNATURES, probe or "") or _first_fit(_SIGNATURES, source)
    if found:
        return found
    subject = model_name or "this model"
    if response_template and "tool_calls" in response_template.get("fields", ()):
        try:
            return derive_format(response_template, probe or "", end_token)
        except ValueError as fault:
            raise _unknown(f"the response_template of {subject} gives no format: {fault}") from None
    if _WRITES_CALLS.search(source):
        raise _unknown(f"the chat template of {subject} writes tool calls in an unknown syntax")
    found = _from_vocabulary(frozenset(added_tokens), model_name) or _first_fit(_LINEAGES, source)
    if found:
        return found
    lack = "has a chat template that shows no tool calls" if template else "has no chat template"
    raise _unknown(f"{subject} {lack}, and its vocabulary and name don't tell their format")


def _as_output(template: str) -> str:
    """Undo the commonest ways in which a template's source differs from what it prints."""
    source = _DSML_VARIABLE.sub("<｜DSML｜", template)
    source = _LITERAL_JOINT.sub("", source)
    return source.replace("\\n", "\n").replace('\\"', '"')


def _first_fit(rules: tuple[tuple[str, ...], ...], text: str) -> str | None:
    for name, *patterns in rules:
        if all(re.search(pattern, text) for pattern in patterns):
            return name
    return None


def _from_vocabulary(added_tokens: frozenset[str], model_name: str) -> str | None:
    for name, markers, name_pattern in _VOCABULARIES:
        if added_tokens.issuperset(markers) and re.search(name_pattern, model_name.lower()):
            return name
    return None


def _unknown(reason: str) -> ValueError:
    names = ", ".join(sorted(name for name, *_ in _SIGNATURES))
    return ValueError(
        f"{reason}. Choose the tool-call format with --format, one of: {names}; "
        "or describe it in a JSON file and pass that"
    )
