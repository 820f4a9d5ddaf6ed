"""Tiny random checkpoints in each family's layout, and LLaDA's and Dream's layers written out."""

import json

import torch
from safetensors.torch import save_file
from torch.nn.functional import linear, scaled_dot_product_attention, silu
from transformers import AutoConfig, AutoModelForMaskedLM

from tests.server.harness import make_tokenizer

WIDTH, HEADS, INNER, LAYERS, THETA, EPSILON = 32, 4, 48, 2, 500_000.0, 1e-5
LLADA_TEMPLATE = (
    "{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content }}"
    "<|eot_id|>{% endfor %}<|start_header_id|>assistant<|end_header_id|>\n\n"
)
# The parts of a layer: first norm, query, key, value, output, second norm, gate, up and down.
LLADA = {
    "embedding": "model.transformer.wte",
    "layer": "model.transformer.blocks",
    "parts": "attn_norm q_proj k_proj v_proj attn_out ff_norm ff_proj up_proj ff_out",
    "norm": "model.transformer.ln_f",
    "head": "model.transformer.ff_out",
}
DREAM = {
    "embedding": "model.embed_tokens",
    "layer": "model.layers",
    "parts": "input_layernorm self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.o_proj "
    "post_attention_layernorm mlp.gate_proj mlp.up_proj mlp.down_proj",
    "norm": "model.norm",
    "head": "lm_head",
}
OWN_CODE = "raise RuntimeError('the code ran')\n"


def _save(folder, names, config, size, kv_heads, *, biased):
    shared, square = (WIDTH // HEADS * kv_heads, WIDTH), (WIDTH, WIDTH)
    layer = [
        (WIDTH,),
        square,
        shared,
        shared,
        square,
        (WIDTH,),
        *[(INNER, WIDTH)] * 2,
        (WIDTH, INNER),
    ]
    shapes = {f"{names[end]}.weight": (size, WIDTH) for end in ("embedding", "head")}
    shapes[f"{names['norm']}.weight"] = (WIDTH,)
    for number in range(LAYERS):
        for place, (part, shape) in enumerate(zip(names["parts"].split(), layer, strict=True)):
            shapes[f"{names['layer']}.{number}.{part}.weight"] = shape
            if biased and place in (1, 2, 3):
                shapes[f"{names['layer']}.{number}.{part}.bias"] = shape[:1]
    generator = torch.manual_seed(0)
    weights = {name: torch.randn(shape, generator=generator) / 2 for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    code = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (folder / "config.json").write_text(json.dumps(config | {"auto_map": code}))
    (folder / "own.py").write_text(OWN_CODE)
    return weights


def make_llada(folder, **changes):
    markers = ("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|mdm_mask|>")
    tokenizer = make_tokenizer(LLADA_TEMPLATE, markers, "<|endoftext|>")
    tokenizer.save_pretrained(folder)
    config = {
        **{"model_type": "llada", "block_type": "llama", "activation_type": "silu", "rope": True},
        **{"d_model": WIDTH, "n_heads": HEADS, "n_kv_heads": HEADS, "n_layers": LAYERS},
        **{"mlp_hidden_size": INNER, "rope_theta": THETA, "rms_norm_eps": EPSILON},
        **{"vocab_size": 448, "embedding_size": 448, "weight_tying": False},
        "max_sequence_length": 1024,
        "eos_token_id": tokenizer.eos_token_id,
        "mask_token_id": tokenizer.convert_tokens_to_ids("<|mdm_mask|>"),
    }
    return _save(folder, LLADA, config | changes, 448, HEADS, biased=False)


def make_dream(folder):
    """Like the real one, it has a vocabulary and merges, and names a tokenizer class of its own."""
    tokenizer = make_tokenizer(
        markers=("<|im_start|>", "<|im_end|>", "<|mask|>"), end="<|endoftext|>"
    )
    tokenizer.backend_tokenizer.model.save(str(folder))
    added = tokenizer.added_tokens_decoder.items()
    described = {
        "tokenizer_class": "DreamTokenizer",
        "auto_map": {"AutoTokenizer": ["own.DreamTokenizer", None]},
        "added_tokens_decoder": {i: {"content": t.content, "special": True} for i, t in added},
        "chat_template": tokenizer.chat_template,
        "eos_token": "<|endoftext|>",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(described))
    config = {
        **{"model_type": "Dream", "hidden_size": WIDTH, "intermediate_size": INNER},
        **{"num_attention_heads": HEADS, "num_key_value_heads": 2, "num_hidden_layers": LAYERS},
        **{"rope_theta": THETA, "rope_scaling": None, "rms_norm_eps": EPSILON},
        **{"vocab_size": 448, "tie_word_embeddings": False, "max_position_embeddings": 1024},
        "mask_token_id": tokenizer.convert_tokens_to_ids("<|mask|>"),
    }
    return _save(folder, DREAM, config, 448, 2, biased=True)


def make_masked(folder, tokenizer=None, architecture="modernbert", **changes):
    if tokenizer is None:
        tokenizer = make_tokenizer(None, (), None)
        tokenizer.add_special_tokens({"sep_token": "[SEP]", "mask_token": "[MASK]"})
    sizes = {"hidden_size": WIDTH, "intermediate_size": INNER, "num_attention_heads": HEADS}
    sizes["embedding_size"] = WIDTH // 2  # Where it differs, the output layer is unusual.
    tokens = {f"{name}_token_id": None for name in ("pad", "bos", "eos", "cls", "sep")}
    config = AutoConfig.for_model(
        architecture,
        vocab_size=len(tokenizer),
        num_hidden_layers=LAYERS,
        max_position_embeddings=1024,
        **sizes | tokens | changes,
    )
    torch.manual_seed(0)
    model = AutoModelForMaskedLM.from_config(config).eval().requires_grad_(False)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


def outputs_of(weights, names, tokens):
    """Both families' network: pre-norm layers of rotary attention, unmasked, and a gated MLP."""

    def through(name, values):
        return linear(values, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    def normed(name, values):
        scale = (values.square().mean(-1, keepdim=True) + EPSILON).rsqrt()
        return values * scale * weights[f"{name}.weight"]

    def heads(name, values):
        return through(name, values).unflatten(-1, (-1, WIDTH // HEADS)).transpose(0, 1)

    def rotated(values):
        half = WIDTH // HEADS // 2
        angles = torch.arange(len(tokens))[:, None] / THETA ** (torch.arange(half) / half)
        turned = torch.complex(*values.split(half, -1)) * (1j * angles).exp()
        return torch.cat([turned.real, turned.imag], -1)

    state = weights[f"{names['embedding']}.weight"][tokens]
    for number in range(LAYERS):
        parts = (f"{names['layer']}.{number}.{part}" for part in names["parts"].split())
        first_norm, query, key, value, output, second_norm, gate, up, down = parts
        q, k, v = (heads(name, normed(first_norm, state)) for name in (query, key, value))
        attended = scaled_dot_product_attention(rotated(q), rotated(k), v, enable_gqa=True)
        state = state + through(output, attended.transpose(0, 1).flatten(1))
        inner = normed(second_norm, state)
        state = state + through(down, silu(through(gate, inner)) * through(up, inner))
    return through(names["head"], normed(names["norm"], state))
