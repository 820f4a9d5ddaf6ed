"""Chat without tools or a constrained answer goes back to vLLM's own route."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolrail import exact_json
from toolrail.apis.chat_request import REFUSED_FIELDS, ChatRequest
from toolrail.apis.wire import Json
from toolrail.pacing import off_loop
from toolrail.server.body import read_body
from toolrail.server.service import service_of
from toolrail.server.vllm_routes import CHAT_PATH

OUR_FIELDS = frozenset(ChatRequest.model_fields)
MEDIA = ("image", "audio", "video", "embeds")


@dataclass(frozen=True)
class VllmChat:
    """What vLLM's route can do on this server."""

    fields: Set[str]
    own_fields: Set[str]
    """Those that have an effect only there."""
    reads_media: bool = False
    has_adapters: bool = False
    leaves_reasoning_in_text: bool = False


class PlainChatToVllm:
    """Middleware of our app. `shield` changes any text that spells a control token."""

    def __init__(self, app: ASGIApp, vllm: VllmChat, shield: Callable[[Any], Any]) -> None:
        self._app = app
        self._vllm = vllm
        self._shield = shield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_chat = scope["vllm"]["route"].path == CHAT_PATH
        if not (is_chat and await self._vllm_answers(Request(scope, receive), send)):
            await self._app(scope, receive, send)

    async def _vllm_answers(self, http: Request, send: Send) -> bool:
        body = await read_body(http)
        if not (handed := await off_loop(self._handed_over, http, body)):
            return False
        unread: list[Message] = [{"type": "http.request", "body": handed}]

        async def replay() -> Message:
            return unread.pop() if unread else await http.receive()

        ignored = [name for name in _given(body) if name not in self._vllm.fields]
        is_split = bool(body.get("kv_transfer_params"))  # A refusal frees the prefill's cache.
        reply = _Reply(send, ignored, may_be_refused=lambda: is_split or self._needs_vllm(body))
        outer = http.scope["vllm"]
        await outer["app"].state.vllm_chat_route.handle(outer, replay, reply)
        return not reply.is_dropped

    def _handed_over(self, http: Request, body: Json) -> bytes | None:
        if _asks_for_us(body) or self._spells_control_token(body):
            return None
        has_our_field = any(name not in self._vllm.fields for name in _given(body) & OUR_FIELDS)
        if (has_our_field or self._vllm.leaves_reasoning_in_text) and not self._needs_vllm(body):
            return None
        body = body | ({} if self._vllm.has_adapters else {"model": None})  # Any name will do.
        service, salt = service_of(http), body.get("cache_salt")
        if len(service.tenants) > 1 and isinstance(salt, str | None):
            body["cache_salt"] = service.cache_salt(http.state.tenant, salt or "")
        return exact_json.dumps(body).encode()

    def _needs_vllm(self, body: Json) -> bool:
        has_media = any(kind in type for type in part_types(body) for kind in MEDIA)
        has_tag = "structural_tag" in (
            _object(body, "response_format").get("type"),
            *_given(_object(body, "structured_outputs")),
        )
        has_own_field = not _given(body).isdisjoint(self._vllm.own_fields)
        return has_own_field or has_tag or (has_media and self._vllm.reads_media)

    def _spells_control_token(self, body: Json) -> bool:
        """vLLM would make a real one of it. Only the start of an answer may ask for that."""
        messages = body.get("messages")
        if body.get("continue_final_message") and isinstance(messages, list):
            messages = messages[:-1]
        said = [messages, body.get("chat_template_kwargs"), body.get("documents")]
        return bool(self._shield(said) != said)


class _Reply:
    """An ASGI `send` for vLLM's response, which names the fields that vLLM ignores.

    It drops a 400 that we can answer instead, since we take more spellings and histories.
    """

    def __init__(
        self, send: Send, ignored: Sequence[str], may_be_refused: Callable[[], bool]
    ) -> None:
        self._send = send
        self._may_be_refused = may_be_refused
        report = exact_json.dumps({"ignored_fields": sorted(ignored)})
        self._addition = f'"toolrail": {report}, '.encode() if ignored else b""
        self.is_dropped = False

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.is_dropped = message["status"] == 400 and not self._may_be_refused()
            headers = MutableHeaders(scope=message)
            if length := headers.get("content-length"):
                headers["content-length"] = str(int(length) + len(self._addition))
        elif self._addition and b"{" in message["body"]:  # The whole answer, or its first event.
            message["body"] = message["body"].replace(b"{", b"{" + self._addition, 1)
            self._addition = b""
        if not self.is_dropped:
            await self._send(message)


def part_types(body: Json) -> set[str]:
    """The types of the messages' parts, in a body that nothing has validated yet."""
    parts = (
        part for message in _objects(body, "messages") for part in _objects(message, "content")
    )
    return {part["type"] for part in parts if isinstance(part.get("type"), str)}


def _asks_for_us(body: Json) -> bool:
    """Whether it has tools or a constrained answer. A structural tag is for vLLM alone to read."""
    return (
        any(body.get(name) for name in ("tools", "toolrail", *REFUSED_FIELDS))
        or any(message.get("tools") for message in _objects(body, "messages"))
        or _object(body, "response_format").get("type", "text") not in ("text", "structural_tag")
        or any(v for k, v in _object(body, "structured_outputs").items() if k != "structural_tag")
    )


def _given(body: Json) -> set[str]:
    return {name for name, value in body.items() if value is not None}


def _object(owner: Json, name: str) -> Json:
    return value if isinstance(value := owner.get(name), dict) else {}


def _objects(owner: Json, name: str) -> list[Json]:
    items = value if isinstance(value := owner.get(name), list) else []
    return [item for item in items if isinstance(item, dict)]
