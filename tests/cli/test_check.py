import json

import pytest
from typer.testing import CliRunner

from tests.sources.stdio_server import entry
from toolrail.cli import app

PLAIN = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
NARROWED = {"properties": {"tags": {"type": "array", "uniqueItems": True}}}
ROWS = {"type": "array", "items": {"type": "object"}, "uniqueItems": True}
UNENFORCEABLE = {"properties": {"rows": ROWS}}
BROKEN = {"properties": {"n": {"$ref": "#/$defs/missing"}}, "required": ["n"]}


def tool(name, parameters):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


@pytest.fixture
def check(tmp_path):
    def run(content, *flags):
        path = tmp_path / "tools.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return CliRunner().invoke(app, ["check", str(path), *flags])

    return run


def statuses(result):
    return {each["name"]: each["status"] for each in json.loads(result.stdout)["tools"]}


@pytest.mark.parametrize(
    "content",
    [
        [tool("lamp", PLAIN)],
        tool("lamp", PLAIN),
        {"model": "m", "messages": [], "tools": [tool("lamp", PLAIN)]},
        [{"type": "function", "name": "lamp", "parameters": PLAIN}],
        {"input": "", "tools": [{"type": "tool_search"}, tool("lamp", PLAIN)]},
        [{"messages": []}, {"messages": [], "tools": [tool("lamp", PLAIN)]}],
        [{"name": "lamp", "input_schema": PLAIN}],
        {"jsonrpc": "2.0", "result": {"tools": [{"name": "lamp", "inputSchema": PLAIN}]}},
        [{"functionDeclarations": [{"name": "lamp", "parameters": PLAIN}]}],
        json.dumps([tool("lamp", PLAIN)], indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps([tool("lamp", PLAIN)]).encode("utf-16"),
    ],
)
def test_every_form_of_file_gives_the_same_report(check, content):
    result = check(content, "--json")
    assert result.exit_code == 0
    enforced = ["type", "properties", "required"]
    lamp = {"name": "lamp", "status": "exact", "enforced": enforced, "notes": []}
    tokens = round(len(json.dumps(tool("lamp", PLAIN))) / 4)
    assert json.loads(result.stdout) == {"ok": True, "tools": [lamp | {"tokens": tokens}]}


def test_json_lines_from_standard_input():
    lines = "\n\n".join(json.dumps(tool(name, PLAIN)) for name in "ab")
    result = CliRunner().invoke(app, ["check", "-", "--json"], input=lines)
    assert statuses(result) == {"a": "exact", "b": "exact"}


@pytest.mark.parametrize(
    "content",
    [{"type": "string"}, {"type": "json_schema", "json_schema": {"name": "x", "schema": PLAIN}}],
)
def test_a_bare_schema_need_not_be_an_object(check, content):
    assert statuses(check(content, "--json")) == {None: "exact"}


@pytest.mark.parametrize(
    ("parameters", "status", "code"),
    [(NARROWED, "narrowed", 0), (UNENFORCEABLE, "unenforceable", 1), (BROKEN, "broken", 1)],
)
def test_the_worst_tool_sets_the_exit_code(check, parameters, status, code):
    result = check([tool("lamp", PLAIN), tool("odd", parameters)], "--json")
    assert result.exit_code == code
    assert statuses(result) == {"lamp": "exact", "odd": status}


def test_the_table_names_tool_keyword_and_pointer(check):
    output = check([tool("[red]sheet\x1b[2J", UNENFORCEABLE)]).stdout
    assert "[red]sheet\\x1b[2J" in output
    assert "unenforced: uniqueItems at #/properties/rows" in output
    assert "masks: type, items, properties" in output


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no tools"),
        (b'[\n{"name": "a",}]', "line 2"),
        (b'["\xe9"]', "not UTF-8"),
        (b"[" * 100_000, "too deeply"),
        ({"version": 3}, "needs a name"),
        ([tool("a", PLAIN)] * 2, "two tools"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_names_the_cause(check, content, cause):
    result = check(content)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_missing_file(tmp_path):
    result = CliRunner().invoke(app, ["check", str(tmp_path / "absent.json")])
    assert result.exit_code == 2
    assert "No such file" in result.stderr


def test_a_recording_reports_each_schema_of_a_tool_once(check):
    flat = {"type": "function", "name": "lamp", "parameters": PLAIN}
    namespace = {"type": "namespace", "name": "n", "tools": [{**flat, "name": "fan"}]}
    hosted = {"type": "web_search_20250305", "name": "web_search"}
    requests = [
        ("chat/completions", {"messages": [], "tools": [tool("lamp", PLAIN)]}),
        ("chat/completions", {"messages": []}),
        ("responses", {"input": "", "tools": [flat, {"type": "web_search"}, namespace]}),
        ("messages", {"tools": [{"name": "lamp", "input_schema": NARROWED}, hosted]}),
    ]
    lines = [json.dumps({"route": f"/v1/{r}", "request": body}) for r, body in requests * 2]
    result = check("\n".join(lines).encode()[:-9], "--json")
    found = [(each["name"], each["status"]) for each in json.loads(result.stdout)["tools"]]
    assert found == [("lamp", "exact"), ("fan", "exact"), ("lamp", "narrowed")]
    assert result.exit_code == 0 and "torn lines, skipped: 1" in result.stderr


def test_tools_that_are_easily_confused(check):
    mail = "Sends one message to one person, and returns once the server has taken it."
    described = {
        "search_web": "Looks on the web.",
        "webSearch": "Finds pages.",
        "get_weather": "Get the weather for a city.",
        "get_current_weather": "Get the current weather for a city.",
        "send_mail": mail,
        "notify": mail,
        "create_user": "Create a user by id.",
        "delete_user": "Delete a user by id.",
        "navigate": "Go to a URL.",
        "navigate_back": "Return to the previous page in the history.",
    }
    tools = [{"name": name, "description": text} for name, text in described.items()]
    pairs = [each["tools"] for each in json.loads(check(tools, "--json").stdout)["confusable"]]
    assert pairs == [list(described)[at : at + 2] for at in (0, 2, 4)]
    result = check(tools)
    assert result.exit_code == 0 and "Easily confused: send_mail and notify" in result.stdout


def test_an_openapi_file_with_an_operation_that_cant_be_called(check):
    upload = {"requestBody": {"content": {"image/png": {}}}}
    result = check({"openapi": "3.1.0", "paths": {"/a": {"get": {}, "put": upload}}}, "--json")
    assert statuses(result) == {"get_a": "exact", "put_a": "broken"}
    assert result.exit_code == 1 and "image/png" in result.stdout


def test_one_failing_server_leaves_the_tools_of_the_others(check):
    result = check({"mcpServers": {"up": entry(), "down": {"command": "no-such-program"}}})
    assert result.exit_code == 2
    assert "echo" in result.stdout and "server 'down'" in result.stderr


@pytest.mark.parametrize(
    "wrap",
    [
        lambda config: {"messages": [], "tools": [tool("lamp", PLAIN)], **config},
        lambda config: {"route": "/v1/chat/completions", "request": config, **config},
        lambda config: [config],
    ],
)
def test_a_config_inside_a_request_starts_nothing(check, tmp_path, wrap):
    check(wrap({"mcpServers": {"a": {"command": "touch", "args": [str(tmp_path / "started")]}}}))
    assert not (tmp_path / "started").exists()
