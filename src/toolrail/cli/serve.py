"""`toolrail serve`."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from toolrail.cli.failures import fail, require_extra
from toolrail.runtimes.registry import RUNTIMES, USUAL_RUNTIME, choose_runtime

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"
SERVER_MODULES = ("fastapi", "uvicorn", "jsonschema", "prometheus_client")
LOCAL_OPTIONS = ("runtime", "format", "chat_template", "on_budget", "tool_strict_level", "hmm")
OPERATIONS = "Operations"
GATEWAY = "Gateway"


class OnBudget(StrEnum):
    length = "length"
    close = "close"


class OnConflict(StrEnum):
    tell = "tell"
    force = "force"
    error = "error"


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
    model: Annotated[
        str | None,
        typer.Argument(
            help="A Hugging Face id, folder or GGUF file; with --upstream, a name that it knows.",
            show_default=f"{DEFAULT_MODEL}, or the upstream's first",
        ),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    runtime: Annotated[
        str | None,
        typer.Option(
            help=f"What runs the model: {', '.join(RUNTIMES)}.", show_default=USUAL_RUNTIME
        ),
    ] = None,
    format: Annotated[
        str | None, typer.Option(help="A tool-call format's name or JSON file, if not detected.")
    ] = None,
    chat_template: Annotated[
        Path | None,
        typer.Option(
            exists=True, dir_okay=False, help="A Jinja file to use instead of the model's."
        ),
    ] = None,
    on_budget: Annotated[
        OnBudget, typer.Option(help="At max_tokens, drop a cut call or force it to a valid end.")
    ] = OnBudget.length,
    on_conflict: Annotated[
        OnConflict,
        typer.Option(help="Where the schema forbids what the model means: tell it, mask, or fail."),
    ] = OnConflict.tell,
    rules: Annotated[
        list[Path] | None,
        typer.Option(help="A TOML file of rules that every call must pass. Repeat for several."),
    ] = None,
    tool_strict_level: Annotated[
        StrictLevel,
        typer.Option(help="How much is enforced. Only 'parameter' makes all calls valid."),
    ] = StrictLevel.parameter,
    defer_tools: Annotated[
        int | None,
        typer.Option(min=0, help="Have the model search a request's tools if there are more."),
    ] = None,
    hmm: Annotated[
        Path | None,
        typer.Option(
            exists=True, dir_okay=False, help="From `toolrail distil`; enables the pgcd sampler."
        ),
    ] = None,
    api_key: Annotated[
        list[str] | None,
        typer.Option(
            envvar="TOOLRAIL_API_KEY",
            help="Require this key. Repeat for several.",
            rich_help_panel=OPERATIONS,
        ),
    ] = None,
    no_auth: Annotated[
        bool,
        typer.Option(
            "--no-auth", help="Listen beyond loopback without a key.", rich_help_panel=OPERATIONS
        ),
    ] = False,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(
            help="Let web pages from this origin call. Repeat for several.",
            rich_help_panel=OPERATIONS,
        ),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            help="Without a key, answer under this name too. Repeat for several.",
            rich_help_panel=OPERATIONS,
        ),
    ] = None,
    client_timeout: Annotated[
        float,
        typer.Option(
            min=0.001,
            max=86400,
            help="Seconds for which a client may stop sending or reading.",
            rich_help_panel=OPERATIONS,
        ),
    ] = 60,
    max_body_mb: Annotated[
        int, typer.Option(min=1, help="The largest request body.", rich_help_panel=OPERATIONS)
    ] = 16,
    max_tools: Annotated[
        int, typer.Option(min=0, help="The most tools in a request.", rich_help_panel=OPERATIONS)
    ] = 1024,
    max_deferred_tools: Annotated[
        int, typer.Option(min=0, help="The most deferred ones.", rich_help_panel=OPERATIONS)
    ] = 32768,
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
    upstream: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Run no model: check and retry the calls of this OpenAI-compatible server.",
            rich_help_panel=GATEWAY,
        ),
    ] = None,
    upstream_api_key: Annotated[
        str | None,
        typer.Option(
            envvar="TOOLRAIL_UPSTREAM_API_KEY", help="The upstream's key.", rich_help_panel=GATEWAY
        ),
    ] = None,
    upstream_timeout: Annotated[
        float,
        typer.Option(
            min=0.001,
            help="Seconds to wait for a reply or its next token.",
            rich_help_panel=GATEWAY,
        ),
    ] = 300,
    upstream_retries: Annotated[
        int, typer.Option(min=0, help="The most retries of one turn.", rich_help_panel=GATEWAY)
    ] = 4,
    workers: Annotated[
        int,
        typer.Option(
            min=1, max=256, help="Processes that share the port.", rich_help_panel=GATEWAY
        ),
    ] = 1,
) -> None:
    """Serve a model whose every tool call is valid. Flags after -- go to the runtime."""
    if workers > max_queue:
        fail("--workers can't be more than --max-queue, which they divide")
    if upstream is None:
        if workers > 1:
            fail(
                "--workers needs --upstream, since each worker would load the model; "
                "for vLLM, use the plugin with --api-server-count"
            )
        _require_runtime(runtime, model or DEFAULT_MODEL)
    else:
        require_extra("serve", *SERVER_MODULES, "httpx", "tokenizers")
    from toolrail.chat.rules import read_rules
    from toolrail.gateway import Endpoint, Gateway
    from toolrail.generation.interface import Generator
    from toolrail.generation.loading import load_generator
    from toolrail.server import launch
    from toolrail.server.origins import is_loopback
    from toolrail.server.service import HOST, Settings
    from toolrail.server.workers import serve_workers

    launch.start_logging()
    hosts = [*(allow_host or ()), *filter(HOST.fullmatch, [host])]
    try:
        settings = Settings(
            api_key or (),
            max_body_mb * 2**20,
            max_tools,
            max_queue,
            record,
            on_conflict.value,
            client_timeout,
            allow_origin or (),
            hosts,
            rules=[rule for path in rules or () for rule in read_rules(path)],
            defer_tools=defer_tools,
            max_deferred_tools=max_deferred_tools,
        )
        settings.check()
    except (ValueError, OSError) as error:
        fail(str(error))
    try:
        listener = launch.claim_port(host, port)
    except (OSError, UnicodeError) as error:
        fail(f"can't listen on {host}:{port} ({error}); choose another --port or --host")
    if no_auth and api_key:
        fail("--no-auth can't go with an API key; remove one of them")
    if not (api_key or no_auth or is_loopback(listener.getsockname()[0])):
        listener.close()
        fail(f"anyone who can reach {host} could use it; set TOOLRAIL_API_KEY, or pass --no-auth")
    generator: Generator
    if upstream is not None:
        _refuse_local_options(context)
        try:
            endpoint = Endpoint(upstream, upstream_api_key, upstream_timeout, upstream_retries)
            generator = Gateway(endpoint, model)
        except ValueError as error:
            fail(f"can't use the upstream: {error}")
    else:
        model = DEFAULT_MODEL if model is None else model
        try:
            generator = load_generator(
                model,
                runtime=runtime,
                format=format,
                chat_template=chat_template,
                hmm=hmm,
                on_budget=on_budget.value,
                strict_level=tool_strict_level.value,
                engine_args=context.meta["engine_args"],
            )
        except ValueError as error:
            fail(f"can't serve {model}: {error}")
    try:
        if workers == 1:
            launch.serve(generator, listener, settings)
        elif not serve_workers(
            workers, partial(Gateway, endpoint, generator.model), listener, settings
        ):
            raise typer.Exit(1)
    except OSError as error:  # Another server took the port while the model loaded.
        fail(f"can't listen on {host}:{port} ({error})")


def _require_runtime(runtime: str | None, model: str) -> None:
    try:
        spec = RUNTIMES[choose_runtime(runtime, model)]
    except (ValueError, OSError) as error:
        fail(f"can't serve {model}: {error}")
    require_extra(spec.extra, *SERVER_MODULES, "transformers", spec.needs)


def _refuse_local_options(context: typer.Context) -> None:
    for option in context.command.params:
        is_local = option.name in LOCAL_OPTIONS
        if is_local and context.params[option.name or ""] != option.default:
            fail(f"{option.opts[0]} is for a local model, so it can't go with --upstream")
    if context.meta["engine_args"]:
        fail("flags after -- are for a local model, so they can't go with --upstream")
