"""The routes of OpenAI's Responses API and Anthropic's Messages API."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response

from toolrail.apis.messages_request import CountRequest, MessagesRequest
from toolrail.apis.messages_response import MessagesWriter
from toolrail.apis.responses_request import ResponsesRequest
from toolrail.apis.responses_response import ResponsesWriter
from toolrail.apis.wire import Json, read
from toolrail.pacing import off_loop
from toolrail.server.body import read_body
from toolrail.server.exchange import TurnResponse
from toolrail.server.openapi import takes
from toolrail.server.service import service_of

router = APIRouter()


@router.post("/v1/responses", openapi_extra=takes(ResponsesRequest))
async def responses(http: Request) -> Response:
    body = await read_body(http)
    request = await off_loop(read, ResponsesRequest, body)
    reading = await off_loop(request.reading)
    writer = ResponsesWriter(body, reading, service_of(http).generator.model)
    return TurnResponse(http, [reading.turn], writer, stream=bool(request.stream))


@router.post("/v1/messages", openapi_extra=takes(MessagesRequest))
async def messages(http: Request) -> Response:
    request = await off_loop(read, MessagesRequest, await read_body(http))
    reading = await off_loop(request.reading)
    writer = MessagesWriter(reading, service_of(http).generator.model)
    return TurnResponse(http, [reading.turn], writer, stream=bool(request.stream))


@router.post("/v1/messages/count_tokens", openapi_extra=takes(CountRequest))
async def count_tokens(http: Request) -> Json:
    request = await off_loop(read, CountRequest, await read_body(http))
    turn = (await off_loop(request.reading)).turn
    service = service_of(http)
    with service.admit([turn]):
        return {"input_tokens": await service.generator.count_tokens(turn)}
