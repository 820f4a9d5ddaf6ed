"""The gateway and the verifier, each reading the same bytes from a real server."""

import asyncio
import json
from contextlib import aclosing

import pytest
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from tests.server.harness import serving
from toolrail.chat.errors import RequestError
from toolrail.client import transport
from toolrail.client.endpoint import Endpoint
from toolrail.evals.sending import sender
from toolrail.gateway.reply import UpstreamReply
from toolrail.gateway.upstream import TransientFailure, Upstream

PIECES = ["a\u2028b", "\x85한\ufeff", "\x0bc"]
CHUNKS = [
    *({"choices": [{"delta": {"content": piece}}]} for piece in PIECES),
    {"choices": [{"finish_reason": "stop"}]},
]


def events(chunks=CHUNKS, end="\n", indent=None):
    texts = [json.dumps(chunk, ensure_ascii=False, indent=indent) for chunk in chunks]
    return "".join(
        "".join(f"data: {line}{end}" for line in text.split("\n")) + end for text in texts
    ).encode()


@pytest.fixture(scope="module")
def url():
    """Answers with the bytes that the request holds, `size` at a time."""

    async def complete(http):
        body = await http.json()
        data, size = bytes.fromhex(body["reply"]), body["size"]

        async def parts():
            for start in range(0, len(data), size):
                yield data[start : start + size]
                await asyncio.sleep(0)

        return StreamingResponse(parts(), headers={"content-type": body["type"]})

    routes = [Route("/v1/chat/completions", complete, methods=["POST"])]
    with serving(Starlette(routes=routes)) as address:
        yield address


def asking(reply, size=4096, type="text/event-stream"):
    return {"reply": reply.hex(), "size": size, "type": type}


async def gateway_reads(url, body):
    upstream, reply = Upstream(Endpoint(url)), UpstreamReply()
    try:
        async with aclosing(upstream.chunks(body)) as chunks:
            async for chunk in chunks:
                reply.add(chunk)
    finally:
        await upstream.close()
    return reply


async def verifier_reads(url, body):
    async with sender(Endpoint(url, retries=0)) as send:
        return await send(body)


@pytest.mark.parametrize("size", [1, 4096])
@pytest.mark.parametrize(
    "stream",
    [
        pytest.param(events(), id="lf"),
        pytest.param(events(end="\r\n"), id="crlf"),
        pytest.param(events(end="\r"), id="cr"),
        pytest.param(events(indent=1), id="multi-line"),
        pytest.param(events(end="\r\n", indent=1), id="multi-line crlf"),
        pytest.param(b"\xef\xbb\xbf" + events(), id="byte-order mark"),
        pytest.param(events().rstrip(), id="last event open"),
        pytest.param(b": hi\n\nid: 1\n\nevent: ping\ndata:\n\n" + events(), id="other fields"),
    ],
)
def test_both_read_every_form_of_stream(url, stream, size):
    relayed = asyncio.run(gateway_reads(url, asking(stream, size)))
    assert (relayed.text, relayed.finish_reason) == ("".join(PIECES), "stop")
    verified = asyncio.run(verifier_reads(url, asking(stream, size)))
    assert (verified["content"], verified["error"]) == ("".join(PIECES), None)
    assert 0 < verified["first_token_seconds"] <= verified["seconds"]


def test_the_verifier_reads_a_stream_under_another_type_but_does_not_time_it(url):
    verified = asyncio.run(verifier_reads(url, asking(events(), type="application/json")))
    assert (verified["content"], verified["first_token_seconds"]) == ("".join(PIECES), None)


def test_the_gateway_delivers_no_guess_at_broken_utf8(url):
    body = asking(events().replace("한".encode(), b"\xff"))
    with pytest.raises(TransientFailure, match="not a chat completion"):
        asyncio.run(gateway_reads(url, body))
    assert "\ufffd" in asyncio.run(verifier_reads(url, body))["content"]


def test_both_refuse_a_reply_over_the_cap(url, monkeypatch):
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", 50)
    with pytest.raises(RequestError, match="reply is over 50 bytes"):
        asyncio.run(gateway_reads(url, asking(events())))
    assert "reply is over 50 bytes" in asyncio.run(verifier_reads(url, asking(events())))["error"]


def test_only_the_gateway_mends_calls_that_share_an_index(url):
    calls = [{"index": 0, "id": id, "function": {"name": "f", "arguments": "{}"}} for id in "ab"]
    body = asking(events([{"choices": [{"delta": {"tool_calls": calls}}]}, CHUNKS[-1]]))
    assert [call.arguments for call in asyncio.run(gateway_reads(url, body)).calls] == ["{}", "{}"]
    assert asyncio.run(verifier_reads(url, body))["calls"] == ({"name": "f", "arguments": "{}{}"},)


def test_a_refusal_is_marked(url):
    chunks = [CHUNKS[0], *({"choices": [{"delta": {"refusal": said}}]} for said in ("No", "."))]
    reply = asyncio.run(gateway_reads(url, asking(events(chunks))))
    assert (reply.refusal, reply.text) == (True, PIECES[0] + "No.")
