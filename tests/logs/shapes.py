"""The sample recording's traffic, rewritten in the documented shapes of other logs."""

import json
from pathlib import Path

SAMPLES = Path(__file__).parent / "samples"
RECORDED = [json.loads(line) for line in (SAMPLES / "recording.jsonl").read_text().splitlines()]
CHATS = [row for row in RECORDED if row["route"].endswith("/chat/completions")]
SECRET = "sk-of-the-log"


def batch(rows=RECORDED):
    """The input and the output. Messages rows take the shape of Anthropic's batches."""
    asked, answered = [], []
    for number, row in enumerate(rows):
        id = {"custom_id": f"request-{number}"}
        if row["route"] == "/v1/messages":
            asked.append({**id, "params": {**row["request"], "metadata": {"user_id": SECRET}}})
            answered.append({**id, "result": {"type": "succeeded", "message": row["response"]}})
        else:
            body = {**row["request"], "user": SECRET}
            asked.append({**id, "method": "POST", "url": row["route"], "body": body})
            response = {"status_code": 200, "request_id": "r", "body": row["response"]}
            answered.append({"id": "batch_req", **id, "response": response, "error": None})
    return asked, answered[::-1]


def spend_logs(rows=RECORDED):
    kinds = {"completions": "acompletion", "responses": "aresponses"}
    return [
        {
            "request_id": row["id"],
            "call_type": kinds.get(row["route"].rpartition("/")[2], "anthropic_messages"),
            "api_key": SECRET,
            "model": "scripted",
            "cache_hit": "None",
            "messages": "{}",
            "response": json.dumps(row["response"]),
            "proxy_server_request": json.dumps({**row["request"], "metadata": {"key": SECRET}}),
            "status": "success",
        }
        for row in rows
    ]


def langfuse(rows=RECORDED):
    """As the blob storage export has what Langfuse's OpenAI integration sends."""
    return [
        {
            "id": row["id"],
            "trace_id": "t",
            "type": "GENERATION",
            "user_id": SECRET,
            "metadata": {"key": SECRET},
            "level": "DEFAULT",
            "input": json.dumps({k: v for k, v in row["request"].items() if k != "model"}),
            "output": json.dumps(_output(row["response"])),
            "provided_model_name": "scripted",
            "model_parameters": '{"max_tokens": "Infinity", "top_p": 1}',
            "tool_definitions": {},
        }
        for row in rows
    ]


def _output(response):
    if "choices" in response:
        return response["choices"][0]["message"]
    return response["output"][0] if "output" in response else response["content"]


def langfuse_api(rows=RECORDED):
    renamed = {"trace_id": "traceId", "provided_model_name": "model"}
    parsed = ("input", "output")
    observations = [
        {renamed.get(k, k): json.loads(v) if k in parsed else v for k, v in each.items()}
        for each in langfuse(rows)
    ]
    return [{"data": observations, "meta": {"page": 1}}]


def numbered_spans(rows=CHATS):
    """As OpenLLMetry wrote them before it took up the conventions."""

    def fields(prefix, entries):
        for number, entry in enumerate(entries):
            for name, value in (entry.get("function", {}) | entry).items():
                at = f"{prefix}.{number}.{name}"
                if name == "tool_calls":
                    yield from fields(at, value)
                elif value and name not in ("function", "type"):
                    yield at, value if isinstance(value, str) else json.dumps(value)

    def attributes(request, response):
        yield from fields("gen_ai.prompt", request["messages"])
        yield from fields("llm.request.functions", request["tools"])
        yield from fields("gen_ai.completion", [response["choices"][0]["message"]])

    return [
        {"span_id": row["id"], "attributes": dict(attributes(row["request"], row["response"]))}
        for row in rows
    ]


def fine_tuning(rows=CHATS):
    """A row for each turn, so that later rows repeat the earlier ones."""
    return [
        {
            "messages": [*row["request"]["messages"], row["response"]["choices"][0]["message"]],
            "tools": row["request"]["tools"],
        }
        for row in rows
    ]
