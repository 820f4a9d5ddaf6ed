"""The schema of a Python type. Pydantic's own allows values that its validation then refuses."""

import json
import math
import re
from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal
from enum import Flag
from functools import partial
from typing import Any

from pydantic import PydanticInvalidForJsonSchema
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticOmit

from toolrail.schema.bound_patterns import numbers_within, times_within

Schema = dict[str, Any]

_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
_NUMBER_LIMITS = _BOUNDS | {"multiple_of": "multipleOf"}
_FLAGS = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}
_MAX_FLAGS = 6  # The combinations of more would fill the prompt.
_SCALARS = ["string", "number", "boolean", "null"]
_INTEGER = r"-?(0|[1-9]\d*)"
_NUMBER = _INTEGER + r"(\.\d+)?"
_IPV4_RANGE = r"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.?\b){4}(?<!\.)(/(3[0-2]|[12]?\d))?"
_IPV6_RANGE = r"([\da-fA-F]{0,4}:){2,7}[\da-fA-F]{0,4}(/(12[0-8]|1[01]\d|[1-9]?\d))?"
_FRACTION = {"type": "string", "pattern": r"^-?\d+(\.\d+|/[1-9]\d*)?$"}
_FORMATS: dict[str, Schema] = {
    "ipvanyaddress": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
    **{
        f"ip{version}{kind}": {"pattern": f"^({pattern})$"}
        for kind in ("network", "interface")
        for version, pattern in (
            ("v4", _IPV4_RANGE),
            ("v6", _IPV6_RANGE),
            ("vany", f"{_IPV4_RANGE}|{_IPV6_RANGE}"),
        )
    },
    **{
        f"uuid{n}": {"format": "uuid", "pattern": f"^.{{14}}{n}.{{4}}[89abAB]"} for n in range(1, 9)
    },
    "base64": {"pattern": "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?$"},
}
"""What the formats that only Pydantic knows stand for."""


class AcceptedValues(GenerateJsonSchema):
    """Each `*_schema` method describes the core schemas of that type."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # It repeats the key, at a cost in tokens.

    def generate_inner(self, schema: Any) -> Schema:
        keys = schema.get("keys_schema")
        result = super().generate_inner({k: v for k, v in schema.items() if k != "keys_schema"})
        described = self._resolved(result) if keys else result
        if keys and (names := self._as_keys(self.generate_inner(keys))) != {"type": "string"}:
            described["propertyNames"] = names
        for leaked in (*_NUMBER_LIMITS, "max_digits", "decimal_places"):
            limit = result.pop(leaked, None)
            if isinstance(limit, int | float) and leaked in _NUMBER_LIMITS:
                result[_NUMBER_LIMITS[leaked]] = limit
        return result | _FORMATS.get(result.get("format", ""), {})

    def function_after_schema(self, schema: Any) -> Schema:
        """A limit that follows a validator or a union is itself a function."""
        check = schema["function"]["function"]
        module = getattr(check.func, "__module__", "") if isinstance(check, partial) else ""
        is_limit = module == "pydantic._internal._validators"
        return self.generate_inner(_limited(schema["schema"], check.keywords if is_limit else {}))

    def chain_schema(self, schema: Any) -> Schema:
        first, *later = schema["steps"]
        for step in later:
            if pattern := step.get("schema", step).get("pattern"):
                first = _limited(first, {"pattern": pattern})
        return self.generate_inner(first)

    def str_schema(self, schema: Any) -> Schema:
        result, pattern = super().str_schema(schema), schema.get("pattern")
        if isinstance(pattern, re.Pattern):
            flags = "".join(letter for letter, flag in _FLAGS.items() if pattern.flags & flag)
            result["pattern"] = f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
        least = result.get("minLength")
        if least and schema.get("strip_whitespace", self._config.str_strip_whitespace):
            result["allOf"] = [{"pattern": rf"\S[\s\S]{{{least - 2},}}\S" if least > 1 else r"\S"}]
        return result

    def bytes_schema(self, schema: Any) -> Schema:
        one_byte_each = {"pattern": r"^[\x00-\x7f]*$"} if "max_length" in schema else {}
        return super().bytes_schema(schema) | one_byte_each

    def complex_schema(self, schema: Any) -> Schema:
        return {"type": "string", "pattern": rf"^{_NUMBER}(j|[+-]\d+(\.\d+)?j)?$"}

    def fraction_schema(self, schema: Any) -> Schema:
        bounds = {_BOUNDS[name]: float(bound) for name, bound in _bounds(schema).items()}
        return (
            {"type": "number", **bounds} if bounds else {"anyOf": [{"type": "number"}, _FRACTION]}
        )

    def decimal_schema(self, schema: Any) -> Schema:
        schema = {key: it for key, it in schema.items() if it not in (math.inf, -math.inf)}
        limits = {key: _json_number(schema[n]) for n, key in _NUMBER_LIMITS.items() if n in schema}
        sizes, texts = [], []
        for whole, places in _digit_counts(schema.get("max_digits"), schema.get("decimal_places")):
            sizes.append({"multipleOf": float(f"1e-{places}")})
            if whole is not None:
                sizes[-1] |= {"exclusiveMinimum": -(10**whole), "exclusiveMaximum": 10**whole}
            fraction = rf"(\.\d{{1,{places}}}0*)?" if places else r"(\.0+)?"
            texts.append(("0" if whole == 0 else rf"\d{{1,{whole or 99}}}") + fraction)
        number = {"type": "number", **limits} | ({"anyOf": sizes} if sizes else {})
        if "multiple_of" in schema:  # No short pattern says this of a string.
            return number
        fits = f"(?=-?({'|'.join(texts)})$)" if texts else ""
        pattern = f"^{numbers_within(_bounds(schema))}{fits}{_NUMBER}$"
        return {"anyOf": [number, {"type": "string", "pattern": pattern}]}

    def date_schema(self, schema: Any) -> Schema:
        return {"type": "string", "format": "date", **_in_period(schema)}

    def time_schema(self, schema: Any) -> Schema:
        name = "time" if schema["type"] == "time" else "date-time"
        names = {None: f"iso-{name}", "naive": f"{name}-local"}
        format = names.get(schema.get("tz_constraint"), name)
        return {"type": "string", "format": format, **_in_period(schema)}

    datetime_schema = time_schema

    def timedelta_schema(self, schema: Any) -> Schema:
        """No pattern can compare durations, so one with bounds is given in seconds."""
        bounds = {_BOUNDS[name]: it.total_seconds() for name, it in _bounds(schema).items()}
        if any(bounds.values()) or "le" in schema or "lt" in schema:
            return {"type": "number", "format": "seconds", **bounds}
        sign = {"pattern": "^P.*[1-9]" if "gt" in schema else "^P"} if bounds else {}
        return {"type": "string", "format": "iso-duration", **sign}

    def url_schema(self, schema: Any) -> Schema:
        return super().url_schema(schema) | _with_scheme(schema)

    def multi_host_url_schema(self, schema: Any) -> Schema:
        return super().multi_host_url_schema(schema) | _with_scheme(schema)

    def set_schema(self, schema: Any) -> Schema:
        result = super().set_schema(schema)
        result["items"] = result.get("items") or {"type": _SCALARS}  # Only these are hashable.
        items = self._resolved(result["items"])
        parts = map(self._resolved, items.get("anyOf", [items]))
        if any(
            part.get("type", "object") in ("array", "object") and "enum" not in part
            for part in parts
        ):
            del result["uniqueItems"]  # Masks can't compare these, and a set drops repeats itself.
        return result

    frozenset_schema = set_schema

    def enum_schema(self, schema: Any) -> Schema:
        result = super().enum_schema(schema)
        if issubclass(schema["cls"], Flag) and len(result["enum"]) <= _MAX_FLAGS:
            combinations = {0}
            for flag in result["enum"]:
                combinations |= {flag | others for others in combinations}
            result["enum"] = sorted(combinations)
        return result

    def dataclass_field_schema(self, schema: Any) -> Schema:
        if not schema.get("init", True):
            raise PydanticOmit
        return super().dataclass_field_schema(schema)

    def model_field_schema(self, schema: Any) -> Schema:
        """A field that is read from an `AliasPath` ignores the key that Pydantic shows for it."""
        alias = schema.get("validation_alias")
        by_name = any(map(self._config.config_dict.get, ("populate_by_name", "validate_by_name")))
        if isinstance(alias, list) and isinstance(alias[0], str) and not by_name:
            raise PydanticInvalidForJsonSchema(f"the alias path {alias} needs populate_by_name")
        return super().model_field_schema(schema)

    def tagged_union_schema(self, schema: Any) -> Schema:
        """The tag alone picks the branch, and is needed even where it has a default."""
        result = super().tagged_union_schema(schema)
        tag = result.get("discriminator", {}).get("propertyName")
        return {"anyOf": result["oneOf"]} | ({"required": [tag]} if tag else {})

    def _resolved(self, schema: Schema) -> Schema:
        name = self.json_to_defs_refs.get(schema.get("$ref", ""))
        return self.definitions.get(name, schema) if name else schema

    def _as_keys(self, schema: Schema) -> Schema:
        """The texts that stand for its values, since JSON's keys are strings."""
        schema = self._resolved(schema)
        if "anyOf" in schema and "type" not in schema:
            return {"anyOf": [self._as_keys(branch) for branch in schema["anyOf"]]}
        listed = [schema["const"]] if "const" in schema else schema.get("enum")
        if listed := [True, False] if schema.get("type") == "boolean" else listed:
            return {
                "enum": [each if isinstance(each, str) else json.dumps(each) for each in listed]
            }
        if schema.get("type") not in ("integer", "number"):
            return schema or {"type": "string"}
        bounds = numbers_within({n: schema[key] for n, key in _BOUNDS.items() if key in schema})
        return {"pattern": f"^{bounds}{_INTEGER if schema['type'] == 'integer' else _NUMBER}$"}


def _limited(schema: Any, limits: Schema) -> Any:
    """A core schema with the limits on the types inside its validators and unions."""
    if not limits or schema["type"] in ("model", "dataclass", "json"):
        return schema
    schema = {key: value for key, value in schema.items() if key != "ref"}
    if "choices" in schema and schema["type"] == "union":
        choices = (each[0] if isinstance(each, tuple) else each for each in schema["choices"])
        return schema | {"choices": [_limited(choice, limits) for choice in choices]}
    if "steps" in schema:
        return schema | {"steps": [_limited(schema["steps"][0], limits), *schema["steps"][1:]]}
    inner = [key for key in ("schema", "json_schema", "lax_schema") if key in schema]
    return schema | ({key: _limited(schema[key], limits) for key in inner} or limits)


def _json_number(number: Decimal | float) -> float:
    return int(number) if number == int(number) else float(number)


def _digit_counts(digits: int | None, places: int | None) -> Iterator[tuple[int | None, int]]:
    """The most digits before and after the point, in each way that they may be shared out."""
    if places is not None:
        yield None if digits is None else max(digits - places, 0), places
    elif digits is not None:
        yield from ((digits - after, after) for after in range(digits + 1))


def _with_scheme(schema: Any) -> Schema:
    schemes = "|".join(map(re.escape, schema.get("allowed_schemes") or ()))
    host = "" if re.search("file|sqlite|unix", schemes) else r"[\w\[]"
    return {"pattern": f"^({schemes})://{host}"} if schemes else {}


def _bounds(schema: Any) -> Schema:
    return {name: schema[name] for name in _BOUNDS if schema.get(name) is not None}


def _in_period(schema: Any) -> Schema:
    bounds = _bounds(schema)
    if "now_op" in schema:
        now = date.today() if schema["type"] == "date" else datetime.now()
        bounds["lt" if schema["now_op"] == "past" else "gt"] = now
    return {"pattern": "^" + times_within(bounds)} if bounds else {}
