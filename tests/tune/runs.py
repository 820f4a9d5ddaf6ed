"""Items, and a whole run's folder over a tiny random model."""

import json

from tests.runtimes.tiny import make_model
from tests.server.harness import make_tokenizer
from toolrail.tune.config import read_config
from toolrail.tune.instructions import find_checks
from toolrail.tune.items import AXES, Answer, AnswerCall, Item, write_items


def tool(name):
    parameters = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = [tool("lamp"), tool("fan")]
LAMP_ON = Answer(calls=[AnswerCall(name="lamp", arguments={"on": True})])


def request(text, **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


def instruction(text, reference=None):
    answer = reference and Answer(content=reference)
    checks = find_checks(text)
    return Item(
        id=text, axis="instructions", request=request(text), reference=answer, checks=checks
    )


def calling(text, reference=LAMP_ON, tools=TOOLS):
    return Item(id=text, axis="calls", request=request(text, tools=tools), reference=reference)


def task(text, reference):
    return Item(id=text, axis="general", request=request(text), reference=Answer(content=reference))


SETS = {
    "instructions": [instruction(f"Greet {n} in lowercase.", "hello") for n in range(4)],
    "calls": [calling("Lamp on."), calling("Light!"), calling("Hi.", Answer(content="Hello."))],
    "general": [task(f"Weather {n}?", "The weather is fine.") for n in range(4)],
}
TRAINING = """
train.dtype = "float32"
train.lora_rank = 2
train.checkpoint_steps = 1
train.sft.steps = 2
train.sft.batch = 4
train.sft.micro_batch = 2
train.sft.learning_rate = 0.01
train.grpo.prompts = 2
train.grpo.rollouts = 4
train.grpo.max_tokens = 4
train.grpo.learning_rate = 0.01
train.instructions.steps = 1
train.calls.steps = 1
train.general.steps = 1
evaluate.max_tokens = 4
"""


def save_model(folder, **overrides):
    tokenizer = make_tokenizer()
    ids = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], tokenizer.eos_token_id)
    return make_model(folder, tokenizer, **ids, **overrides)


def write_config(folder, model, settings=None):
    """`settings` maps dotted keys to values."""
    lines = dict(line.split(" = ") for line in TRAINING.strip().splitlines())
    given = {"model": str(model), "out": "out", **(settings or {})}
    lines |= {key: json.dumps(value) for key, value in given.items()}
    folder.mkdir(exist_ok=True)
    (path := folder / "tune.toml").write_text("".join(f"{k} = {v}\n" for k, v in lines.items()))
    return path


def prepared(folder, model, settings=None, axes=AXES):
    """A config whose training sets are in place."""
    config = read_config(write_config(folder, model, settings))
    for axis in axes:
        write_items(config.training_path(axis), SETS[axis])
    return config
