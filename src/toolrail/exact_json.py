"""JSON whose numbers keep every digit. A float would round a long one into another value."""

from __future__ import annotations

import json
from decimal import Decimal
from typing import Any

import simplejson


def loads(text: str) -> Any:
    return json.loads(text, parse_float=Decimal)


def dumps(value: object, **options: Any) -> str:
    return simplejson.dumps(value, use_decimal=True, **options)
