"""Loading a model's tokenizer, without running any code that comes with the model."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers

from toolrail.files import read_text
from toolrail.vocabulary.locations import Finder, finder
from toolrail.vocabulary.ranks import read_tiktoken

# Kimi's files hold its tokens, but how it splits text into words is only in its code.
_CAPITAL, _SMALL = (
    rf"[\p{{L}}\p{{M}}&&[^\p{{Han}}{other}]]" for other in (r"\p{Ll}", r"\p{Lu}\p{Lt}")
)
_LEAD, _CONTRACTION = r"[^\r\n\p{L}\p{N}]?", "(?i:'(?:[stmd]|re|ve|ll))?"
KIMI_WORDS = "|".join(
    [
        r"\p{Han}+",
        f"{_LEAD}{_CAPITAL}*{_SMALL}+{_CONTRACTION}",
        f"{_LEAD}{_CAPITAL}+{_SMALL}*{_CONTRACTION}",
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]
)


def load_tokenizer(model: str, chat_template: Path | None = None, kind: Any = None) -> Any:
    """A transformers tokenizer for a hub id or folder, or ValueError. `kind` sets its class."""
    find = finder(model)
    try:
        tokenizer = _load(model, find, kind)
    except Exception as error:  # The hub client and each tokenizer class have errors of their own.
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(f"its tokenizer can't be loaded: {cause}") from error
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ValueError("it has no tokenizer.json")
    tokenizer.chat_template = (
        _text(chat_template) or tokenizer.chat_template or _processors_template(find)
    )
    return tokenizer


def _load(model: str, find: Finder, kind: Any) -> Any:
    config = _text(find("tokenizer_config.json")) or ""
    if not kind and not find("tokenizer.json") and (tekken := find("tekken.json")):
        from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

        template = _text(find("chat_template.jinja")) or json.loads(config or "{}").get(
            "chat_template"
        )
        tokenizer = convert_tekken_tokenizer(str(tekken), chat_template=template)
        tokenizer.name_or_path = model
        return tokenizer
    if not config and not Path(model).is_dir():
        raise ValueError("there is no such folder, and no such model could be had from the hub")
    if "tokenization_kimi" in config:
        return _kimi_tokenizer(model, json.loads(config), find)
    from transformers import AutoTokenizer

    if kind:
        return kind.from_pretrained(model, trust_remote_code=False)
    # Where mistral-common is installed it would take over, and it has no template to render.
    return AutoTokenizer.from_pretrained(model, trust_remote_code=False, mistral_format=False)


def _processors_template(find: Finder) -> str | None:
    """Where older image-text checkpoints keep theirs."""
    text = _text(find("chat_template.json"))
    return json.loads(text).get("chat_template") if text else None


def _text(path: Path | None) -> str | None:
    return read_text(path) if path else None


def _kimi_tokenizer(model: str, config: Mapping[str, Any], find: Finder) -> Any:
    from transformers import TokenizersBackend

    if (ranks := find("tiktoken.model")) is None:
        raise ValueError("tiktoken.model is missing")
    added = {entry["content"]: int(id) for id, entry in config["added_tokens_decoder"].items()}
    core = Tokenizer(_bpe(read_tiktoken(ranks.read_bytes()).tokens, added))
    words = pre_tokenizers.Split(Regex(KIMI_WORDS), "isolated")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.pre_tokenizer, core.decoder = (
        pre_tokenizers.Sequence([words, as_bytes]),
        decoders.ByteLevel(),
    )
    core.add_special_tokens([AddedToken(spelling, normalized=False) for spelling in added])
    return TokenizersBackend(  # type: ignore[no-untyped-call]
        tokenizer_object=core,
        name_or_path=model,
        bos_token=config.get("bos_token"),
        eos_token=config.get("eos_token"),
        chat_template=_text(find("chat_template.jinja")) or config.get("chat_template"),
    )


def _bpe(tokens: Mapping[int, bytes], added: Mapping[str, int]) -> models.BPE:
    """tiktoken merges any two neighbours that make a token, the lowest-ranked token first."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    letters = bytes_to_unicode()  # type: ignore[no-untyped-call]
    ranks = {tokens[rank].decode("latin-1").translate(letters): rank for rank in sorted(tokens)}
    splits = ((word[:cut], word[cut:]) for word in ranks for cut in range(1, len(word)))
    merges = [(left, right) for left, right in splits if left in ranks and right in ranks]
    return models.BPE({**ranks, **added}, merges, ignore_merges=True)
