"""Tools from an MCP config."""

import json

import psutil
import pytest
from mcp.server import MCPServer

import toolrail
from tests.server.harness import call_text, scripted_generator, serving
from tests.sources.stdio_server import SAYING, entry

KEY = "sk-not-for-a-log"


@pytest.fixture
def opened(tmp_path):
    def open_config(servers, **options):
        (path := tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
        return toolrail.open_tools(path, **options)

    return open_config


def test_a_model_runs_the_tools_of_every_page(opened):
    generator = scripted_generator(call_text("echo", {"text": "héllo"}))
    with opened({"a": entry(), "off": {"disabled": True}}) as tools:
        assert [(t.name, t.read_only) for t in tools] == [("echo", True), ("misbehave", False)]
        assert toolrail.tool_definition(tools[0])["function"]["parameters"] == SAYING
        with toolrail.Model(generator) as model:
            assert model.chat("Say héllo.", tools).calls[0].run() == "héllo"
    with pytest.raises(toolrail.ToolError, match="closed"):
        tools[0](text="late")


def test_tools_of_one_name_are_told_apart_and_variables_expanded(opened, monkeypatch):
    monkeypatch.setenv("GIVEN", "first")
    with opened({"a": entry("${GIVEN}"), "b c": entry("${ABSENT:-second}")}) as tools:
        said = {tool.name: tool(text="the") for tool in tools if tool.read_only}
    assert said == {"a__echo": "the first", "b_c__echo": "the second"}


def test_an_error_shows_a_folder_and_hides_a_secret(opened, tmp_path):
    with opened({"a": entry(str(tmp_path), KEY=KEY)}) as tools:
        with pytest.raises(toolrail.ToolError) as caught:
            tools[1](text="denied")
        assert str(caught.value) == f"denied {tmp_path} <KEY>"


@pytest.mark.parametrize(("text", "cause"), [("exit", "closed"), ("hang", "timed out")])
def test_a_call_that_gets_no_answer(opened, text, cause):
    opening = opened({"a": entry()}, call_timeout=0.2 if text == "hang" else 60)
    with opening as tools, pytest.raises(toolrail.ToolError, match=f"server 'a': .*{cause}"):
        tools[1](text=text)


def test_programs_end_however_the_block_does(opened, tmp_path):
    server = entry(PID_FILE=str(tmp_path / "pid"))
    with pytest.raises(KeyboardInterrupt), opened({"a": server}):
        assert psutil.pid_exists(pid := int((tmp_path / "pid").read_text()))
        raise KeyboardInterrupt
    assert not psutil.pid_exists(pid)


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"command": "no-such-program"}, "no-such-program"),
        (entry("crash", KEY=KEY), "its log ends: bad key <KEY>"),
        (entry("silent"), "no answer within 0.2 seconds"),
        (entry(LAST_CURSOR="next"), "circle"),
        (entry("${ABSENT}"), "ABSENT is not set"),
        ({"command": "a", "args": "b"}, "args: Input should be a valid list"),
        ({"command": "a", "type": "http"}, "needs a url"),
        ({"url": "file:///tools"}, "must start with http"),
        ({}, "either a command or a url"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_server_that_fails_is_named_with_the_cause(opened, server, cause):
    opening = opened({"a": server}, start_timeout=0.2 if "seconds" in cause else 60)
    with pytest.raises(toolrail.SourceError, match=f"server 'a': .*{cause}"), opening:
        pass


@pytest.mark.parametrize(("kind", "path"), [("http", "/mcp"), ("sse", "/sse")])
def test_a_server_of_the_official_sdk_over_http(opened, kind, path):
    server, keys = MCPServer("sums"), set()

    @server.tool()
    def add(a: int, b: int) -> int:
        return a + b

    inner = server.sse_app() if kind == "sse" else server.streamable_http_app()

    async def app(scope, receive, send):
        if scope["type"] == "http":
            keys.add(dict(scope["headers"]).get(b"x-key"))
        await inner(scope, receive, send)

    with serving(app) as url:
        remote = {"type": kind, "url": url.replace("/v1", path), "headers": {"X-Key": KEY}}
        with opened({"sums": remote}) as (tool,):
            assert tool(a=2, b=3) == "5"
    assert keys == {KEY.encode()}
