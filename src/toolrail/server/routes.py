"""Chat Completions, and the routes that describe the server."""

from __future__ import annotations

import time
from datetime import UTC, datetime

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from toolrail.apis.chat_request import ChatRequest, read_chat
from toolrail.apis.chat_response import ChatWriter
from toolrail.apis.wire import Json
from toolrail.chat.errors import RequestError
from toolrail.server.body import read_request
from toolrail.server.exchange import TurnResponse
from toolrail.server.openapi import takes
from toolrail.server.service import service_of

STARTED = int(time.time())

router = APIRouter()


@router.post("/v1/chat/completions", openapi_extra=takes(ChatRequest))
async def chat_completions(http: Request) -> Response:
    request, turns = await read_request(http, read_chat)
    writer = ChatWriter(request, http.state.generator.model)
    return TurnResponse(http, turns, writer, stream=bool(request.stream))


@router.get("/v1/models")
async def list_models(http: Request) -> Json:
    return {"object": "list", "data": [_model_json(http)]}


@router.get("/v1/models/{model:path}")
async def get_model(http: Request, model: str) -> Json:
    if model != (served := service_of(http).generator.model):
        message = f"This server has only {served!r}."
        raise RequestError(message, param="model", code="model_not_found", status=404)
    return _model_json(http)


@router.get("/health")
async def health() -> Json:
    return {"status": "ok"}


@router.get("/metrics")
async def metrics(http: Request) -> Response:
    exposition = generate_latest(service_of(http).metrics.registry)
    return Response(exposition, media_type=CONTENT_TYPE_LATEST)


def _model_json(http: Request) -> Json:
    model = service_of(http).generator.model
    for_openai = {"object": "model", "created": STARTED, "owned_by": "toolrail"}
    created_at = datetime.fromtimestamp(STARTED, UTC).isoformat()
    for_anthropic = {"type": "model", "display_name": model, "created_at": created_at}
    return {"id": model, **for_openai, **for_anthropic}
