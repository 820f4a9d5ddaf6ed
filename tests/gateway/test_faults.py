"""Time-outs, refusals and broken streams, and the text that streams meanwhile."""

import asyncio
import threading

import anthropic
import openai
import pytest

from tests.apis.clients import Responses, read_events, user
from tests.gateway.faulty import Say, raw_stream, refuse, stall
from tests.server.chatting import LAMP, body
from toolrail.server.launch import claim_port

ON = ("lamp", {"on": True})
INVALID = ("lamp", '{"on": tr')


@pytest.mark.parametrize(
    "fault",
    [
        refuse(429),
        refuse(503),
        Say(calls=[ON], break_at=3),
        raw_stream("{not json"),
        raw_stream({"error": {"message": "Out of memory."}}),
        raw_stream({"choices": [{"finish_reason": "abort"}]}),
        raw_stream("[DONE]"),
    ],
)
def test_a_passing_fault_is_retried(front, upstream, stream, fault):
    upstream.follow(fault, Say(calls=[ON]))
    outcome = front.ask(stream)
    assert (outcome.calls, outcome.report) == ([ON], {"retries": 1})


@pytest.mark.parametrize(
    ("fault", "status", "code", "attempts"),
    [
        (refuse(429), 429, "upstream_rate_limited", 5),
        (refuse(429, wait="3600"), 429, "upstream_rate_limited", 1),
        (refuse(500, "Bad upstream-secret."), 502, "upstream_failed", 5),
        (refuse(400, code="context_length_exceeded"), 400, "context_length_exceeded", 1),
        (refuse(401, "Bad key upstream-s***"), 502, "upstream_failed", 1),
        (refuse(404), 502, "upstream_failed", 1),
    ],
)
def test_a_lasting_refusal_has_a_status(front, upstream, stream, fault, status, code, attempts):
    upstream.follow(fault)
    error = front.ask(stream).error
    assert (front.status, error["code"], len(upstream.bodies)) == (status, code, attempts)
    assert "upstream-s" not in error["message"]


def test_a_stalled_upstream_times_out_despite_its_comments(upstream, gateway_before):
    upstream.follow(stall)
    with gateway_before(upstream.url, timeout=0.2, retries=1) as front:
        assert front.ask(False).error["code"] == "upstream_timeout"
        assert front.status == 504


def test_an_upstream_that_is_down_is_a_502(gateway_before):
    with claim_port("127.0.0.1", 0) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        with gateway_before(url, "any") as front:
            assert (front.ask(True).error["code"], front.status) == ("upstream_failed", 502)


def test_text_streams_while_the_call_is_held(front, upstream):
    seen = threading.Event()
    waited = []

    async def until_seen():
        waited.append(await asyncio.to_thread(seen.wait, 30))

    upstream.follow(Say("One\u2028moment.", [ON], before_calls=until_seen))
    request = body(tools=[LAMP], stream=True)
    with front.http.stream("POST", "/chat/completions", json=request) as response:
        for line in response.iter_lines():
            if r'"content":"One\u2028"' in line:
                seen.set()
    assert waited == [True]


def test_a_client_that_leaves_ends_the_upstreams_work(front, upstream):
    ended = threading.Event()

    async def forever():
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    upstream.follow(Say("One moment.", [ON], before_calls=forever))
    with front.http.stream("POST", "/chat/completions", json=body(stream=True)) as response:
        next(line for line in response.iter_lines() if "nt." in line)
    assert ended.wait(30)


@pytest.mark.parametrize(
    ("first", "second", "streamed_text"),
    [
        (Say("One moment.", [INVALID]), Say("One moment.", [ON]), "One moment."),
        (Say("One moment.", [INVALID]), Say("Right away.", [ON]), "One moment."),
        (Say("One moment.", [INVALID]), Say("I can't."), "One moment.\n\nI can't."),
        (Say("It is sunny.", break_at=2), Say("It is sunny today."), "It is sunny today."),
    ],
)
def test_a_retry_repeats_no_text(front, upstream, stream, first, second, streamed_text):
    upstream.follow(first, second)
    outcome = front.ask(stream)
    assert outcome.text == (streamed_text if stream else second.text)
    assert outcome.calls == second.calls


def test_text_that_broke_off_is_never_joined_to_other_text(front, upstream):
    upstream.follow(Say("It is sunny.", break_at=2), Say("Well.", [INVALID]), Say("Expect rain."))
    outcome = front.ask(True)
    assert (outcome.text, outcome.error["code"]) == ("It is su", "upstream_failed")


def test_a_failed_stream_raises_in_each_official_client(front, upstream):
    upstream.follow(Say("One moment.", [INVALID]))
    url = str(front.http.base_url)
    with openai.OpenAI(base_url=url, api_key="unused") as client:
        with pytest.raises(openai.APIError, match="no valid turn"):
            list(client.responses.create(model="any", input="Hello.", stream=True))
        with pytest.raises(openai.APIError, match="no valid turn"):
            list(client.chat.completions.create(model="any", **body(), stream=True))
    with anthropic.Anthropic(base_url=url.removesuffix("/v1/"), api_key="unused") as client:
        request = {"model": "any", "max_tokens": 9, "messages": [user("Hello.")]}
        with pytest.raises(anthropic.APIError, match="no valid turn"):
            list(client.messages.create(**request, stream=True))
    response = front.http.post("/responses", json={"input": "Hello.", "stream": True})
    last = [Responses.event_type.validate_python(e) for e in read_events(response.text)][-1]
    assert last.response.status == "failed"


def test_the_upstreams_own_wait_reaches_the_client(front, upstream):
    upstream.follow(refuse(429, wait="300"))
    assert front.http.post("/chat/completions", json=body()).headers["retry-after"] == "300"


def test_anthropics_client_finds_the_model_and_the_request_id(front):
    url = str(front.http.base_url).removesuffix("/v1/")
    with anthropic.Anthropic(base_url=url, api_key="unused") as client:
        model = client.models.retrieve("faulty")
    assert (model.type, model.display_name) == ("model", "faulty") and model.created_at.year > 2000
    assert model._request_id.startswith("req_")
