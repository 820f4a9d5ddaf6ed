"""The entry points that vLLM loads. Every vLLM imports this, so it must stay light."""

from __future__ import annotations

import os
import sys
from importlib.util import find_spec
from typing import Any

from toolrail.runtimes.vllm import PLUGIN


def install_masks() -> None:
    """The general plugin. vLLM runs those by default, but this one waits to be named."""
    if PLUGIN not in os.environ.get("VLLM_PLUGINS", "").split(","):
        return
    _refuse_other_front_ends()
    from toolrail.generation.sources import rebuild_matcher
    from toolrail.runtimes.vllm import hook

    if find_spec("vllm.v1.worker.gpu.spec_decode.speculator_config"):
        from toolrail.runtimes.vllm.speculator_config import install as install_drafts
    else:
        from toolrail.runtimes.vllm.proposer import install as install_drafts

    hook.install(rebuild_matcher)
    install_drafts(rebuild_matcher)


def _refuse_other_front_ends() -> None:
    """They attach no endpoint plugins, so they would serve calls that nothing has checked."""
    is_rust = int(os.environ.get("VLLM_USE_RUST_FRONTEND", "0"))
    if is_rust or "--grpc" in sys.argv:
        cause = "VLLM_USE_RUST_FRONTEND" if is_rust else "--grpc"
        raise ValueError(
            f"Toolrail can't attach its routes under {cause}. "
            f"Leave that out, or take {PLUGIN!r} out of VLLM_PLUGINS"
        )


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
        from toolrail.server.vllm_app import create_inner_app

        state.toolrail = await create_inner_app(engine_client, args)
