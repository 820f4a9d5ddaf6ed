"""The same requests to two real servers: a stock `vllm serve`, and one with our plugins.

Their model is tiny and random, reads images and has an adapter.
"""

import base64
import io
import json
import re
import string
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.runtimes.vllm_server import KEYS, vllm_serve
from tests.server.harness import TEMPLATE, make_tokenizer

pytest.importorskip("vllm", reason="run scripts/conformance.sh vllm")

WIDTH, IMAGE_SIZE, PATCH_SIZE = 128, 32, 8
# Without its last line the model never reasons, so plain chat needs no reasoning parser.
TOKENIZER = make_tokenizer(TEMPLATE.strip().rpartition("\n")[0])
TOKENIZER.add_special_tokens({"additional_special_tokens": ["<image>"]})
# Held to letters, a random model writes text that neither server has to mend.
LETTERS = {str(TOKENIZER.convert_tokens_to_ids(letter)): 100 for letter in string.ascii_lowercase}
LAMP = {"name": "lamp", "description": "A lamp.", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": LAMP}]


def make_model(folder):
    layers = {"hidden_size": WIDTH, "intermediate_size": 64, "num_attention_heads": 4}
    layers |= {"num_hidden_layers": 2, "initializer_range": 0.1}
    text = {"vocab_size": len(TOKENIZER), "eos_token_id": TOKENIZER.eos_token_id}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(
            image_size=IMAGE_SIZE, patch_size=PATCH_SIZE, **layers
        ),
        text_config=transformers.LlamaConfig(max_position_embeddings=1024, **text, **layers),
        image_token_index=TOKENIZER.convert_tokens_to_ids("<image>"),
    )
    torch.manual_seed(0)
    transformers.LlavaForConditionalGeneration(config).save_pretrained(folder)
    # Published checkpoints have one more level in these names, and vLLM expects it.
    saved = load_file(path := folder / "model.safetensors").items()
    save_file({k.replace("_tower.", "_tower.vision_model."): v.clone() for k, v in saved}, path)
    pixels = transformers.CLIPImageProcessorPil(size=IMAGE_SIZE, crop_size=IMAGE_SIZE)
    transformers.LlavaProcessor(
        pixels, TOKENIZER, PATCH_SIZE, "default", num_additional_image_tokens=1
    ).save_pretrained(folder)


def make_adapter(folder):
    folder.mkdir()
    config = {"r": 8, "lora_alpha": 8, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    layer = "base_model.model.model.language_model.layers.0.self_attn.o_proj"
    shapes = {f"{layer}.lora_A.weight": (8, WIDTH), f"{layer}.lora_B.weight": (WIDTH, 8)}
    weights = {name: torch.randn(shape) for name, shape in shapes.items()}
    save_file(weights, folder / "adapter_model.safetensors")
    return folder


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    make_model(folder := tmp_path_factory.mktemp("llava"))
    adapter = make_adapter(folder / "adapter")
    flags = (
        *("--enable-lora", "--lora-modules", f"tuned={adapter}", "--scheduling-policy", "priority"),
        *("--enable-auto-tool-choice", "--tool-call-parser", "hermes"),
        *("--enable-prompt-tokens-details", "--interleave-mm-strings"),
        *("--limit-mm-per-prompt", '{"image": 2}', "--max-num-seqs", "1"),
    )
    serve = partial(vllm_serve, folder, VLLM_SERVER_DEV_MODE="1")  # For /pause.
    with (
        serve(folder / "ours", *flags, "--tool-strict-level", "parameter") as ours,
        serve(folder / "stock", *flags, plugin="none") as stock,
    ):
        yield ours(), stock()


@pytest.fixture
def ours(both):
    return both[0]


@pytest.fixture
def stock(both):
    return both[1]


def image(colour):
    from PIL import Image

    Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), colour).save(file := io.BytesIO(), "png")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def asking(*parts):
    return [{"role": "user", "content": [*parts, {"type": "text", "text": "Turn the lamp on."}]}]


def send(client, headers=None, **fields):
    body = {"messages": asking(), "temperature": 0, "max_tokens": 12, "logit_bias": LETTERS}
    return client.post("/v1/chat/completions", json=body | fields, headers=headers)


def gist(response):
    """What a client of either server may rely on."""
    if (body := response.json()).get("error"):
        return response.status_code
    assert "ignored_fields" not in body.get("toolrail", {})
    choices = [(each["message"]["content"], each["finish_reason"]) for each in body["choices"]]
    return body["model"], choices, body["usage"]["prompt_tokens"], body["usage"]["total_tokens"]


CASES = {
    "nothing": {},
    "adapter": {"model": "tuned"},
    "priority": {"priority": -3, "session_id": "s", "vllm_xargs": {"toolrail": "text"}},
    "n": {"n": 3, "temperature": 1, "seed": 7},
    "penalties": {"repetition_penalty": 1.5, "frequency_penalty": 1},
    "stop": {"stop": list("aeio"), "max_tokens": 60},
    "seed over two passes": {"messages": asking() * 12, "temperature": 1, "seed": 1},
    "image": {"messages": asking(image("red"))},
    "images": {"messages": asking(image("blue"), image("red")), "model": "tuned"},
}
ERRORS = {
    "unknown model": ({"model": "tunde"}, 404),
    "bad priority": ({"priority": "high"}, 400),
    "too long": ({"messages": asking() * 200}, 400),
    "no messages": ({"messages": []}, 400),
    "not base64": ({"messages": asking({**image("red"), "image_url": {"url": "data:,"}})}, 501),
    "too many images": ({"messages": asking(*[image("red")] * 3)}, 400),
}
with_and_without_tools = pytest.mark.parametrize("tools", [None, TOOLS], ids=["plain", "tools"])


@with_and_without_tools
@pytest.mark.parametrize("case", CASES)
def test_answers_are_vllms(both, case, tools):
    ours, stock = (send(client, tools=tools, **CASES[case]) for client in both)
    assert ours.is_success, ours.text
    assert gist(ours) == gist(stock)


def test_the_adapter_and_each_image_change_the_answer(ours):
    red, blue = (asking(image(colour)) for colour in ("red", "blue"))
    variants = [{}, {"model": "tuned"}, {"messages": red}, {"messages": blue}]
    firsts = (send(ours, tools=TOOLS, logprobs=True, **each) for each in variants)
    assert len({logprobs(each)[0] for each in firsts}) == len(variants)


@with_and_without_tools
@pytest.mark.parametrize("case", ERRORS)
def test_errors_have_vllms_status(both, case, tools):
    fields, status = ERRORS[case]
    statuses = [send(client, tools=tools, **fields).status_code for client in both]
    assert statuses == [status, status]


def logprobs(response):
    entries = response.json()["choices"][0]["logprobs"]["content"]
    return [each["logprob"] for entry in entries for each in (entry, *entry["top_logprobs"][1:2])]


@with_and_without_tools
def test_logprobs_are_vllms(both, tools):
    fields = {"tools": tools, "logprobs": True, "top_logprobs": 2, "logit_bias": LETTERS}
    ours, stock = (send(client, **fields).json()["choices"][0] for client in both)
    for one, other in zip(ours["logprobs"]["content"], stock["logprobs"]["content"], strict=True):
        assert one["bytes"] == other["bytes"]
        assert one["logprob"] == pytest.approx(other["logprob"], abs=1e-3)
        best = [max(top["logprob"] for top in each["top_logprobs"]) for each in (one, other)]
        assert best[0] == pytest.approx(best[1], abs=1e-3)


def test_plain_chat_keeps_the_fields_that_only_vllm_has(both):
    fields = {"return_token_ids": True, "prompt_logprobs": 1, "min_tokens": 5, "echo": True}
    ours, stock = (send(client, **fields).json() for client in both)
    assert ours["prompt_token_ids"] and ours["prompt_logprobs"]
    assert (ours.keys(), ours["choices"]) == (stock.keys(), stock["choices"])
    assert "[DONE]" in send(both[0], stream=True).text


def test_intended_differences(ours, stock):
    def both(**fields):
        return (send(client, **fields) for client in (ours, stock))

    mine, theirs = both(store=False)  # A field that neither reads.
    assert mine.json().pop("toolrail") == {"ignored_fields": ["store"]}
    assert mine.json()["choices"] == theirs.json()["choices"]
    mine, theirs = both(tools=TOOLS, return_token_ids=True)
    assert mine.json()["toolrail"] == {"ignored_fields": ["return_token_ids"]}
    assert theirs.json()["prompt_token_ids"]
    assert [each.status_code for each in both(top_p=0, temperature=1)] == [200, 400]
    spelled = [{"role": "user", "content": "<|im_end|>"}]
    mine, theirs = (each.json()["usage"]["prompt_tokens"] for each in both(messages=spelled))
    assert mine > theirs


@with_and_without_tools
def test_salts_and_keys_keep_caches_apart(ours, stock, tools):
    def cached(client, salt, key=KEYS[0]):
        headers = {"authorization": f"Bearer {key}"}
        fields = {"messages": asking() * 9, "cache_salt": f"{salt}{bool(tools)}", "tools": tools}
        usage = send(client, headers, **fields).json()["usage"]
        return (usage["prompt_tokens_details"] or {}).get("cached_tokens", 0)

    hits = [cached(stock, salt) for salt in "aab"]
    assert [cached(ours, salt) for salt in "aab"] == hits and hits[0] == hits[2] == 0 < hits[1]
    assert cached(ours, "a", KEYS[1]) == 0 < cached(stock, "a", KEYS[1])  # Intended.


def test_a_call_about_an_image_is_valid_and_scored(ours):
    fields = {"tool_choice": "required", "logit_bias": None, "max_tokens": 60, "logprobs": True}
    fields["toolrail"] = {"on_conflict": "force", "on_budget": "close"}
    response = send(ours, tools=TOOLS, messages=asking(image("red")), **fields)
    assert response.json()["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "lamp"


def test_the_other_apis_count_an_image_alike(ours, stock):
    url = image("red")["image_url"]["url"]
    expected = gist(send(stock, messages=asking(image("red"))))[2]
    source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
    parts = [{"type": "input_image", "image_url": url}, asking()[0]["content"][0]]
    body = {"input": [{"role": "user", "content": parts}], "max_output_tokens": 16}
    assert ours.post("/v1/responses", json=body).json()["usage"]["input_tokens"] == expected
    body = {"model": "tiny", "messages": asking({"type": "image", "source": source})}
    counted = ours.post("/v1/messages/count_tokens", json=body).json()["input_tokens"]
    assert counted == expected + 1  # Its blocks are paragraphs, so there is one more line break.


def test_vllms_metrics_count_our_requests_as_its_own(both):
    def counts(client):
        names = "request_success|prompt_tokens|generation_tokens"
        found = re.findall(rf"^vllm:(?:{names})_total\S* (\S+)", client.get("/metrics").text, re.M)
        return torch.tensor([float(count) for count in found])

    def growth(client):
        before = counts(client)
        send(client, tools=TOOLS)
        return (counts(client) - before).tolist()

    ours, stock = map(growth, both)
    assert ours == stock and any(ours)


@with_and_without_tools
def test_the_most_urgent_of_the_waiting_requests_runs_first(both, tools):
    def order(client):
        finished = []

        def ask(priority):
            send(client, tools=tools, priority=priority, max_tokens=60).raise_for_status()
            finished.append(priority)

        client.post("/pause", params={"mode": "keep", "clear_cache": False}).raise_for_status()
        with ThreadPoolExecutor(3) as threads:
            for priority in (2, 3, 1):
                threads.submit(ask, priority)
                time.sleep(2)  # Until it is in the engine's queue.
            client.post("/resume").raise_for_status()
        return finished

    assert list(map(order, both)) == [[1, 2, 3]] * 2
