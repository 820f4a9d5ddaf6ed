"""What sets the families of diffusion models apart.

LLaDA is Llama and Dream is Qwen2, each with attention in both directions. So transformers' own
classes run them, and their repositories' code, which was written for transformers 4, is not needed.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from toolrail.vocabulary.locations import finder

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Family:
    canvas: int = 128
    steps: int = 16
    block: int | None = None
    free_schedule: str | None = None
    """Its own decoder's, for steps without the constraint, if that is not `confidence`."""
    shifted: bool = False
    """Whether a position is predicted by the output before it, as in a causal model."""
    turn_end: str | None = None
    """A token that ends a chat turn, though the checkpoint may name only the one that pads."""
    as_causal: Callable[[Json], Json] | None = None
    """From its configuration to that of the causal model with the same layers."""
    renames: Mapping[str, str] = field(default_factory=dict)
    """From patterns in its weights' names to that model's."""


# The settings under which LLaDA's code is Llama's. Every released checkpoint has them.
_LLADA_AS_LLAMA = {
    "block_type": "llama",
    "activation_type": "silu",
    "layer_norm_type": "rms",
    "block_group_size": 1,
    "rope": True,
    "layer_norm_with_affine": True,
}
_LLADA_EXTRAS = (
    *("alibi", "attention_layer_norm", "input_emb_norm", "scale_logits", "multi_query_attention"),
    *("include_bias", "include_qkv_bias", "bias_for_layer_norm"),
)


def _llada_as_llama(config: Json) -> Json:
    unusual = [key for key, usual in _LLADA_AS_LLAMA.items() if config.get(key, usual) != usual]
    if unusual := unusual + [key for key in _LLADA_EXTRAS if config.get(key)]:
        raise ValueError(f"its {unusual[0]} is {config[unusual[0]]!r}, unlike LLaDA's")
    return {
        "model_type": "llama",
        "vocab_size": config.get("embedding_size") or config["vocab_size"],
        "hidden_size": config["d_model"],
        "intermediate_size": config["mlp_hidden_size"] or config["mlp_ratio"] * config["d_model"],
        "num_hidden_layers": config["n_layers"],
        "num_attention_heads": config["n_heads"],
        "num_key_value_heads": config.get("n_kv_heads") or config["n_heads"],
        "max_position_embeddings": config["max_sequence_length"],
        "rms_norm_eps": config["rms_norm_eps"],
        "rope_theta": config["rope_theta"],
        "tie_word_embeddings": config["weight_tying"],
    }


def _dream_as_qwen2(config: Json) -> Json:
    kept = {key: value for key, value in config.items() if key not in ("auto_map", "architectures")}
    return kept | {"model_type": "qwen2", "use_sliding_window": False}


_BLOCK = r"^model\.transformer\.blocks\.(\d+)\."
_LLADA_PARTS = {
    "attn_norm": "input_layernorm",
    "q_proj": "self_attn.q_proj",
    "k_proj": "self_attn.k_proj",
    "v_proj": "self_attn.v_proj",
    "attn_out": "self_attn.o_proj",
    "ff_norm": "post_attention_layernorm",
    "ff_proj": "mlp.gate_proj",
    "up_proj": "mlp.up_proj",
    "ff_out": "mlp.down_proj",
}
_LLADA_RENAMES = {
    r"^model\.transformer\.wte": "model.embed_tokens",
    r"^model\.transformer\.ln_f": "model.norm",
    r"^model\.transformer\.ff_out": "lm_head",
    **{_BLOCK + theirs: rf"model.layers.\1.{ours}" for theirs, ours in _LLADA_PARTS.items()},
}

LLADA = Family(
    256, 128, 32, turn_end="<|eot_id|>", as_causal=_llada_as_llama, renames=_LLADA_RENAMES
)
DREAM = Family(
    256,
    128,
    free_schedule="entropy",
    shifted=True,
    turn_end="<|im_end|>",
    as_causal=_dream_as_qwen2,
)
MASKED = Family()


def read_family(source: str) -> tuple[Family, Json]:
    """The family of a hub id or folder, and its configuration."""
    if not (path := finder(source)("config.json")):
        raise ValueError("it has no config.json, or there is no such folder or model")
    try:
        config = json.loads(path.read_bytes())
        kind = str(config.get("model_type")).lower()
    except (ValueError, AttributeError) as error:
        raise ValueError(f"its config.json is not a JSON object: {error}") from None
    return {"llada": LLADA, "dream": DREAM}.get(kind, MASKED), config
