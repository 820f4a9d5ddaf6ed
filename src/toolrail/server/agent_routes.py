"""The routes of OpenAI's Responses API and Anthropic's Messages API."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from fastapi import APIRouter, Request, Response

from toolrail import exact_json
from toolrail.apis.messages_request import CountRequest, MessagesRequest
from toolrail.apis.messages_request import Reading as MessagesReading
from toolrail.apis.messages_response import MessagesWriter
from toolrail.apis.responses_request import Reading, ResponsesRequest
from toolrail.apis.responses_response import ResponsesWriter
from toolrail.apis.wire import Json, read
from toolrail.server.body import read_request
from toolrail.server.exchange import TurnResponse, while_connected
from toolrail.server.openapi import takes
from toolrail.server.service import service_of
from toolrail.turn.search import rounds

router = APIRouter()


@router.post("/v1/responses", openapi_extra=takes(ResponsesRequest))
async def responses(http: Request) -> Response:
    request, reading, keep = await read_request(http, partial(_read_with_store, http))
    writer = ResponsesWriter(http.state.body, reading, http.state.generator.model, keep)
    return TurnResponse(http, [reading.turn], writer, stream=bool(request.stream))


def _read_with_store(
    http: Request, body: Json
) -> tuple[ResponsesRequest, Reading, Callable[[Json], None]]:
    """Also what stores the response, once there is one."""
    request = read(ResponsesRequest, body)
    store, tenant = service_of(http).responses, http.state.tenant
    earlier, items = store.recall(tenant, request.previous_response_id, request.items())
    reading = request.reading(earlier, items)
    if request.store is False:
        return request, reading, lambda response: None
    kept = [exact_json.dumps(item) for item in earlier + items]
    return request, reading, partial(store.keep, tenant, kept)


@router.post("/v1/messages", openapi_extra=takes(MessagesRequest))
async def messages(http: Request) -> Response:
    def interpret(body: Json) -> tuple[MessagesRequest, MessagesReading]:
        request = read(MessagesRequest, body)
        return request, request.reading()

    request, reading = await read_request(http, interpret)
    writer = MessagesWriter(reading, http.state.generator.model)
    return TurnResponse(http, [reading.turn], writer, stream=bool(request.stream))


@router.post("/v1/messages/count_tokens", openapi_extra=takes(CountRequest))
async def count_tokens(http: Request) -> Json:
    turn = await read_request(http, lambda body: read(CountRequest, body).reading().turn)
    service = service_of(http)
    turn = replace(turn, cache_salt=service.cache_salt(http.state.tenant, turn.cache_salt))
    turn = replace(turn, options=turn.options.deferring(service.settings.defer_tools))
    with service.admit([turn]):
        counting = rounds.count_tokens(http.state.generator, turn)
        return {"input_tokens": await while_connected(http, counting)}
