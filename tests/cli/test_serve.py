import socket
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tests.server.harness import make_tokenizer
from toolrail.cli import app, failures
from toolrail.generation import loading


def refusal(*arguments):
    result = CliRunner().invoke(app, ["serve", "--port", "0", *map(str, arguments)])
    assert result.exit_code == 1 and isinstance(result.exception, SystemExit)
    return result.stderr.splitlines()[-1]


def test_help_imports_nothing_heavy():
    code = (
        "import sys, toolrail.cli; print({'torch', 'transformers', 'fastapi'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_missing_extra_gets_the_install_command(monkeypatch):
    monkeypatch.setattr(failures, "find_spec", lambda name: None)
    assert "pip install 'toolrail[serve]'" in refusal()


def test_a_public_address_needs_a_key_or_consent(monkeypatch):
    def load(model, **options):
        raise ValueError("it got as far as loading")

    monkeypatch.setattr(loading, "load_generator", load)
    monkeypatch.delenv("TOOLRAIL_API_KEY", raising=False)
    assert "--no-auth" in refusal("--host", "0.0.0.0")  # The port is bound, but never listens.
    for flags in (["--no-auth"], ["--api-key", "k"]):
        assert "as far as loading" in refusal("--host", "0.0.0.0", *flags)
    assert "no path" in refusal("--allow-origin", "https://app.example/")


def test_a_busy_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in refusal("--port", taken.getsockname()[1])


def test_a_folder_that_holds_no_model(tmp_path):
    assert str(tmp_path) in refusal(tmp_path)


@pytest.mark.parametrize(
    ("template", "flags", "cause"),
    [
        ("{{ messages[0].content }}", [], "--format"),
        ("{{ messages[0].content }}", ["--format", "nonesuch"], "hermes"),
        (None, [], "chat template"),
    ],
)
def test_a_model_that_cannot_be_prompted(tmp_path, template, flags, cause):
    make_tokenizer(template, markers=()).save_pretrained(tmp_path)
    assert cause in refusal(tmp_path, *flags)


def test_engine_flags_are_not_taken_for_the_model(monkeypatch):
    def load(model, engine_args, **options):
        raise ValueError(str(engine_args))

    monkeypatch.setattr(loading, "load_generator", load)
    assert refusal("--", "--threads", "1").endswith("granite-4.0-350m: ['--threads', '1']")


def test_workers_need_an_upstream_and_a_place_each():
    assert "--workers needs --upstream" in refusal("--workers", 2)
    assert "more than --max-queue" in refusal("--workers", 3, "--max-queue", 2)
