import pytest

from tests.runtimes import tiny
from toolrail.runtimes.interface import TextTools
from toolrail.runtimes.registry import load_runtime
from toolrail.vocabulary import Vocabulary


@pytest.fixture(scope="session")
def tokenizer():
    return tiny.make_tokenizer()


@pytest.fixture(scope="session")
def vocabulary(tokenizer):
    return Vocabulary.from_tokenizer(tokenizer)


@pytest.fixture(scope="session")
def prompt(tokenizer):
    return tokenizer.encode(tiny.TEXT)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tiny-llama")


@pytest.fixture(scope="session")
def oracle(folder, tokenizer):
    return tiny.make_model(folder, tokenizer)


@pytest.fixture
def open_runtime(folder, oracle, tokenizer, vocabulary):
    """Opens runtimes, on the tiny Llama unless told otherwise, and closes them afterwards."""
    opened = []

    def open_one(*flags, name="transformers", model=folder):
        if name == "transformers":
            flags = ("--device", "cpu", "--threads", "1", *flags)
        runtime = load_runtime(name, str(model), TextTools(tokenizer, vocabulary), flags)
        opened.append(runtime)
        return runtime

    yield open_one
    for runtime in opened:
        runtime.close()
