"""The built-in formats."""

from pathlib import Path

from toolrail.formats.arguments import Quoted, Tagged
from toolrail.formats.files import read_format
from toolrail.formats.format import Format

_THINK = ("<think>", "</think>")
_DEEPSEEK_STOP = "<｜end▁of▁sentence｜>"
_GLM_STOP = ("<|observation|>", "<|user|>", "<|endoftext|>")


def _dsml(name: str, section: str, space: str = "") -> Format:
    opening, closing = f"<｜DSML｜{space}", f"</｜DSML｜{space}"
    arg = f'{opening}parameter name="$key" string="$type">$value{closing}parameter>'
    return Format(
        name,
        reasoning=_THINK,
        section=(f"\n\n{opening}{section}>\n", "\n", f"\n{closing}{section}>"),
        call=f'{opening}invoke name="$name">\n$args\n{closing}invoke>',
        args=Tagged(arg, sep="\n", types="string_flag"),
        stop=_DEEPSEEK_STOP,
    )


_FAMILIES = (
    Format(
        "hermes",
        reasoning=_THINK,
        section=("", "\n", ""),
        call='<tool_call>\n{"name": "$name", "arguments": $args}\n</tool_call>',
        stop=("<|im_end|>", "<|end_of_text|>", "<|endoftext|>"),
    ),
    Format(
        "smollm2",
        section=("<tool_call>[", ", ", "]</tool_call>"),
        call='{"name": "$name", "arguments": $args}',
        empty_section=True,
        stop="<|im_end|>",
    ),
    Format(
        "qwen_xml",
        reasoning=_THINK,
        section=("", "\n", ""),
        call="<tool_call>\n<function=$name>\n$args</function>\n</tool_call>",
        args=Tagged("<parameter=$key>\n$value\n</parameter>\n", python_literals=True),
        stop=("<|im_end|>", "<|endoftext|>"),
    ),
    Format(
        "kimi_k2",
        reasoning=_THINK,
        section=("<|tool_calls_section_begin|>", "", "<|tool_calls_section_end|>"),
        call="<|tool_call_begin|>functions.$name:$index"
        "<|tool_call_argument_begin|>$args<|tool_call_end|>",
        stop="<|im_end|>",
    ),
    Format(
        "kimi_k3",
        reasoning=("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
        content=("<|open|>response<|sep|>", "<|close|>response<|sep|>"),
        section=("<|open|>tools<|sep|>", "", "<|close|>tools<|sep|>"),
        call='<|open|>call tool="$name" index="$index"<|sep|>$args<|close|>call<|sep|>',
        args=Tagged(
            '<|open|>argument key="$key" type="$type"<|sep|>$value<|close|>argument<|sep|>',
            types="type_name",
        ),
        stop="<|close|>message<|sep|><|end_of_msg|>",
    ),
    Format(
        "deepseek_v3",
        reasoning=_THINK,
        section=("<｜tool▁calls▁begin｜>", "\n", "<｜tool▁calls▁end｜>"),
        call="<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n"
        "```json\n$args\n```<｜tool▁call▁end｜>",
        stop=_DEEPSEEK_STOP,
    ),
    Format(
        "deepseek_v3_1",
        reasoning=_THINK,
        section=("<｜tool▁calls▁begin｜>", "", "<｜tool▁calls▁end｜>"),
        call="<｜tool▁call▁begin｜>$name<｜tool▁sep｜>$args<｜tool▁call▁end｜>",
        stop=_DEEPSEEK_STOP,
    ),
    _dsml("deepseek_v3_2", "function_calls"),
    _dsml("deepseek_v4", "tool_calls"),
    _dsml("deepseek_v4_1", "calls", space=" "),
    Format(
        "glm_4_5",
        reasoning=_THINK,
        section=("", "\n", ""),
        call="<tool_call>$name\n$args</tool_call>",
        args=Tagged("<arg_key>$key</arg_key>\n<arg_value>$value</arg_value>\n"),
        stop=_GLM_STOP,
    ),
    Format(
        "glm_4_7",
        reasoning=_THINK,
        call="<tool_call>$name$args</tool_call>",
        args=Tagged("<arg_key>$key</arg_key><arg_value>$value</arg_value>"),
        stop=_GLM_STOP,
    ),
    Format(
        "minimax_m2",
        reasoning=_THINK,
        section=("<minimax:tool_call>\n", "\n", "\n</minimax:tool_call>"),
        call='<invoke name="$name">\n$args</invoke>',
        args=Tagged('<parameter name="$key">$value</parameter>\n'),
        stop="[e~[",
    ),
    Format(
        "llama3_json",
        section=(("", "<|python_tag|>"), None, ""),
        call=(
            '{"name": "$name", "parameters": $args}',
            '{"type": "function", "name": "$name", "parameters": $args}',
        ),
        stop=("<|eot_id|>", "<|eom_id|>"),
    ),
    Format(
        "llama4_pythonic",
        section=(("[", "<|python_start|>["), (", ", "]["), ("]", "]<|python_end|>")),
        call="$name($args)",
        args="python",
        stop=("<|eot|>", "<|eom|>"),
    ),
    Format(
        "lfm2_pythonic",
        reasoning=_THINK,
        section=("<|tool_call_start|>[", ", ", "]<|tool_call_end|>"),
        call="$name($args)",
        args="python",
        text_after_calls=True,
        stop="<|im_end|>",
    ),
    Format(
        "mistral_array",
        section=("[TOOL_CALLS][", ", ", "]"),
        call=(
            '{"name": "$name", "arguments": $args, "id": "$id"}',
            '{"name": "$name", "arguments": $args}',
        ),
        stop="</s>",
    ),
    Format(
        "mistral_v11",
        call=("[TOOL_CALLS]$name[CALL_ID]$id[ARGS]$args", "[TOOL_CALLS]$name[ARGS]$args"),
        stop="</s>",
    ),
    Format(
        "mistral_v13",
        reasoning=("[THINK]", "[/THINK]"),
        call="[TOOL_CALLS]$name[ARGS]$args",
        stop="</s>",
    ),
    Format(
        "harmony",
        reasoning=("<|channel|>analysis<|message|>", "<|end|><|start|>assistant"),
        preamble=("<|channel|>commentary<|message|>", "<|end|><|start|>assistant"),
        content=("<|channel|>final<|message|>", ""),
        section=("", None, ""),
        call=tuple(
            f"{header}{kind}<|message|>$args"
            for header in (
                " to=functions.$name<|channel|>commentary",
                "<|channel|>commentary to=functions.$name",
            )
            for kind in (
                " json",
                " <|constrain|>json",
                " <|constrain|> json",
                "<|constrain|>json",
                "",
            )
        ),
        stop=("<|call|>", "<|return|>"),
    ),
    Format(
        "gemma4",
        reasoning=("<|channel>thought\n", "<channel|>"),
        call="<|tool_call>call:$name$args<tool_call|>",
        args=Quoted('<|"|>'),
        text_after_calls=True,
        stop=("<|tool_response>", "<turn|>"),
    ),
    Format(
        "functiongemma",
        call="<start_function_call>call:$name$args<end_function_call>",
        args=Quoted("<escape>"),
        stop=("<start_function_response>", "<end_of_turn>"),
    ),
)

FORMATS = {format.name: format for format in _FAMILIES}


def get_format(format: str | Format) -> Format:
    """By a family's name, or from a JSON file."""
    if isinstance(format, Format):
        return format
    if isinstance(format, str) and format.lower().endswith(".json"):
        return read_format(Path(format))
    if not isinstance(format, str) or format not in FORMATS:
        raise ValueError(f"unknown format {format!r}; the formats are {', '.join(FORMATS)}")
    return FORMATS[format]
