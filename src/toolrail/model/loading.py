"""From a model's name to a `Model`. The engines are imported only once one is chosen."""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib.util import find_spec

from toolrail.chat.rules import RuleSource, read_rules
from toolrail.generation.interface import Generator
from toolrail.model.model import Model
from toolrail.runtimes.registry import RUNTIMES, choose_runtime


def load(
    model: str | os.PathLike[str],
    *,
    runtime: str | None = None,
    engine_args: Sequence[str] = (),
    name: str | None = None,
    api_key: str | None = None,
    rules: RuleSource | None = None,
) -> Model:
    """Load a hub id, a folder or a GGUF file, or connect to an OpenAI-compatible server's URL.

    `runtime` and `engine_args` are for a local model, as in `toolrail serve`. `name` picks one of
    a server's models, and `api_key` defaults to `TOOLRAIL_UPSTREAM_API_KEY`. `rules`, a TOML file
    or a list of dicts, hold for every turn.
    """
    source, standing = os.fspath(model), () if rules is None else read_rules(rules)
    if "://" in source:
        if runtime or engine_args:
            raise ValueError("runtime and engine_args are for a local model, not for a URL")
        return Model(_upstream(source, name, api_key), standing)
    if name or api_key:
        raise ValueError("name and api_key are for a server's URL, not for a local model")
    source = os.path.expanduser(source)  # noqa: PTH111
    return Model(_local(source, runtime, engine_args), standing)


def _upstream(url: str, name: str | None, api_key: str | None) -> Generator:
    from toolrail.gateway import Endpoint, Gateway

    try:
        return Gateway(Endpoint(url, api_key or os.environ.get("TOOLRAIL_UPSTREAM_API_KEY")), name)
    except ValueError as error:
        raise ValueError(f"can't use the upstream: {error}".replace("MODEL", "name=")) from None


def _local(model: str, runtime: str | None, engine_args: Sequence[str]) -> Generator:
    spec = RUNTIMES[choose_runtime(runtime, model)]
    for module in ("transformers", spec.needs):
        if find_spec(module) is None:
            command = f"pip install 'toolrail[{spec.extra}]'"
            raise ModuleNotFoundError(f"{model} needs {module}; run: {command}", name=module)
    from toolrail.generation.loading import load_generator

    try:
        return load_generator(model, runtime=runtime, engine_args=engine_args)
    except ValueError as error:
        raise ValueError(f"can't load {model}: {error}") from error
