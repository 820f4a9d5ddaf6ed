import json
import random
from base64 import b64decode, b64encode

import pytest

from tests.server.harness import TEMPLATE, make_tokenizer
from toolrail.chat.conversation import Conversation, User
from toolrail.chat.prompt import Prompter
from toolrail.chat.tokenizer import KIMI_WORDS, load_tokenizer
from toolrail.vocabulary import Vocabulary


def test_a_template_file_replaces_the_models_own(tmp_path):
    make_tokenizer(None).save_pretrained(tmp_path)
    (file := tmp_path / "mine.txt").write_bytes(b"\xef\xbb\xbfa\r\nb")
    assert load_tokenizer(str(tmp_path), file).chat_template == "a\nb"


def test_an_image_text_checkpoint_may_keep_its_template_with_the_processor(tmp_path):
    make_tokenizer(template=None).save_pretrained(tmp_path)
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    assert load_tokenizer(str(tmp_path)).chat_template == TEMPLATE


@pytest.mark.parametrize("alone", [True, False])
def test_mistrals_tekken_file_loads_beside_mistral_common(alone, tmp_path, monkeypatch):
    installed = "transformers.integrations.mistral.tokenizer.is_mistral_common_available"
    monkeypatch.setattr(installed, lambda: True)
    controls = ["<unk>", "<s>", "</s>", "[TOOL_CALLS]"]
    pieces = [*(bytes([byte]) for byte in range(256)), b"hi"]
    sizes = {"default_vocab_size": 261, "default_num_special_tokens": 4}
    tekken = {
        "config": {"pattern": r"\w+|\W", "version": "v7", **sizes},
        "vocab": [{"rank": i, "token_bytes": b64encode(p).decode()} for i, p in enumerate(pieces)],
        "special_tokens": [
            {"rank": i, "token_str": text, "is_control": True} for i, text in enumerate(controls)
        ],
    }
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))
    (tmp_path / "config.json").write_text('{"model_type": "mistral"}')
    (tmp_path / "chat_template.jinja").write_text("{{ bos_token + messages[0].content }}")
    if not alone:
        load_tokenizer(str(tmp_path)).save_pretrained(tmp_path)
    tokenizer = load_tokenizer(str(tmp_path))
    prompter = Prompter(tokenizer, Vocabulary.from_tokenizer(tokenizer))
    assert prompter.format.name == "mistral_array"
    assert prompter.prompt(Conversation((User("hi"),))).tokens == [1, 260]


def test_kimi_loads_without_its_code_and_agrees_with_tiktoken(shared_data):
    tiktoken = pytest.importorskip("tiktoken")
    folder = shared_data / "kimi-tokenizer"
    lines = map(bytes.split, (folder / "tiktoken.model").read_bytes().splitlines())
    ranks = {b64decode(token): int(rank) for token, rank in lines}
    added = json.loads((folder / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    special = {entry["content"]: int(id) for id, entry in added.items()}
    oracle = tiktoken.Encoding(
        "kimi", pat_str=KIMI_WORDS, mergeable_ranks=ranks, special_tokens=special
    )
    tokenizer = load_tokenizer(str(folder))
    chance = random.Random(0)
    words = [word.decode(errors="ignore") for word in chance.sample(list(ranks), 3000)]
    text = "".join(chance.choices([*words, *special, *["\n", "  ", "12345", "I'LL"] * 100], k=8000))
    assert tokenizer.encode(text) == oracle.encode(text, allowed_special="all")

    tokenizer.chat_template = TEMPLATE.replace("<|im_start|>", "<|im_user|>")
    prompter = Prompter(tokenizer, Vocabulary.from_tokenizer(tokenizer), format="kimi_k2")
    tokens = prompter.prompt(Conversation((User(text),))).tokens
    start, end = special["<|im_user|>"], special["<|im_end|>"]
    assert tokens[: tokens.index(end)] == [start, *oracle.encode_ordinary(f"user\n{text}")]
