"""Our routes on a stock `vllm serve`, in front of its own of the same paths."""

from __future__ import annotations

from fastapi import FastAPI, Response
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send

from toolrail.server import agent_routes, routes

CHAT_PATH = "/v1/chat/completions"
METRICS_PATH = "/toolrail/metrics"  # vLLM keeps /metrics.


def attach_routes(app: FastAPI) -> None:
    theirs = {route.path: route for route in app.routes if isinstance(route, APIRoute)}
    app.state.vllm_chat_route = theirs[CHAT_PATH]
    for route in (*routes.router.routes, *agent_routes.router.routes):
        if isinstance(route, APIRoute) and route.methods == {"POST"}:
            app.add_api_route(route.path, _handover, methods=["POST"], name=route.name)
    app.add_api_route(METRICS_PATH, _handover, methods=["GET"], name="toolrail_metrics")


async def _handover() -> Response:
    return _Handover()


class _Handover(Response):
    """Hands a request, unread, to our own app, after vLLM's middleware has passed it."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        inner = {key: value for key, value in scope.items() if key != "router"}
        inner |= {"path": scope["path"].replace(METRICS_PATH, "/metrics"), "vllm": scope}
        await scope["app"].state.toolrail(inner, receive, send)
