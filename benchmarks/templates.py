"""How many tool-calling chat templates are detected, and read back the calls that they write.

python benchmarks/templates.py FOLDER...
"""

import json
import re
import sys
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import toolrail
from toolrail.chat.conversation import Assistant, Conversation, ToolCall, ToolResult, User
from toolrail.chat.errors import RequestError
from toolrail.chat.prompt import Prompter
from toolrail.chat.template import ASK, PROBE_TOOL, Template
from toolrail.schema import read_tools

ARGUMENTS = {"city": 'Oslo <"N">\né', "days": 3, "metric": True, "parts": ["rain", "wind"]}
TYPES = {"city": "string", "days": "integer", "metric": "boolean", "parts": "array"}
PROPERTIES = {key: {"type": kind, "description": f"The {key}."} for key, kind in TYPES.items()}
PROPERTIES["parts"]["items"] = {"type": "string"}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
TOOLS = [{"name": "weather", "description": "The forecast.", "parameters": PARAMETERS}]
CALLS = [toolrail.Call("weather", ARGUMENTS), toolrail.Call("weather", {"city": "Rome"})]
BYTES = toolrail.Vocabulary([bytes([byte]) for byte in range(256)] + [b""], end_tokens=[256])


def tokenizer_with(source):
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: id for id, letter in enumerate(letters)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=source
    )


def calls_tools(tokenizer):
    shows_tools = "probe_tool" in Template(tokenizer)._try([ASK], [PROBE_TOOL])
    return shows_tools or "tool_calls" in tokenizer.chat_template


def round_trips(tokenizer):
    """Whether masks allow the calls as the template writes them, and `parse` gives them back."""
    prompter = Prompter(tokenizer, toolrail.Vocabulary.from_tokenizer(tokenizer))
    format = prompter.format
    calls = CALLS if format.section[1] else CALLS[:1]
    made = tuple(
        ToolCall(f"call0000{i}", c.name, json.dumps(c.arguments)) for i, c in enumerate(calls)
    )
    messages = (User("the_ask"), Assistant(calls=made), *(ToolResult(c.id, "done") for c in made))
    prompt = prompter.prompt(Conversation(messages, tuple(read_tools(TOOLS))))
    text = tokenizer.decode(prompt.tokens).partition("the_ask")[2]

    # Templates write a past turn's reasoning as they please, so the calls are cut out of it.
    constraint = toolrail.compile_tools(TOOLS, BYTES, format, "required")
    empty_text = "".join(format.content) if format.content and format.content[1] else ""
    for start in range(text.index("weather") + 1):
        matcher, written = constraint.matcher(), b""
        for byte in (empty_text + text[start:]).encode():
            if not matcher.accept(byte):
                break
            written += bytes([byte])
            may_end = matcher.fork().accept(256)
            if may_end and toolrail.parse(written.decode(), TOOLS, format).calls == calls:
                return True
    return False


def main(folders):
    for folder in map(Path, folders):
        outcomes = {}
        for path in sorted(folder.glob("*.jinja")):
            tokenizer = tokenizer_with(path.read_text(encoding="utf-8"))
            if re.search("_training$|-tts$", path.stem) or not calls_tools(tokenizer):
                continue
            try:
                outcomes[path.stem] = "" if round_trips(tokenizer) else "does not round-trip"
            except (ValueError, RequestError) as refusal:
                outcomes[path.stem] = f"refused: {str(refusal).partition('. ')[0]}"
        faults = {name: fault for name, fault in outcomes.items() if fault}
        print(f"{folder}: {len(outcomes) - len(faults)} of {len(outcomes)}")
        for name, fault in faults.items():
            print(f"  {name} {fault}")


if __name__ == "__main__":
    main(sys.argv[1:])
