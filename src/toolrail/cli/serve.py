"""`toolrail serve`."""

import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from toolrail.cli.failures import fail, require_extra

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"
SERVER_MODULES = ("fastapi", "uvicorn", "jsonschema", "prometheus_client")
OPERATIONS = "Operations"


class OnBudget(StrEnum):
    length = "length"
    close = "close"


class StrictLevel(StrEnum):
    off = "off"
    auto = "auto"
    function = "function"
    parameter = "parameter"


class ServeCommand(TyperCommand):
    """Sets aside what follows `--`, whose first word would otherwise be taken for MODEL."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["engine_args"] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])


def serve(
    context: typer.Context,
    model: Annotated[str, typer.Argument(help="A Hugging Face id or a folder.")] = DEFAULT_MODEL,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    runtime: Annotated[str, typer.Option(help="What runs the model.")] = "transformers",
    format: Annotated[
        str | None, typer.Option(help="The tool-call format, if not the one detected.")
    ] = None,
    on_budget: Annotated[
        OnBudget, typer.Option(help="At max_tokens, drop a cut call or force it to a valid end.")
    ] = OnBudget.length,
    tool_strict_level: Annotated[
        StrictLevel,
        typer.Option(help="How much is enforced. Only 'parameter' makes all calls valid."),
    ] = StrictLevel.parameter,
    api_key: Annotated[
        list[str] | None,
        typer.Option(
            envvar="TOOLRAIL_API_KEY",
            help="Require this key. Repeat for several.",
            rich_help_panel=OPERATIONS,
        ),
    ] = None,
    max_body_mb: Annotated[
        int, typer.Option(min=1, help="The largest request body.", rich_help_panel=OPERATIONS)
    ] = 16,
    max_tools: Annotated[
        int, typer.Option(min=0, help="The most tools in a request.", rich_help_panel=OPERATIONS)
    ] = 1024,
    max_queue: Annotated[
        int,
        typer.Option(min=1, help="The most turns running or waiting.", rich_help_panel=OPERATIONS),
    ] = 256,
    record: Annotated[
        Path | None,
        typer.Option(
            dir_okay=False,
            help="Append requests and outcomes to this JSON Lines file.",
            rich_help_panel=OPERATIONS,
        ),
    ] = None,
) -> None:
    """Serve a model whose every tool call is valid. Flags after -- go to the runtime."""
    require_extra("serve", *SERVER_MODULES, "transformers", "torch")
    from toolrail.generation.loading import load_generator
    from toolrail.server import launch
    from toolrail.server.service import Settings

    _start_logging()
    try:
        settings = Settings(api_key or (), max_body_mb * 2**20, max_tools, max_queue, record)
        settings.check()
    except (ValueError, OSError) as error:
        fail(str(error))
    try:
        listener = launch.claim_port(host, port)
    except (OSError, UnicodeError) as error:
        fail(f"can't listen on {host}:{port} ({error}); choose another --port or --host")
    try:
        generator = load_generator(
            model,
            runtime=runtime,
            format=format,
            on_budget=on_budget.value,
            strict_level=tool_strict_level.value,
            engine_args=context.meta["engine_args"],
        )
    except ValueError as error:
        fail(f"can't serve {model}: {error}")
    try:
        launch.serve(generator, listener, settings)
    except OSError as error:  # Another server took the port while the model loaded.
        fail(f"can't listen on {host}:{port} ({error})")


def _start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("toolrail").setLevel(logging.INFO)
