"""The entry points that vLLM loads. Every vLLM imports this, so it must stay light."""

from __future__ import annotations

import os
from typing import Any

from toolrail.runtimes.vllm import PLUGIN


def install_masks() -> None:
    """The general plugin. vLLM runs those by default, but this one waits to be named."""
    if PLUGIN in os.environ.get("VLLM_PLUGINS", "").split(","):
        from toolrail.generation.sources import rebuild_matcher
        from toolrail.runtimes.vllm.hook import install

        install(rebuild_matcher)


class Endpoints:
    """The endpoint plugin, which vLLM loads only when it is named.

    vLLM carries on without a plugin that fails to import, so the imports wait for these methods,
    where a failure stops it.
    """

    name = PLUGIN
    required_tasks = ("generate",)

    def attach_router(self, app: Any) -> None:
        from toolrail.server.vllm_routes import attach_routes

        attach_routes(app)

    async def init_state(self, engine_client: Any, state: Any, args: Any) -> None:
        from toolrail.server.vllm_routes import create_inner_app

        state.toolrail = await create_inner_app(engine_client, args)
