"""What is read from a GGUF file, against the tokenizer that it was written from."""

import pytest

pytest.importorskip("llama_cpp", reason="run scripts/conformance.sh llama-cpp")

from tests.runtimes import tiny
from tests.runtimes.engines import write_gguf
from tests.server.harness import TEMPLATE, make_tokenizer
from toolrail.apis.chat_request import ChatRequest
from toolrail.apis.wire import read
from toolrail.chat.prompt import Prompter
from toolrail.generation.loading import load_generator
from toolrail.runtimes import load_text_tools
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
    assert found._tokens == expected._tokens
    assert found._controls == expected._controls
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
