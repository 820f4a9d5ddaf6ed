"""What the page asks the server. None of it is an API, and no reply has an API's form."""

from __future__ import annotations

from dataclasses import asdict

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from toolrail.apis.chat_request import ChatRequest
from toolrail.apis.wire import Json, read
from toolrail.chat.conversation import AnyTool, Conversation, as_function
from toolrail.chat.errors import RequestError
from toolrail.chat.request import TurnRequest
from toolrail.generation.local import LocalGenerator
from toolrail.generation.tool_admission import admit_tools
from toolrail.schema.enforcement import enforcement_of
from toolrail.schema.tools import read_tools, tool_definition
from toolrail.server.body import read_body
from toolrail.server.errors import json_response
from toolrail.server.exchange import TurnResponse
from toolrail.server.playground.files import PAGE_FILES, page_file
from toolrail.server.playground.sides import Delivered, Side, Unconstrained
from toolrail.server.service import service_of

router = APIRouter(include_in_schema=False)
for path in PAGE_FILES:
    router.add_api_route(path, page_file)


@router.post("/playground/tools")
async def tools(http: Request) -> Response:
    """Tools in any API's form, each as OpenAI's definition and with what is enforced of it."""
    offered = await run_in_threadpool(read_tools, (await read_body(http)).get("tools", ()))
    request = TurnRequest(Conversation((), tuple(offered)))
    service = service_of(http)
    with service.admit([request]):
        found = await run_in_threadpool(_enforcements, request)
    return json_response({"tools": found, "masks": isinstance(service.generator, LocalGenerator)})


@router.post("/playground/delivered")
async def delivered(http: Request) -> Response:
    return await _stream(http, Delivered(service_of(http).generator))


@router.post("/playground/unconstrained")
async def unconstrained(http: Request) -> Response:
    return await _stream(http, Unconstrained(service_of(http).generator))


async def _stream(http: Request, side: Side) -> Response:
    request = await run_in_threadpool(read, ChatRequest, await read_body(http))
    turns = await run_in_threadpool(request.turn_requests)
    if len(turns) > 1 or turns[0].answer or request.ignored_fields():
        raise RequestError("The playground takes one turn, with no answer format or unknown field.")
    return TurnResponse(http, turns, side, stream=True, run=side.run)


def _enforcements(request: TurnRequest) -> list[Json]:
    found: dict[str, Json] = {}

    def examine(tool: AnyTool) -> None:
        found[tool.name] = asdict(enforcement_of(as_function(tool).parameters, tool.name))

    # Admission bounds the depth and the time, as it does for a turn.
    for note in admit_tools(request, examine)[1]:
        found[note.tool or ""] = {"status": "broken", "enforced": [], "notes": [asdict(note)]}
    return [{**found[t.name], "definition": _definition(t)} for t in request.conversation.tools]


def _definition(tool: AnyTool) -> Json:
    definition = tool_definition(function := as_function(tool))
    return definition | ({"annotations": {"readOnlyHint": True}} if function.read_only else {})
