"""Which fields are a request's. A log keeps answers, keys and names beside them."""

from __future__ import annotations

from toolrail.apis.chat_request import REFUSED_FIELDS, ChatRequest
from toolrail.apis.messages_request import MessagesRequest
from toolrail.apis.responses_request import ResponsesRequest
from toolrail.files import Json
from toolrail.logs.rows import Api

_FIELDS: dict[Api, set[str]] = {
    "chat": {
        *ChatRequest.model_fields,
        *REFUSED_FIELDS,
        *("prediction", "service_tier", "store", "verbosity", "prompt_cache_key", "top_a"),
        *("prompt_cache_retention", "reasoning", "include_reasoning", "enable_thinking", "think"),
        *("thinking_budget", "thinking_token_budget", "reasoning_format", "tool_stream"),
        *("min_tokens", "ignore_eos", "stop_token_ids", "skip_special_tokens", "bad_words"),
        *("include_stop_str_in_output", "add_generation_prompt", "continue_final_message"),
        *("chat_template", "documents", "cache_prompt", "priority", "length_penalty"),
        *("typical_p", "repeat_penalty", "random_seed", "safe_prompt", "do_sample"),
    },
    "responses": {*ResponsesRequest.model_fields, "conversation", "prompt"} - {"metadata"},
    "messages": {*MessagesRequest.model_fields, "mcp_servers"},
}
# Requests have these too, but beside fields that no request has they are the log's.
_LABELS = {"user", "metadata", "safety_identifier"}


def request_fields(body: Json, api: Api, *, as_written: bool) -> Json:
    """`as_written` says that the body was a request once, and isn't put together from a log."""
    fields = _FIELDS[api]
    if as_written and body.keys() - fields <= _LABELS:
        return body
    return {name: value for name, value in body.items() if name in fields}


def api_of(body: Json) -> Api:
    """For a log that doesn't name the route."""
    if "messages" not in body:
        return "responses"
    tools = body["tools"] if isinstance(body.get("tools"), list) else ()
    has_anthropics_tools = any(isinstance(t, dict) and "input_schema" in t for t in tools)
    return "messages" if has_anthropics_tools or "system" in body else "chat"
