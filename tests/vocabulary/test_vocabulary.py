import weakref

import numpy as np
import pytest

from toolrail.vocabulary import Vocabulary
from toolrail.vocabulary.table import is_markup


def test_a_vocabulary_keeps_its_own_copy():
    tokens = [b"a", b"<x>", b""]
    vocabulary = Vocabulary(tokens, end_tokens=np.array([2, 2]), control_tokens={1})
    tokens.clear()
    assert len(vocabulary) == 3
    assert vocabulary.end_tokens == (2,)
    assert vocabulary.control_tokens == {1}
    assert weakref.ref(vocabulary)() is vocabulary


@pytest.mark.parametrize(
    ("arguments", "error", "reason"),
    [
        ((["a"], [0]), TypeError, "token 0 must be bytes, not str"),
        (({b"a": 0}, [0]), TypeError, "list of bytes"),
        ((object(), [0]), TypeError, "from_tokenizer"),
        (([], [0]), ValueError, "tokens is empty"),
        (([b"a"], []), ValueError, "end_tokens is empty"),
        (([b"a"], 0), TypeError, "end_tokens must be a list"),
        (([b"a"], [1]), ValueError, "end_tokens has id 1"),
        (([b"a"], [0], [-1]), ValueError, "control_tokens has id -1"),
    ],
)
def test_bad_arguments_are_named(arguments, error, reason):
    with pytest.raises(error, match=reason):
        Vocabulary(*arguments)


def test_markup_is_told_from_text():
    markup = [
        "<tool_call>",
        "</think>",
        "<|tool_call_begin|>",
        "｜DSML｜",
        "<｜tool▁sep｜>",
        '<|"|>',
    ]
    markup += ["<tool_call|>", "<minimax:tool_call>", "[TOOL_CALLS]", "[/THINK]", "[e~[", "]~b]"]
    text = ["    ", "\n\n", "hello", "<table>", "</h1>", "<code>", "<=>", "<>", "[]", "[0]", "[i]"]
    assert [spelling for spelling in markup + text if is_markup(spelling)] == markup
