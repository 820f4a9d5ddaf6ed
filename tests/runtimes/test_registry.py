"""This module is itself a runtime, which one line in the registry lets `toolrail serve` use."""

import json

import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from tests.server.chatting import LAMP, body
from tests.server.harness import ScriptedRuntime, call_text, make_tokenizer
from toolrail.cli import app
from toolrail.runtimes.interface import TextTools
from toolrail.runtimes.registry import RUNTIMES, RuntimeSpec
from toolrail.server import launch
from toolrail.server.app import create_app
from toolrail.vocabulary import Vocabulary


def load(model, text, flags):
    return ScriptedRuntime(call_text("lamp", {"on": "--on" in flags}), text.vocabulary)


def serve(*arguments):
    return CliRunner().invoke(app, ["serve", "--port", "0", "--runtime", "toy", *arguments])


@pytest.mark.parametrize("has_own_tokenizer", [False, True])
def test_a_runtime_is_one_module_and_one_line(tmp_path, monkeypatch, has_own_tokenizer):
    monkeypatch.setitem(RUNTIMES, "toy", RuntimeSpec(__name__, needs="numpy"))
    if has_own_tokenizer:
        tokenizer = make_tokenizer()
        text = TextTools(tokenizer, Vocabulary.from_tokenizer(tokenizer))
        monkeypatch.setitem(globals(), "read_text_tools", lambda model, template, flags: text)
    else:
        make_tokenizer().save_pretrained(tmp_path)
    served = []
    monkeypatch.setattr(launch, "serve", lambda generator, *_: served.append(generator))
    result = serve(str(tmp_path), "--", "--on")
    assert result.exit_code == 0, result.output
    with TestClient(create_app(served[0])) as client:
        response = client.post("/v1/chat/completions", json=body(tools=[LAMP])).json()
    (call,) = response["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"on": True}


def test_a_runtimes_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(RUNTIMES, "toy", RuntimeSpec(__name__, extra="toys", needs="toy_engine"))
    assert "needs toy_engine; run: pip install 'toolrail[toys]'" in serve().output
