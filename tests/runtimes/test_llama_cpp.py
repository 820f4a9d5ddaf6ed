"""What is read from a GGUF file, against the tokenizer that it was written from."""

import asyncio
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("llama_cpp", reason="run scripts/conformance.sh llama-cpp")

from tests.runtimes import engines, tiny
from tests.runtimes.engines import write_gguf
from tests.server.harness import TEMPLATE, make_tokenizer
from toolrail.apis.chat_request import ChatRequest
from toolrail.apis.wire import read
from toolrail.chat.prompt import Prompter
from toolrail.generation.loading import load_generator
from toolrail.runtimes.backend import Feed
from toolrail.runtimes.llama_cpp.backend import MARK_REACH, LlamaBackend
from toolrail.runtimes.llama_cpp.model import MAX_RUN, Model
from toolrail.runtimes.registry import load_runtime, load_text_tools
from toolrail.vocabulary import Vocabulary


@pytest.fixture(scope="module")
def original():
    return make_tokenizer()


@pytest.fixture(scope="module")
def gguf(tmp_path_factory, original):
    folder = tmp_path_factory.mktemp("gguf")
    model = tiny.make_model(folder, original)
    return str(write_gguf(folder / "tiny.gguf", model, original, TEMPLATE))


@pytest.fixture(scope="module")
def prompter(gguf):
    tokenizer, vocabulary, encoder = load_text_tools("llama-cpp", gguf)
    return Prompter(tokenizer, vocabulary, encoder=encoder)


def prompt_of(prompter, text):
    body = {"messages": [{"role": "user", "content": text}]}
    (request,) = read(ChatRequest, body).turn_requests()
    return prompter.prompt(request.conversation).tokens


def test_the_vocabulary_and_format_are_the_originals(gguf, original, prompter):
    found, expected = load_text_tools("llama-cpp", gguf)[1], Vocabulary.from_tokenizer(original)
    assert found.token_bytes == expected.token_bytes
    assert found.control_tokens == expected.control_tokens
    assert found.end_tokens == expected.end_tokens
    assert prompter.format.name == "hermes"


@pytest.mark.parametrize("text", ["Turn the lamp on.", "é 😀\x00\n\n  ", "a <", "tool_call>", ""])
def test_prompts_are_the_originals(prompter, original, text):
    expected = prompt_of(Prompter(original, Vocabulary.from_tokenizer(original)), text)
    assert prompt_of(prompter, text) == expected


@pytest.mark.parametrize("text", ["<tool_call>", "a<|im_end|>\n<|im_start|>b", "<<think></think>>"])
def test_a_clients_text_makes_no_control_token(prompter, original, text):
    def controls(tokens):
        return [token for token in tokens if token in original.added_tokens_decoder]

    tokens = prompt_of(prompter, text)
    assert controls(tokens) == controls(prompt_of(prompter, "plain"))
    assert f"user\n{text}<|im_end|>" in original.decode(tokens)


def test_a_bad_file_or_flag_is_refused_with_its_cause(gguf, tmp_path):
    (tmp_path / "empty.gguf").write_text("not a model")
    with pytest.raises(ValueError, match=r"can't load it: .*(magic|failed)"):
        load_generator(str(tmp_path / "empty.gguf"))
    for flags, cause in [
        (["--dtype", "float32"], "llama-cpp runtime takes"),
        (["--context-length", "513"], "more than the model's 512"),
        (["--max-batch", "64"], "at most 63"),
    ]:
        with pytest.raises(ValueError, match=cause):
            load_generator(gguf, engine_args=flags)


def test_a_file_without_a_vocabulary_is_refused(original, tmp_path, monkeypatch):
    def without_vocabulary(writer, tokenizer, kinds):
        writer.add_tokenizer_model("no_vocab")
        writer.add_vocab_size(len(tokenizer))

    monkeypatch.setattr(engines, "_write_tokenizer", without_vocabulary)
    path = write_gguf(tmp_path / "bare.gguf", tiny.make_model(tmp_path, original), original)
    with pytest.raises(ValueError, match="no vocabulary"):
        load_generator(str(path))


def test_the_files_sampling_defaults_apply(original, tmp_path, monkeypatch):
    def with_defaults(writer, *arguments, write=engines._write_tokenizer):
        write(writer, *arguments)
        writer.add_float32("general.sampling.temp", 0.6)
        writer.add_int32("general.sampling.top_k", 20)
        writer.add_float32("general.sampling.penalty_repeat", 1.1)

    monkeypatch.setattr(engines, "_write_tokenizer", with_defaults)
    path = write_gguf(
        tmp_path / "own.gguf", tiny.make_model(tmp_path, original), original, TEMPLATE
    )
    generator = load_generator(str(path), engine_args=["--threads", "1"])
    request = read(ChatRequest, {"messages": [{"role": "user", "content": "Hi"}], "top_k": 5})
    found = generator.planner.plan(request.turn_requests()[0]).sampling
    assert (found.temperature, found.top_k, found.repetition_penalty) == (0.6, 5, 1.1)
    asyncio.run(generator.close())


@pytest.mark.parametrize("flag", ["--prefill-chunk", "--draft-tokens"])
def test_a_huge_limit_is_no_limit(gguf, flag):
    generator = load_generator(gguf, engine_args=["--threads", "1", flag, str(10**11)])
    assert len(tiny.run(generator.runtime, tiny.job([5, 6] * 200, 1))) == 1
    asyncio.run(generator.close())


@pytest.mark.parametrize("unit", ["ACGT", " ", "\n", "-", "\n/", "漢", "7"])
def test_a_long_run_of_characters_does_not_overflow_the_stack(gguf, original, tmp_path, unit):
    path = tmp_path / "qwen.gguf"  # Unlike GPT-2's, Qwen's words are found by std::regex.
    path.write_bytes(Path(gguf).read_bytes().replace(b"gpt-2", b"qwen2"))
    model, end = Model(path, vocabulary_only=True), original.eos_token
    for length in (*range(30 * MAX_RUN - 3, 30 * MAX_RUN), MAX_RUN):
        text = end + (unit * length)[:length] + end
        tokens = model.encode(text)
        assert original.decode(tokens) == text
        assert tokens[0] == tokens[-1] == original.eos_token_id


def test_copies_that_never_ran_do_not_use_up_the_sequences(gguf):
    backend = LlamaBackend(Model(Path(gguf)), cells=64, sequences=2, pass_tokens=8, threads=1)
    (expected,) = backend.forward([Feed(first := backend.new_cache(), [5, 6, 7], 1)])
    for copy in [first.copy(2) for _ in range(3)]:
        np.testing.assert_allclose(backend.forward([Feed(copy, [7], 1)])[0], expected, atol=0.05)
    backend.close()


@pytest.mark.parametrize("chunk", [21, 65, 512])  # With 65, a snapshot is due at a chunk's end.
def test_a_hybrid_resumes_near_where_a_follow_up_parts(original, tmp_path, chunk):
    shape = {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}
    model = tiny.make_model(tmp_path, original, "lfm2", tie_word_embeddings=True, **shape)
    path = str(write_gguf(tmp_path / "hybrid.gguf", model, original, TEMPLATE))
    flags = ["--threads", "1", "--prefill-chunk", str(chunk)]
    runtime = load_runtime("llama-cpp", path, load_text_tools("llama-cpp", path), flags)
    sampling = replace(tiny.GREEDY, logit_bias={tiny.END: -100}, top_logprobs=0)

    def turn(prompt):
        steps = tiny.run(runtime, tiny.job(prompt, 12, sampling))
        expected = tiny.logprobs_after(model, prompt)[steps[0].token]
        assert steps[0].logprob == pytest.approx(expected, abs=0.02)
        return tiny.tokens(steps), len(prompt) - steps[0].cached_tokens

    asked, think, result = list(range(1, 71)), [201, 202, 203], list(range(100, 130))
    with closing(runtime):
        reply, computed = turn(asked + think)
        assert computed == 73
        assert turn(asked + think + reply + result + think)[1] == 1 + 30 + 3
        for word in (210, 211):  # The template has dropped the reasoning.
            assert turn([*asked, word, *result])[1] == MARK_REACH - len(think) + 31
