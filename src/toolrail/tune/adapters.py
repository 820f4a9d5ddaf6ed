"""Turning a LoRA adapter into a checkpoint that can be served or trained further."""

from __future__ import annotations

from pathlib import Path


def is_adapter(folder: Path) -> bool:
    return (folder / "adapter_config.json").exists()


def expand(adapter: Path, out: Path) -> Path:
    """In float32: in bfloat16 most of a small update would be rounded away."""
    import torch
    from peft import AutoPeftModelForCausalLM

    from toolrail.chat.tokenizer import load_tokenizer

    model = AutoPeftModelForCausalLM.from_pretrained(adapter, dtype=torch.float32)
    model.merge_and_unload().save_pretrained(out)
    load_tokenizer(str(adapter)).save_pretrained(out)
    return out
