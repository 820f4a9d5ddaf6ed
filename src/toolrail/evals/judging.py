"""Whether a call is valid, and if not, what is wrong with it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from jsonschema import ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry

from toolrail.errors import SchemaError
from toolrail.evals.replies import Call
from toolrail.files import Json
from toolrail.schema.validation import Validator

_KINDS = {
    "required": "missing_field",
    "additionalProperties": "unknown_field",
    "unevaluatedProperties": "unknown_field",
    "type": "wrong_type",
    "enum": "not_in_enum",
    "const": "not_in_enum",
    "pattern": "bad_string",
    "format": "bad_string",
}
_MAX_DETAIL = 300


@dataclass(frozen=True, slots=True)
class Fault:
    kind: str
    detail: str


def offered_schemas(request: Json, *, added: bool = True) -> dict[str, Any]:
    """The parameters of each function, with or without those that messages add."""
    holders = [request, *(request.get("messages", ()) if added else ())]
    schemas: dict[str, Any] = {}
    for holder in holders:
        for tool in holder.get("tools") or ():
            if isinstance(tool, dict) and isinstance(function := tool.get("function"), dict):
                schemas.setdefault(str(function.get("name")), function.get("parameters"))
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
    schemas = offered_schemas(request)
    if call.name not in schemas:
        return Fault("unknown_tool", f"{call.name!r:.100} is not among the tools")
    schema = {} if schemas[call.name] is None else schemas[call.name]
    try:
        problem = _validator(json.dumps(schema), call.name).error(call.arguments)
    except SchemaError as error:
        return Fault("broken_schema", str(error)[:_MAX_DETAIL])
    if problem is None:
        return None
    if problem.startswith("not valid JSON"):
        return Fault("invalid_json", f"{call.name}: {problem}")
    plain = re.sub(r"Decimal\('([^']*)'\)", r"\1", problem)
    return Fault(_kind(call, schema, problem), f"{call.name}: {plain}")


@lru_cache(maxsize=1024)
def _validator(schema: str, name: str) -> Validator:
    return Validator(json.loads(schema), tool=name)


def _kind(call: Call, schema: Any, problem: str) -> str:
    try:
        error = best_match(_plain_errors(json.loads(call.arguments), schema))
    except Exception:  # A schema that only the tolerant reading can use.
        error = None
    if error is None:
        return "bad_string" if " is not a valid " in problem else "other_violation"
    keyword = str(error.validator)
    is_bound = keyword.startswith(("min", "max", "exclusive")) or keyword == "multipleOf"
    return "out_of_range" if is_bound else _KINDS.get(keyword, "other_violation")


def _plain_errors(value: Any, schema: Any) -> Iterator[ValidationError]:
    return _plain_validator(json.dumps(schema)).iter_errors(value)  # type: ignore[no-any-return]


@lru_cache(maxsize=1024)
def _plain_validator(text: str) -> Any:
    """What `jsonschema.validate` builds, except that it never fetches a reference."""
    schema = json.loads(text)
    checker = validators.validator_for(schema)
    checker.check_schema(schema)
    return checker(schema, registry=Registry())
