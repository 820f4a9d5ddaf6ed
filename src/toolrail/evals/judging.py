"""Whether a call is valid, and if not, what is wrong with it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from jsonschema import ValidationError, validators
from referencing import Registry

from toolrail import exact_json
from toolrail.chat.conversation import CustomTool, ToolCall, as_function
from toolrail.chat.errors import RequestError
from toolrail.errors import SchemaError
from toolrail.evals.replies import Call
from toolrail.files import Json
from toolrail.schema import Tool
from toolrail.schema.violations import NOT_JSON, shortened
from toolrail.turn.review import UNKNOWN_TOOL, Problem, call_violations

_KINDS = {
    UNKNOWN_TOOL: "unknown_tool",
    NOT_JSON: "invalid_json",
    "required": "missing_field",
    "additionalProperties": "unknown_field",
    "unevaluatedProperties": "unknown_field",
    "type": "wrong_type",
    "enum": "not_in_enum",
    "pattern": "bad_string",
    "format": "bad_string",
}


@dataclass(frozen=True, slots=True)
class Fault:
    kind: str
    detail: str


def offered_schemas(request: Json, *, added: bool = True) -> dict[str, Any]:
    """The parameters of each tool, with or without those that messages add."""
    holders = [request, *(request.get("messages", ()) if added else ())]
    schemas: dict[str, Any] = {}
    for holder in holders:
        for tool in holder.get("tools") or ():
            match tool:
                case {"function": dict(function)}:
                    schemas.setdefault(str(function.get("name")), function.get("parameters"))
                case {"custom": {"name": str(name)}}:
                    schemas.setdefault(name, as_function(CustomTool(name)).parameters)
    return schemas


def passes_moonshot(call: Call, request: Json) -> bool:
    """The K2 Vendor Verifier's test: plain `jsonschema`, and a tool without parameters fails."""
    schema = offered_schemas(request, added=False).get(call.name)
    try:
        return bool(schema) and not any(_plain_errors(json.loads(call.arguments), schema))
    except Exception:  # Whatever `jsonschema` raises about a schema, that verifier fails the call.
        return False


def find_fault(call: Call, request: Json) -> Fault | None:
    """What is wrong by Toolrail's reading of schemas: formats count, and so does `nullable`."""
    tools = {
        name: Tool(name, parameters={} if schema is None else schema)
        for name, schema in offered_schemas(request).items()
    }
    written = ToolCall("", call.name, call.arguments)
    try:
        violations = call_violations(written, tools, closed=False)
    except (SchemaError, RequestError) as error:
        return Fault("broken_schema", shortened(str(error)))
    if not violations:
        return None
    keyword, problem = violations[0].keyword, Problem(written, violations[0])
    is_bound = keyword.startswith(("min", "max", "exclusive")) or keyword == "multipleOf"
    kind = "out_of_range" if is_bound else _KINDS.get(keyword, "other_violation")
    return Fault(kind, str(problem) if keyword == UNKNOWN_TOOL else f"{call.name}: {problem}")


def _plain_errors(value: Any, schema: Any) -> Iterator[ValidationError]:
    text = exact_json.dumps(schema)
    return _plain_validator(text).iter_errors(value)  # type: ignore[no-any-return]


@lru_cache(maxsize=1024)
def _plain_validator(text: str) -> Any:
    """What `jsonschema.validate` builds, except that it never fetches a reference."""
    schema = json.loads(text)
    checker = validators.validator_for(schema)
    checker.check_schema(schema)
    return checker(schema, registry=Registry())
