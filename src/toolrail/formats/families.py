"""The built-in formats."""

from pathlib import Path

from toolrail.formats.arguments import Quoted, Tagged
from toolrail.formats.files import read_format
from toolrail.formats.format import Format

_THINK = ("<think>", "</think>")
_DEEPSEEK_STOP = "<｜end▁of▁sentence｜>"
_NAME_AND_ARGUMENTS = '{"name": "$name", "arguments": $args}'
_MUSE_NEXT = "<|eom|><|start|>assistant"
_SOLAR_NEXT = "<|end|><|begin|>assistant"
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


def _cohere(name: str, text: str) -> Format:
    return Format(
        name,
        reasoning=("<|START_THINKING|>", "<|END_THINKING|>"),
        content=(f"<|START_{text}|>", ""),
        section=("<|START_ACTION|>[\n    ", ",\n    ", "\n]<|END_ACTION|>"),
        call='{"tool_call_id": "$index", "tool_name": "$name", "parameters": $args}',
        stop=("<|END_OF_TURN_TOKEN|>", f"<|END_{text}|><|END_OF_TURN_TOKEN|>"),
    )


def _gigachat(name: str, opener: str) -> Format:
    stop = ("<|message_sep|>\n\n</s>", "</s>")
    return Format(name, section=(opener, None, ""), call=_NAME_AND_ARGUMENTS, stop=stop)


def _inkling(name: str, header: str = "") -> Format:
    """`header` opens each block, where the prompt doesn't open the first."""
    next_block = "<|end_message|>" + ("" if header else "<|message_model|>")
    return Format(
        name,
        reasoning=(f"{header}<|content_thinking|>", next_block),
        preamble=(f"{header}<|content_text|>", next_block),
        content=(f"{header}<|content_text|>", ""),
        section=("", next_block, ""),
        call=header + '$recipient<|content_invoke_tool_json|>{"name":"$name","args":$args}',
        stop="<|end_message|><|content_model_end_sampling|>",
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
        call=_NAME_AND_ARGUMENTS,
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
        call=('{"name": "$name", "arguments": $args, "id": "$id"}', _NAME_AND_ARGUMENTS),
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
    Format(
        "apertus",
        reasoning=("<|inner_prefix|>", "<|inner_suffix|>"),
        section=("<|tools_prefix|>[", ", ", "]"),
        call='{"$name": $args}',
        stop=("<|tools_suffix|>", "<|assistant_end|>"),
    ),
    Format(
        "apriel",
        reasoning=("Here are my reasoning steps:\n", "[BEGIN FINAL RESPONSE]"),
        section=("<tool_calls>[", ", ", "]</tool_calls>"),
        call=(_NAME_AND_ARGUMENTS, '{"name": "$name", "arguments": $args, "id": "$id"}'),
        stop=("<|end|>", "[END FINAL RESPONSE]<|end|>", "[END FINAL RESPONSE]\n<|end|>"),
    ),
    _cohere("cohere_command", "RESPONSE"),
    _cohere("cohere_moe", "TEXT"),
    Format(
        "functionary_v3_1",
        call="<function=$name>$args</function>",
        stop=("<|eom_id|>", "<|eot_id|>"),
    ),
    _gigachat("gigachat_3", "<|message_sep|>\n\nfunction call<|role_sep|>\n"),
    _gigachat("gigachat_3_1", "<|function_call|>"),
    Format(
        "granite_3",
        reasoning=_THINK,
        section=("<|tool_call|>[", ", ", "]"),
        call=_NAME_AND_ARGUMENTS,
        stop="<|end_of_text|>",
    ),
    Format(
        "hunyuan_v3",
        reasoning=("<think:opensource>", "</think:opensource>"),
        section=("<tool_calls:opensource>\n", "\n", "\n</tool_calls:opensource>"),
        call="<tool_call:opensource>$name<tool_sep:opensource>\n$args</tool_call:opensource>",
        args=Tagged(
            "<arg_key:opensource>$key</arg_key:opensource>\n"
            "<arg_value:opensource>$value</arg_value:opensource>\n"
        ),
        stop="<｜hy_eos:opensource｜>",
    ),
    _inkling("inkling"),
    _inkling("inkling_2", header="<|message_model|>"),
    Format(
        "k2_horizon",
        reasoning=("<ifm|think>", "</ifm|think>"),
        section=("<ifm|tool_calls>\n", "\n", "\n</ifm|tool_calls>"),
        call="<ifm|tool_call>$name\n$args</ifm|tool_call>",
        args=Tagged("<ifm|arg_key>$key</ifm|arg_key>\n<ifm|arg_value>$value</ifm|arg_value>\n"),
        stop="<|ifm|im_end|>",
    ),
    Format(
        "minicpm5",
        reasoning=_THINK,
        section=("", "\n", ""),
        call='<function name="$name">$args</function>',
        args=Tagged('<param name="$key">$value</param>', python_literals=True, cdata=True),
        stop="<|im_end|>",
    ),
    Format(
        "minimax_m1",
        reasoning=_THINK,
        section=("<tool_calls>\n", "\n", "\n</tool_calls>"),
        call=_NAME_AND_ARGUMENTS,
        stop="<end_of_sentence>",
    ),
    Format(
        "muse",
        reasoning=(" to=self<|message|>", _MUSE_NEXT),
        preamble=(" to=commentary<|message|>", _MUSE_NEXT),
        content=(" to=user<|message|>", ""),
        section=("", _MUSE_NEXT, ""),
        call=" to=$recipient<|message|><atem:function_calls>\n"
        '<atem:invoke name="$name">\n$args</atem:invoke>\n</atem:function_calls>',
        args=Tagged('<atem:parameter name="$key">$value</atem:parameter>\n'),
        stop="<|eot|>",
    ),
    Format(
        "nemotron_v2",
        reasoning=_THINK,
        section=("<TOOLCALL>[", ", ", "]</TOOLCALL>"),
        call=_NAME_AND_ARGUMENTS,
        stop="<SPECIAL_12>",
    ),
    Format(
        "olmo3",
        reasoning=_THINK,
        section=("<function_calls>", "\n", "</function_calls>"),
        call="$name($args)",
        args="python",
        stop=("<|im_end|>", "<|endoftext|>"),
    ),
    Format(
        "seed_oss",
        reasoning=("<seed:think>", "</seed:think>"),
        section=("", "\n", ""),
        call="<seed:tool_call>\n<function=$name>\n$args</function>\n</seed:tool_call>",
        args=Tagged("<parameter=$key>$value</parameter>\n", python_literals=True),
        stop="<seed:eos>",
    ),
    Format(
        "solar_open",
        reasoning=("<|think|>", _SOLAR_NEXT),
        preamble=("<|content|>", _SOLAR_NEXT),
        content=("<|content|>", ""),
        section=("<|tool_calls|>", "", ""),
        call="<|tool_call:begin|>$id<|tool_call:name|>$name"
        "<|tool_call:args|>$args<|tool_call:end|>",
        stop=("<|calls|>", "<|flush|>", "<|end|><|flush|>"),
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
