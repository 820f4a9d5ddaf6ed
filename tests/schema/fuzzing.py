"""Random schemas and values over a tiny universe, so that the two often meet."""

import jsonschema

KEYS = ["a", "b", "c", "ab"]
STRINGS = ["", "a", "b", "ab", "ba", "abc", "1", "a\n"]
NUMBERS = [-2, -1, 0, 1, 2, 3, 4, 6, 0.5, 1.5, -0.25, 1.0]
PATTERNS = ["^a", "b", "a$", "^[ab]{1,2}$", "^$", "\\d", "^.b"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
DRAFTS = [
    "http://json-schema.org/draft-04/schema#",
    "http://json-schema.org/draft-07/schema#",
    "https://json-schema.org/draft/2020-12/schema",
]
THEMES = {
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
    "string": "minLength maxLength pattern",
    "array": "items prefixItems minItems maxItems contains contains minContains maxContains"
    " uniqueItems unevaluatedItems",
    "object": "properties properties required required additionalProperties patternProperties"
    " propertyNames minProperties maxProperties dependentRequired dependentSchemas dependencies"
    " unevaluatedProperties",
}
GENERAL = ["type", "enum", "const", "allOf", "anyOf", "oneOf", "oneOf", "not", "not", "if", "$ref"]


def random_value(rng, depth=2, theme=None):
    theme = theme or rng.choice(["number", "string", "flag", *["array", "object"] * (depth > 0)])
    if theme == "array":
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if theme == "object":
        keys = rng.sample([*KEYS, "z"], rng.randrange(4))
        return {key: random_value(rng, depth - 1) for key in keys}
    return rng.choice({"number": NUMBERS, "string": STRINGS, "flag": [None, True, False]}[theme])


def random_schema(rng, theme):
    """A schema that is mostly about one type, under a random draft or none."""
    draft = rng.choice([None, None, None, *DRAFTS])
    maker = _Maker(rng, draft)
    schema = maker.schema(3, theme, may_refer=["#/definitions/d"], boolean=False)
    schema["definitions"] = {"d": maker.schema(2, theme, may_refer=[], boolean=False)}
    return {"$schema": draft, **schema} if draft else schema


class _Maker:
    def __init__(self, rng, draft):
        self.rng = rng
        self.draft_4 = draft == DRAFTS[0]
        self.old = draft in DRAFTS[:2]

    def schema(self, depth, theme, may_refer, boolean=True):
        rng = self.rng
        if boolean and not self.draft_4 and rng.random() < 0.1:
            return rng.random() < 0.5
        schema = {}
        for _ in range(rng.choice([1, 1, 2, 2, 3, 4] if depth > 1 else [1, 1, 2])):
            general = GENERAL if depth > 0 else GENERAL[:3]
            keyword = rng.choice(general if rng.random() < 0.45 else THEMES[theme].split())
            schema |= self.keyword(keyword, depth, theme, may_refer)
        return schema

    def keyword(self, keyword, depth, theme, may_refer):
        rng = self.rng

        def beside():
            return self.schema(depth - 1, theme, may_refer)

        def inside(about=None):
            about = about or rng.choice(list(THEMES)[: 4 if depth > 0 else 2])
            return self.schema(depth - 2, about, ["#", "#/definitions/d"])

        def some(options):
            return rng.sample(options, rng.randint(1, 2))

        if keyword == "$ref":
            return {"$ref": rng.choice(may_refer)} if may_refer else {}
        if keyword == "if":
            return {name: beside() for name in ["if", *some(["then", "else"])]}
        if keyword.startswith("exclusive") and self.draft_4:
            return {keyword: True, keyword[9:].lower(): rng.choice(NUMBERS)}
        if keyword == "prefixItems":
            items = [inside() for _ in range(rng.randint(1, 2))]
            return {"items": items, "additionalItems": inside()} if self.old else {keyword: items}
        makers = {
            "type": lambda: some(TYPES) if rng.random() < 0.6 else theme,
            "enum": lambda: [random_value(rng, 1, rng.choice([theme, None])) for _ in range(3)],
            "const": lambda: random_value(rng, 1, theme),
            "allOf anyOf oneOf": lambda: [beside() for _ in range(rng.randint(1, 3))],
            "not": beside,
            "minimum maximum exclusiveMinimum exclusiveMaximum": lambda: rng.choice(NUMBERS),
            "multipleOf": lambda: rng.choice([1, 2, 3, 0.5, 1.5]),
            "pattern": lambda: rng.choice(PATTERNS),
            "uniqueItems": lambda: True,
            "properties": lambda: {key: inside() for key in some(KEYS)},
            "patternProperties": lambda: {pattern: inside() for pattern in some(PATTERNS)},
            "propertyNames": lambda: inside("string"),
            "required": lambda: some(KEYS),
            "dependentRequired": lambda: {key: some(KEYS) for key in some(KEYS)},
            "dependentSchemas": lambda: {key: beside() for key in some(KEYS)},
            "dependencies": lambda: {key: rng.choice([some(KEYS), beside()]) for key in some(KEYS)},
        }
        for names, make in makers.items():
            if keyword in names.split():
                return {keyword: make()}
        if keyword.startswith(("min", "max")):
            return {keyword: rng.randrange(4)}
        return {keyword: inside() if rng.random() < 0.7 else False}


def judge(schema):
    """Python's `jsonschema`, by the schema's own draft. Doubles hold all our numbers exactly."""
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    return kind(schema).is_valid
