"""The HTTP application."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from starlette.exceptions import HTTPException

from toolrail.generation.interface import Generator
from toolrail.server import agent_routes, routes
from toolrail.server.errors import error_response
from toolrail.server.gate import Gate
from toolrail.server.openapi import add_request_schemas
from toolrail.server.origins import with_cors
from toolrail.server.playground import routes as playground
from toolrail.server.service import Service, Settings


def create_app(generator: Generator, settings: Settings | None = None) -> FastAPI:
    """The app owns `generator`, and closes it on shutdown."""
    service = Service(generator, settings or Settings())

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await service.close()

    # The interactive documentation pages load scripts from other hosts, so they are off.
    app = FastAPI(title="Toolrail", lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.service = service
    app.include_router(routes.router)
    app.include_router(agent_routes.router)
    app.include_router(playground.router)
    app.add_exception_handler(HTTPException, error_response)
    app.add_middleware(Gate, service=service)
    if not service.settings.is_plugin:
        app.add_middleware(with_cors, settings=service.settings)
    add_request_schemas(app)
    return app
