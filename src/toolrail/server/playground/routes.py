"""What the page asks the server. None of it is an API, and no reply has an API's form."""

from __future__ import annotations

from dataclasses import asdict, replace

from fastapi import APIRouter, Request, Response

from toolrail.apis.chat_request import read_chat
from toolrail.apis.wire import Json
from toolrail.chat.conversation import AnyTool, Conversation, as_function
from toolrail.chat.errors import RequestError
from toolrail.chat.request import TurnRequest
from toolrail.constraint.compiling import tool_graphs
from toolrail.formats import Format
from toolrail.generation.local import LocalGenerator
from toolrail.generation.tool_admission import admit_tools
from toolrail.pacing import off_loop
from toolrail.schema.enforcement import Enforcement, enforcement_of
from toolrail.schema.tools import Tool, read_tools, tool_definition
from toolrail.server.body import read_request
from toolrail.server.errors import json_response
from toolrail.server.exchange import TurnResponse, while_connected
from toolrail.server.playground.files import PAGE_FILES, page_file
from toolrail.server.playground.sides import Delivered, Side, Unconstrained
from toolrail.server.service import service_of

router = APIRouter(include_in_schema=False)
for path in PAGE_FILES:
    router.add_api_route(path, page_file)


@router.post("/playground/tools")
async def tools(http: Request) -> Response:
    """Tools in any API's form, each as OpenAI's definition and with what is enforced of it."""
    offered = await read_request(http, lambda body: read_tools(body.get("tools", ())))
    request = TurnRequest(Conversation((), tuple(offered)))
    service = service_of(http)
    generator = service.generator
    format = generator.planner.prompter.format if isinstance(generator, LocalGenerator) else None
    with service.admit([request]):
        found = await while_connected(http, off_loop(_enforcements, request, format))
    return json_response({"tools": found, "masks": format is not None})


@router.post("/playground/delivered")
async def delivered(http: Request) -> Response:
    return await _stream(http, Delivered(service_of(http).generator))


@router.post("/playground/unconstrained")
async def unconstrained(http: Request) -> Response:
    return await _stream(http, Unconstrained(service_of(http).generator))


async def _stream(http: Request, side: Side) -> Response:
    request, turns = await read_request(http, read_chat)
    if len(turns) > 1 or turns[0].answer or request.ignored_fields():
        raise RequestError("The playground takes one turn, with no answer format or unknown field.")
    return TurnResponse(http, turns, side, stream=True, run=side.run)


def _enforcements(request: TurnRequest, format: Format | None) -> list[Json]:
    found: dict[str | None, Enforcement] = {}

    def examine(tool: AnyTool) -> None:
        found[tool.name] = _enforcement(as_function(tool), format)

    # Admission bounds the depth and the time, as it does for a turn.
    for note in admit_tools(request, examine)[1]:
        found[note.tool] = Enforcement(note.tool, "broken", notes=(note,))
    tools = map(as_function, request.conversation.tools)
    return [{**asdict(found[tool.name]), "definition": _definition(tool)} for tool in tools]


def _enforcement(tool: Tool, format: Format | None) -> Enforcement:
    """A model's format may have no way to write some names and values."""
    found = enforcement_of(tool.parameters, tool.name)
    if format is None:
        return found
    _, notes = tool_graphs([tool], format, "any", True, needs_one=True)
    is_narrowed = found.status == "exact" and any(note.kind == "narrowed" for note in notes)
    return replace(found, status="narrowed" if is_narrowed else found.status, notes=tuple(notes))


def _definition(tool: Tool) -> Json:
    hints = {"annotations": {"readOnlyHint": True}} if tool.read_only else {}
    return tool_definition(tool) | hints
