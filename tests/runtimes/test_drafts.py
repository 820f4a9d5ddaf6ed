from toolrail import Vocabulary, compile_regex
from toolrail.runtimes.drafts import Drafter

LETTERS = b'0abcdefghijst",]}'
VOCABULARY = Vocabulary([*(bytes([byte]) for byte in LETTERS), b""], end_tokens=[len(LETTERS)])


def drafted(forced, lone_cost):
    def encode(text):
        return [LETTERS.index(byte) for byte in text.encode()]

    drafter = Drafter(VOCABULARY, encode, 24, pass_cost=7, lone_cost=lone_cost)
    history = drafter.new_history()
    history.extend([0])
    matcher = compile_regex(f"{forced}[st]+", VOCABULARY).matcher()
    return bytes(LETTERS[token] for token in drafter.draft(history, matcher, 99, 1).tokens).decode()


def test_where_a_lone_token_is_cheap_only_long_drafts_pay():
    assert drafted("ab", lone_cost=None) == "ab"
    assert drafted("ab", lone_cost=3) == ""
    assert drafted("abcdefghij", lone_cost=3) == "abcdefghij"
