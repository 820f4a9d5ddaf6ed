from toolrail import Vocabulary, compile_regex
from toolrail.runtimes.drafts import Drafter
from toolrail.runtimes.drafts.chances import Chances

VOCABULARY = Vocabulary([*(bytes([byte]) for byte in range(256)), b""], end_tokens=[256])


def drafted(pattern, prompt=b"0", lone_cost=None, batch_size=1, room=99):
    drafter = Drafter(VOCABULARY, lambda text: list(text.encode()), 24, 7, lone_cost)
    history = drafter.new_history()
    history.extend(prompt)
    matcher = compile_regex(pattern, VOCABULARY).matcher()
    tokens = drafter.draft(history, matcher, room, batch_size).tokens
    assert len(history) == len(prompt) and all(map(matcher.accept, tokens))
    return bytes(tokens)


def test_where_a_lone_token_is_cheap_only_long_drafts_pay():
    assert drafted("ab[st]+").startswith(b"a")
    assert drafted("ab[st]+", lone_cost=3) == b""
    assert drafted("abcdefghij[st]+", lone_cost=3).startswith(b"abcdefghi")


def test_a_draft_keeps_to_its_room():
    assert drafted("abcdefghij[st]+", room=4) == b"abcd"
    assert drafted("abcdefghij[st]+", room=0) == b""


def test_a_full_batch_gets_forced_text_but_no_gamble():
    pattern, prompt = "abc(left|right)s+", b"abcleft abcright"
    assert drafted(pattern, prompt, batch_size=64) in (b"ab", b"abc")


def test_chances_approach_the_rates_that_they_see():
    chances, candidates = Chances({}), {1: ["often"], 2: ["seldom"]}
    for chosen in [1, 1, 2, 1, 9, 1, 1, 9, 1, 1] * 200:
        chances.learn(candidates, chosen)
    assert [round(chance, 1) for chance in chances.of(candidates).values()] == [0.7, 0.1]
