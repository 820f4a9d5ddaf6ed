"""Detection on real templates. Their families are model-labelled, from the calls they render."""

import importlib.util
import json
import os
import re
from pathlib import Path

import pytest

from toolrail.formats.detection import detect_format

# By file name; the first match counts. A template that none matches has no known format.
TRL_FAMILIES = {
    "deepseekv3_v[56]": "deepseek_v3_1",
    "deepseekv3|deepseek_r1": "deepseek_v3",
    "deepseekv4_1": "deepseek_v4_1",
    "gemma4|diffusion_gemma": "gemma4",
    "glm4_7|glm5|laguna_v[34]": "glm_4_7",
    "glm4moe|laguna": "glm_4_5",
    "gptoss": "harmony",
    "lfm2": "lfm2_pythonic",
    "llama3": "llama3_json",
    "mistral_(large|medium)": "mistral_v13",
    "nemotron_3|qwen3_([568]|coder)": "qwen_xml",
    "qwen2_5(?!_vl)|qwen3": "hermes",
    "smollm2": "smollm2",
    "inkling": "inkling",
    "muse": "muse",
    "olmo3": "olmo3",
}
LLAMA_CPP_FAMILIES = {
    ".*DeepSeek-V3.1": "deepseek_v3_1",
    ".*DeepSeek-V3.2": "deepseek_v3_2",
    ".*DeepSeek-V4": "deepseek_v4",
    ".*(DeepSeek-R1|deepseek-r1)": "deepseek_v3",
    "google-gemma-4": "gemma4",
    "GLM-4.7|Spark|poolside-Laguna-S": "glm_4_7",
    "GLM-4.6|inclusionai-ling|poolside-Laguna-XS": "glm_4_5",
    "llm-jp|openai-gpt-oss": "harmony",
    ".*Kimi-K2": "kimi_k2",
    "Kimi-K3": "kimi_k3",
    "LFM2": "lfm2_pythonic",
    "meta-llama": "llama3_json",
    "MiniMax-M2": "minimax_m2",
    ".*Mistral-Nemo": "mistral_array",
    "Mistral-Small-3.2": "mistral_v11",
    ".*(Ministral-3|Devstral)": "mistral_v13",
    "LFM3|NVIDIA-Nemotron-3|Qwen3-Coder|Qwen3.5|StepFun": "qwen_xml",
    "Bielik|MiMo|Nous|Qwen-|Reka|.*SmolLM3|ibm-granite-granite-4": "hermes",
    "Apertus": "apertus",
    ".*Apriel": "apriel",
    "ByteDance": "seed_oss",
    "Cohere2MoE": "cohere_moe",
    ".*command-r7b": "cohere_command",
    "GigaChat3-": "gigachat_3",
    "GigaChat3.1": "gigachat_3_1",
    "IFM": "k2_horizon",
    "MiniMax-M1": "minimax_m1",
    "NVIDIA-Nemotron-Nano": "nemotron_v2",
    "ibm-granite-granite-3": "granite_3",
    "meetkai.*v3.1": "functionary_v3_1",
    "muse": "muse",
    "openbmb": "minicpm5",
    "tencent": "hunyuan_v3",
    ".*Inkling-2": "inkling_2",
    ".*Inkling": "inkling",
    "upstage": "solar_open",
}


def detected(template, **evidence):
    try:
        return detect_format(template, **evidence)
    except ValueError:
        return None


def render_probe(template):
    utilities = pytest.importorskip("transformers.utils.chat_template_utils")
    parameters = {"type": "object", "properties": {"a": {"type": "string", "description": "A."}}}
    function = {"name": "f", "description": "F.", "parameters": parameters}
    for arguments in ({"a": "x"}, '{"a": "x"}'):
        call = {"id": "call00000", "type": "function"}
        call["function"] = {"name": "f", "arguments": arguments}
        turn = {"role": "assistant", "content": "", "tool_calls": [call]}
        try:
            return utilities.render_jinja_template(
                [[{"role": "user", "content": "Hi"}, turn]],
                tools=[{"type": "function", "function": function}],
                chat_template=template,
                bos_token="<s>",
                eos_token="</s>",
            )[0][0]
        except Exception:  # A template may raise anything at a conversation that it doesn't take.
            continue
    return None


def check_folder(folder, families):
    paths = sorted(folder.glob("*.jinja"))
    assert len(paths) > 20
    for path in paths:
        matching = (family for names, family in families.items() if re.match(names, path.stem))
        expected, template = next(matching, None), path.read_text(encoding="utf-8")
        assert detected(template) == expected, path.name
        if not path.stem.endswith("_training"):
            assert detected(template, probe=render_probe(template)) == expected, path.name


def test_templates_of_trl():
    package = importlib.util.find_spec("trl")
    if package is None:
        pytest.skip("needs: pip install --no-deps trl==1.20.0")
    check_folder(Path(package.origin).parent / "chat_templates", TRL_FAMILIES)


def test_templates_of_llama_cpp():
    if "TOOLRAIL_TEMPLATES" not in os.environ:
        pytest.skip("point TOOLRAIL_TEMPLATES at llama.cpp's models/templates")
    check_folder(Path(os.environ["TOOLRAIL_TEMPLATES"]), LLAMA_CPP_FAMILIES)


def test_every_rendered_call_tells_its_family():
    lines = (Path(__file__).parents[1] / "cases" / "turns.jsonl").read_bytes().splitlines()
    rows = [row for row in map(json.loads, lines) if row["scenario"] == "one_call"]
    assert len({row["family"] for row in rows}) >= 20
    for row in rows:
        assert detected(None, probe=row["prompt_tail"] + row["text"]) == row["family"]


DEEPSEEK = ["<｜tool▁sep｜>", "<think>"]
MISTRAL = ["[TOOL_CALLS]", "[ARGS]", "[CALL_ID]"]


@pytest.mark.parametrize(
    ("added_tokens", "model_name", "expected"),
    [
        (["<|open|>", "<|close|>", "<|sep|>"], "", "kimi_k3"),
        (["<|start_header_id|>", "<|tool_calls_section_begin|>"], "", "kimi_k2"),
        ([*DEEPSEEK, "｜DSML｜"], "deepseek-ai/DeepSeek-V3.2", "deepseek_v3_2"),
        ([*DEEPSEEK, "｜DSML｜"], "deepseek-ai/DeepSeek-V3.2-Exp", "deepseek_v3_1"),
        ([*DEEPSEEK, "｜DSML｜"], "deepseek-ai/DeepSeek-V4-Flash", "deepseek_v4"),
        ([*DEEPSEEK, "｜DSML｜"], "deepseek-ai/DeepSeek-V4.1-Flash", "deepseek_v4_1"),
        ([*DEEPSEEK, "｜DSML｜", "<｜latest_reminder｜>"], "", "deepseek_v4"),
        (DEEPSEEK, "DeepSeek-R1", "deepseek_v3"),
        (DEEPSEEK, "", None),
        (["[TOOL_CALLS]"], "", "mistral_array"),
        (MISTRAL, "Mistral-Small-3.2-24B-Instruct-2506", "mistral_v11"),
        (MISTRAL, "Devstral-Small-2507", "mistral_v13"),
        (["<tool_call>", "<|im_start|>"], "Qwen/Qwen3-8B", "hermes"),
        (["<tool_call>", "<|im_start|>"], "Qwen/Qwen3-Coder-30B", "qwen_xml"),
        (["<tool_call>", "<arg_key>"], "GLM-4.7", "glm_4_7"),
        (["<tool_call>", "<arg_key>"], "", None),
        (["<|im_start|>"], "HuggingFaceTB/SmolLM2-360M-Instruct", "smollm2"),
        (["<|im_start|>"], "acme/chat", None),
    ],
)
def test_models_without_a_template(added_tokens, model_name, expected):
    assert detected(None, added_tokens=added_tokens, model_name=model_name) == expected


def test_a_template_with_its_own_syntax_outweighs_a_familiar_vocabulary():
    template = "{% for call in message.tool_calls %}<tool_call>{{ call.name }}(){% endfor %}"
    with pytest.raises(ValueError, match=r"acme/qwen-tuned .* unknown syntax.*--format.*hermes"):
        detect_format(template, added_tokens=["<tool_call>"], model_name="acme/qwen-tuned")
