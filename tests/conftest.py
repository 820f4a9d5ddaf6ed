import functools
import gc
import os
import ssl
from pathlib import Path

import pytest

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Each of some thousand HTTP clients would spend 30 ms on reading the same certificates.
ssl.create_default_context = functools.cache(ssl.create_default_context)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make a million lasting objects, which every full collection would walk."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def granite_url(tmp_path_factory):
    """The default model behind the real command."""
    from tests.server.harness import serve_command

    with serve_command(tmp_path_factory.mktemp("granite") / "log", "--", "--threads", "1") as url:
        yield url


@pytest.fixture(scope="session")
def shared_data():
    """The folder of other people's test data, which the repository does not hold."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("TOOLRAIL_DATA", default))
    if not folder.is_dir():
        assert "TOOLRAIL_DATA" not in os.environ, f"TOOLRAIL_DATA names no folder: {folder}"
        pytest.skip("third-party test data is absent; point TOOLRAIL_DATA at it")
    return folder
