"""What differs between the dialects of JSON Schema."""

import re

_DRAFT_3_ONLY = frozenset({"divisibleBy", "extends", "disallow"})
_SINCE_2020 = frozenset({"prefixItems", "$dynamicRef"})
_SINCE_2019 = frozenset({"dependentRequired", "dependentSchemas", "minContains", "maxContains"})
_SINCE_7 = frozenset({"if", "then", "else"})
_SINCE_6 = frozenset({"const", "contains", "propertyNames"})
_BEFORE_2019 = _SINCE_2019 | _SINCE_2020 | {"$recursiveRef"}
_LATEST = _DRAFT_3_ONLY | {"dependencies", "$recursiveRef"}

FOREIGN: dict[int | None, frozenset[str]] = {
    3: _BEFORE_2019 | _SINCE_7 | _SINCE_6,
    4: _BEFORE_2019 | _SINCE_7 | _SINCE_6 | _DRAFT_3_ONLY,
    6: _BEFORE_2019 | _SINCE_7 | _DRAFT_3_ONLY,
    7: _BEFORE_2019 | _DRAFT_3_ONLY,
    2019: _SINCE_2020 | _DRAFT_3_ONLY | {"dependencies"},
    2020: _LATEST,
    None: _LATEST,
}
"""The keywords that a validator of each dialect ignores, though their author surely meant them."""


def declared_dialect(schema: object) -> int | None:
    """The number or year of the dialect that `$schema` names, if it names a known one."""
    name = schema.get("$schema") if isinstance(schema, dict) else None
    if not isinstance(name, str):
        return None
    found = re.search(r"json-schema\.org/draft(?:-0([3467])|/(2019|2020))", name)
    return int(found[1] or found[2]) if found else None


def ignores_ref_siblings(dialect: int | None) -> bool:
    return dialect is not None and dialect <= 7
