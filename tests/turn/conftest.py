"""A scripted model, local and behind the gateway, streamed and not."""

import json

import pytest

from tests.gateway.conftest import Front, _gateway
from tests.gateway.faulty import FaultyUpstream, Say
from tests.server.chatting import Chat
from tests.server.harness import call_text, serving


@pytest.fixture(scope="module")
def upstream():
    faulty = FaultyUpstream()
    with serving(faulty.app) as faulty.url, _gateway(faulty.url) as faulty.front:
        yield faulty


class Model:
    """Gives the next of its replies each time that it is told of an error. A reply is a text, a
    call or a list of calls."""

    def __init__(self, upstream, stream, tools):
        self._upstream, self._stream, self._tools = upstream, stream, tools
        self.is_local = upstream is None

    def ask(self, text, *replies, **fields):
        replies = [[reply] if isinstance(reply, tuple) else reply for reply in replies]
        self.prompts = []
        earlier = sum(each["role"] == "assistant" for each in fields.get("messages", ()))

        def reply_to(prompt, marker):
            self.prompts.append(prompt)
            return replies[min(prompt.count(marker) - self.is_local - earlier, len(replies) - 1)]

        def written(prompt):
            reply = reply_to(prompt, "<|im_start|>assistant")
            return reply if isinstance(reply, str) else "\n".join(call_text(*c) for c in reply)

        def said(body):
            reply = reply_to(json.dumps(body["messages"]), '"role": "assistant"')
            return (Say(reply) if isinstance(reply, str) else Say(calls=reply))(body)

        if self.is_local:
            self.front = Front(Chat(written).http)
            self.front.http.base_url = "http://testserver/v1"
        else:
            self._upstream.follow(said)
            self.front = self._upstream.front
        fields = {"tools": self._tools, "temperature": 0, **fields}
        return self.front.ask(self._stream, text=text, **fields)


@pytest.fixture(params=["local", "local streamed", "gateway", "gateway streamed"])
def model(request, upstream, tools):
    upstream = upstream if "gateway" in request.param else None
    return Model(upstream, "streamed" in request.param, tools)
