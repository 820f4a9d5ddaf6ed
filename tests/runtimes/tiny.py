"""Tiny random models, and transformers' own reading of them as the oracle."""

import asyncio

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from toolrail.runtimes.interface import Job, Sampling

GREEDY = Sampling(temperature=0)
END = 0
TEXT = 'Weather in Paris? {"name": "get_weather", "arguments": {"city": "Paris", "days": 3}}'
MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 32}
GRANITE = {"num_local_experts": 0, "shared_intermediate_size": 64, **MAMBA}


def make_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=300,
        special_tokens=["<end>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>")
    wrapped.add_tokens(["<tool_call>", "</tool_call>"])
    return wrapped


def make_model(folder, tokenizer, architecture="llama", **overrides):
    settings = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
        "initializer_range": 0.2,  # Wide, so that the context decides the next token.
        "tie_word_embeddings": False,
        "bos_token_id": END,
        "eos_token_id": END,
        "pad_token_id": END,
    }
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **settings | overrides)
    # Rounded to 16 bits, as published checkpoints are.
    AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)


def logprobs_after(model, tokens):
    return model(torch.tensor([tokens])).logits[0, -1].log_softmax(-1).numpy()


def transformers_greedy(model, prompt, count, **options):
    inputs = torch.tensor([prompt])
    output = model.generate(
        inputs,
        attention_mask=torch.ones_like(inputs),
        max_new_tokens=count,
        do_sample=False,
        **options,
    )
    return output[0, len(prompt) :].tolist()


def job(prompt, max_tokens=24, sampling=GREEDY, matcher=None):
    return Job(prompt, max_tokens, frozenset([END]), sampling, matcher)


async def collect(runtime, one):
    return [step async for step in runtime.generate(one)]


def run(runtime, one):
    return asyncio.run(collect(runtime, one))


def run_together(runtime, jobs):
    """Each job's steps, or its exception."""

    async def together():
        return await asyncio.gather(*(collect(runtime, j) for j in jobs), return_exceptions=True)

    return asyncio.run(together())


def tokens(steps):
    return [step.token for step in steps]
