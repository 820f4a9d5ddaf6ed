"""Each tokenizer format, built small by its own library, which then judges the bytes."""

import base64
import io
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import sentencepiece

from toolrail import compile_tools
from toolrail.vocabulary import Vocabulary

tokenizers = pytest.importorskip("tokenizers")

CORPUS = [
    "the quick brown fox jumps over the lazy dog",
    "café naïve 東京",
    "def f(x): return x",
] * 9
TEXT = "the café\tin 東京 😀\n  <table>x\x00\x7f\xa0\xad déjà"


def spelled(vocabulary, ids):
    text = b"".join(vocabulary.token_bytes[token] for token in ids).decode()
    return text[1:] if vocabulary._leading_space else text


def controls(vocabulary):
    return {vocabulary.token_bytes[token].decode() for token in vocabulary.control_tokens}


def ends(vocabulary):
    return [vocabulary.token_bytes[token].decode() for token in vocabulary.end_tokens]


def rank_lines(tokens):
    return b"".join(b"%s %d\n" % (base64.b64encode(token), i) for i, token in enumerate(tokens))


@pytest.fixture
def byte_level():
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(CORPUS, 300, show_progress=False, special_tokens=["<|im_end|>"])
    tokenizer.add_tokens(["<tool_call>", "<table>", "déjà", "  ", "<|stop|>"])
    return tokenizer


def test_byte_level_bpe(byte_level):
    vocabulary = Vocabulary.from_tokenizer(byte_level)
    assert spelled(vocabulary, byte_level.encode(TEXT).ids) == TEXT
    assert {bytes([byte]) for byte in range(256)} <= set(vocabulary.token_bytes)
    assert controls(vocabulary) == {"<|im_end|>", "<tool_call>", "<|stop|>"}
    assert ends(vocabulary) == ["<|im_end|>"]


@pytest.mark.parametrize("kind", ["BPE", "Unigram"])
@pytest.mark.parametrize("prepend", ["first", "never"])
def test_byte_fallback(kind, prepend):
    pieces = ["<unk>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "t", "▁t", "é"]
    if kind == "BPE":
        ids = {piece: token for token, piece in enumerate(pieces)}
        model = tokenizers.models.BPE(ids, [("▁", "t")], unk_token="<unk>", byte_fallback=True)
    else:
        model = tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 0, True)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme=prepend)
    tokenizer.add_special_tokens(["</s>"])
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    assert vocabulary._leading_space == (prepend == "first")
    assert spelled(vocabulary, tokenizer.encode(TEXT).ids) == TEXT
    assert controls(vocabulary) == {"<unk>", "</s>"}


def test_a_folder_and_its_transformers_object_agree(byte_level, tmp_path):
    transformers = pytest.importorskip("transformers")
    backend = tokenizers.Tokenizer.from_str(byte_level.to_str())
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>")
    wrapped.save_pretrained(tmp_path)
    config = {"eos_token_id": [backend.token_to_id("<|stop|>")]}
    (tmp_path / "generation_config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    loaded = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for source in (tmp_path, str(tmp_path), tmp_path / "tokenizer.json", loaded):
        vocabulary = Vocabulary.from_tokenizer(source)
        assert ends(vocabulary) == ["<|im_end|>", "<|stop|>"]
        assert spelled(vocabulary, backend.encode(TEXT).ids) == TEXT
    assert Vocabulary.from_tokenizer(tmp_path, end_tokens=[7]).end_tokens == (7,)


def test_tools_are_compiled_in_the_format_of_the_tokenizers_template(byte_level, tmp_path):
    transformers = pytest.importorskip("transformers")
    backend = tokenizers.Tokenizer.from_str(byte_level.to_str())
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>")

    def takes(source, text):
        matcher = compile_tools([{"name": "f"}], Vocabulary.from_tokenizer(source)).matcher()
        return all(map(matcher.accept, backend.encode(text).ids))

    xml, hermes = "<tool_call>\n<function=f>", '<tool_call>\n{"name": "f"'
    assert takes(wrapped, hermes) and not takes(wrapped, xml)
    wrapped.chat_template = "<tool_call>\n<function={{ name }}>\n<parameter={{ key }}>"
    wrapped.save_pretrained(tmp_path / "file")
    wrapped.save_pretrained(tmp_path / "config", save_jinja_files=False)
    for source in (wrapped, tmp_path / "file", tmp_path / "config"):
        assert takes(source, xml) and not takes(source, hermes)
    wrapped.chat_template = "{{ message.tool_calls }}"
    with pytest.raises(ValueError, match=r"unknown syntax.*format="):
        takes(wrapped, hermes)


def test_a_folder_needs_no_tokenizer_library(byte_level, tmp_path):
    byte_level.save(str(tmp_path / "tokenizer.json"))
    script = (
        "import sys; from toolrail.vocabulary import Vocabulary;"
        "Vocabulary.from_tokenizer(sys.argv[1]);"
        "assert not {'torch', 'transformers', 'tokenizers', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_a_hub_id_without_the_hub_library_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match="pip install huggingface_hub"):
        Vocabulary.from_tokenizer("some/model")


def test_tiktoken(tmp_path):
    tiktoken = pytest.importorskip("tiktoken")
    tokens = [*(bytes([byte]) for byte in range(256)), b"th", b"the", b"\xe6\x9d"]
    ranks = {token: rank for rank, token in enumerate(tokens)}
    specials = {"<|eot_id|>": 260, "<think>": 262}
    encoding = tiktoken.Encoding(
        "small", pat_str=r"\S+|\s+", mergeable_ranks=ranks, special_tokens=specials
    )
    (tmp_path / "tokenizer.model").write_bytes(rank_lines(tokens).replace(b"\n", b"\r\n") + b"\n")
    added = {token: {"content": name, "special": False} for name, token in specials.items()}
    config = {"added_tokens_decoder": added, "eos_token": {"content": "<|eot_id|>"}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    for source in (encoding, tmp_path):
        vocabulary = Vocabulary.from_tokenizer(source)
        assert vocabulary.token_bytes == (*tokens, b"", b"<|eot_id|>", b"", b"<think>")
        assert vocabulary.control_tokens == {260, 262}
        assert vocabulary.end_tokens == (260,)


@pytest.mark.parametrize("listed", [None, ["<unk>", "<s>", "</s>", "[ARGS]"]])
def test_tekken(tmp_path, listed):
    description = {
        "config": {"default_num_special_tokens": 30, "default_vocab_size": 32},
        "vocab": [
            {"rank": i, "token_bytes": text} for i, text in enumerate(["YQ==", "/w==", "Yw=="])
        ],
    }
    if listed:
        description["special_tokens"] = [{"rank": i, "token_str": s} for i, s in enumerate(listed)]
    (tmp_path / "tekken.json").write_text(json.dumps(description))
    vocabulary = Vocabulary.from_tokenizer(tmp_path)
    assert vocabulary.token_bytes[29:] == (b"<SPECIAL_29>", b"a", b"\xff")
    assert vocabulary.token_bytes[3] == (b"[ARGS]" if listed else b"[INST]")
    assert vocabulary.control_tokens == set(range(30))
    assert vocabulary.end_tokens == (2,)


@pytest.mark.parametrize("leading_space", [True, False])
def test_sentencepiece(tmp_path, leading_space):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=330,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        add_dummy_prefix=leading_space,
        eos_piece="<stop>",
        control_symbols=["[TOOL_CALLS]"],
        user_defined_symbols=["<table>", "<think>"],
        minloglevel=2,
    )
    (tmp_path / "tokenizer.model").write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    for source in (processor, tmp_path):
        vocabulary = Vocabulary.from_tokenizer(source)
        assert spelled(vocabulary, processor.encode(TEXT)) == TEXT
        assert controls(vocabulary) == {"<unk>", "<s>", "<stop>", "[TOOL_CALLS]", "<think>"}
        assert ends(vocabulary) == ["<stop>"]
        assert vocabulary._leading_space == leading_space


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "isn't a tokenizer.json"),
        (b'{"hidden_size": 8}', "isn't a tokenizer.json"),
        (b'{"model": ', "can't read"),
        (b'{"model": []}', "malformed"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n\x7fshort", "cut short"),
        (b"YQ== 0\nYg==\n", "can't read"),
        (b"YQ== 0\n", "names no end token"),
    ],
)
def test_bad_files(tmp_path, content, reason):
    (tmp_path / "tokenizer.model").write_bytes(content)
    with pytest.raises(ValueError, match=reason):
        Vocabulary.from_tokenizer(tmp_path)


def test_bad_sources(tmp_path):
    word_piece = tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0, "##a": 1}))
    with pytest.raises(ValueError, match=r"unsupported tokenizer \(WordPiece\)"):
        Vocabulary.from_tokenizer(word_piece)
    with pytest.raises(ValueError, match="found no tokenizer"):
        Vocabulary.from_tokenizer(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        Vocabulary.from_tokenizer(str(tmp_path / "absent"))
    with pytest.raises(TypeError, match="not NoneType"):
        Vocabulary.from_tokenizer(None)
    (tmp_path / "huge.tiktoken").write_bytes(b"YQ== 99999999999\n")
    with pytest.raises(ValueError, match="token ids must be"):
        Vocabulary.from_tokenizer(tmp_path, end_tokens=[0])


def test_kimi(shared_data):
    vocabulary = Vocabulary.from_tokenizer(shared_data / "kimi-tokenizer")
    assert len(vocabulary) == 163_840
    assert vocabulary.token_bytes[163_586] == b"<|im_end|>"
    assert {"<|tool_call_begin|>", "<think>", "<|im_end|>"} <= controls(vocabulary)
    assert min(vocabulary.control_tokens) == 163_584


def test_published_tokenizers_agree_with_their_own_libraries():
    if "TOOLRAIL_TOKENIZERS" not in os.environ:
        pytest.skip("point TOOLRAIL_TOKENIZERS at a folder of published tokenizers")
    folder = Path(os.environ["TOOLRAIL_TOKENIZERS"])
    encoded = {
        path: tokenizers.Tokenizer.from_file(str(path)).encode(TEXT, add_special_tokens=False).ids
        for path in folder.rglob("tokenizer.json")
    }
    for path in folder.rglob("*.model.v*"):
        encoded[path] = sentencepiece.SentencePieceProcessor(str(path)).encode(TEXT)
    assert encoded
    for path, ids in encoded.items():
        assert spelled(Vocabulary.from_tokenizer(path), ids) == TEXT, path


@pytest.mark.model
def test_granite_by_hub_id_and_as_an_object():
    transformers = pytest.importorskip("transformers")
    name = "ibm-granite/granite-4.0-350m"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    for vocabulary in map(Vocabulary.from_tokenizer, (name, tokenizer)):
        assert len(vocabulary) == 100_352
        assert spelled(vocabulary, tokenizer.encode(TEXT)) == TEXT
        assert {"<tool_call>", "<think>"} <= controls(vocabulary)
        assert ends(vocabulary) == ["<|end_of_text|>"]


def test_a_refusal_by_the_hub_is_not_taken_for_a_missing_file(tmp_path):
    class Refuses(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Refuses) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_OFFLINE": "0"}
        settings |= {"HF_HOME": str(tmp_path), "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
        script = "from toolrail.vocabulary import Vocabulary; Vocabulary.from_tokenizer('a/b')"
        command = [sys.executable, "-c", script]
        result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        hub.shutdown()
    assert "refused a/b (403)" in result.stderr.splitlines()[-1]
