"""How the tests start each runtime, and what they may expect of it."""

import json
import os
from dataclasses import dataclass
from importlib.metadata import distributions

import numpy as np

from toolrail.constraint import RegexAnswer
from toolrail.formats import get_format
from toolrail.generation.sources import TurnSource
from toolrail.runtimes.interface import Recipe
from toolrail.runtimes.vllm import PLUGIN, PROPOSER

# vLLM reports usage and probes for its own address unless told otherwise.
os.environ.update(VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1", VLLM_HOST_IP="127.0.0.1")
os.environ["SGLANG_HOST_IP"] = "127.0.0.1"  # SGLang probes too.
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")  # No process for a lone worker.
os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")

WIDE_HEADS = {"hidden_size": 128, "initializer_range": 0.1}  # vLLM's kernels start at 32 a head.
VLLM = (
    *("--dtype", "float32", "--enforce-eager", "--max-num-seqs", "4", "--block-size", "32"),
    *("--gpu-memory-utilization", "0.2", "--max-num-batched-tokens", "128"),
    *("--kv-cache-memory-bytes", "64M"),
)
NGRAM = {"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_min": 1}
VLLM_DRAFTS = ("--speculative-config", json.dumps(NGRAM | {"prompt_lookup_max": 3}))
_LOADS_SPECULATORS = any(d.version >= "0.35" for d in distributions(name="vllm"))
OUR_METHOD = {"method": PLUGIN} if _LOADS_SPECULATORS else {"model": PROPOSER}
OUR_DRAFTS = ("--speculative-config", json.dumps(OUR_METHOD | {"num_speculative_tokens": 8}))
SGLANG = (
    *("--dtype", "float32", "--max-running-requests", "4", "--max-total-tokens", "4096"),
    *("--chunked-prefill-size", "128", "--attention-backend", "torch_native", "--sleep-on-idle"),
)
SHORTCUTS = ("--prefill-chunk", "16", "--max-batch", "4")
NONE = ("--draft-tokens", "0", "--prefix-cache-mb", "0", "--max-batch", "1")


@dataclass(frozen=True)
class Engine:
    name: str
    module: str
    usual: tuple[str, ...]
    simple: tuple[str, ...]
    drafting: tuple[str, ...]
    in_process: bool = True
    """It runs our scheduler and sampler."""
    cache_block: int = 1
    tolerance: float = 1e-3
    penalises_prompt: bool = True


def in_process(name, module, *flags, **expectations):
    usual = (*flags, *SHORTCUTS)
    return Engine(name, module, usual, (*flags, *NONE), usual, **expectations)


ENGINES = [
    in_process("transformers", "torch", "--device", "cpu", "--threads", "1"),
    in_process("llama-cpp", "llama_cpp", "--threads", "1", tolerance=0.05),  # A 16-bit cache.
    in_process("mlx", "mlx_lm", "--dtype", "float32"),
    Engine("vllm", "vllm", VLLM, VLLM, (*VLLM, *OUR_DRAFTS), in_process=False, cache_block=32),
    Engine("sglang", "sglang", SGLANG, SGLANG, SGLANG, in_process=False, penalises_prompt=False),
]


def masks(pattern, vocabulary, budget=None):
    """A job's matcher and recipe, for an answer that matches the pattern."""
    source = TurnSource(get_format("hermes"), answer=RegexAnswer(pattern), reasoning=False)
    return {"matcher": source.compile(vocabulary).matcher(budget), "recipe": Recipe(source, budget)}


def write_gguf(path, model, tokenizer, template=None):
    """A tiny Llama or LFM2 and its tokenizer, as llama.cpp's converter would write them."""
    import gguf

    config = model.config
    is_hybrid = config.model_type == "lfm2"
    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    if is_hybrid:
        kinds = config.layer_types
        writer.add_head_count_kv([config.num_key_value_heads * (kind != "conv") for kind in kinds])
        writer.add_shortconv_l_cache(config.conv_L_cache)
        writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    else:
        writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.norm_eps if is_hybrid else config.rms_norm_eps)
    _write_tokenizer(writer, tokenizer, gguf.TokenType)
    if template:
        writer.add_chat_template(template)
    names = gguf.get_tensor_name_map(
        gguf.MODEL_ARCH[config.model_type.upper()], config.num_hidden_layers
    )
    for name, tensor in model.named_parameters():  # Tied weights come once.
        weights = tensor.squeeze().numpy()
        # In a Llama, llama.cpp rotates neighbours, not halves.
        if not is_hybrid and ("q_proj" in name or "k_proj" in name):
            halves = weights.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            weights = np.ascontiguousarray(halves.swapaxes(1, 2)).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _write_tokenizer(writer, tokenizer, kinds):
    ids, added = range(len(tokenizer)), tokenizer.added_tokens_decoder
    kind = {t: kinds.CONTROL if a.special else kinds.USER_DEFINED for t, a in added.items()}
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types([kind.get(token, kinds.NORMAL) for token in ids])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.eos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
