"""An MCP server without the SDK, so that it starts at once and can misbehave."""

import json
import os
import sys
from pathlib import Path

SAYING = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
PAGES = {
    None: ({"name": "echo", "inputSchema": SAYING, "annotations": {"readOnlyHint": True}}, "next"),
    "next": ({"name": "misbehave", "inputSchema": SAYING}, os.environ.get("LAST_CURSOR")),
}


def entry(*args, **env):
    return {"command": sys.executable, "args": ["-S", __file__, *args], "env": env}


def result_of(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "test", "version": "1"}}
        return {"protocolVersion": params["protocolVersion"], **about}
    if method == "tools/list":
        tool, cursor = PAGES[params.get("cursor")]
        return {"tools": [tool], "nextCursor": cursor}
    if method != "tools/call":
        return None
    text, fails = params["arguments"]["text"], params["name"] == "misbehave"
    if text == "hang":
        sys.stdin.read()
    if text in ("exit", "hang"):
        sys.exit()
    text = f"{text} {' '.join(sys.argv[1:])} {os.environ.get('KEY', '')}".strip()
    return {"content": [{"type": "text", "text": text}], "isError": fails}


if __name__ == "__main__":
    if "PID_FILE" in os.environ:
        Path(os.environ["PID_FILE"]).write_text(str(os.getpid()))
    if "crash" in sys.argv:
        sys.exit(f"bad key {os.environ['KEY']}")
    for request in map(json.loads, sys.stdin):
        if "id" in request and "silent" not in sys.argv:
            result = result_of(request["method"], request.get("params") or {})
            error = {"error": {"code": -32601, "message": "Method not found"}}
            reply = {"result": result} if result else error
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
