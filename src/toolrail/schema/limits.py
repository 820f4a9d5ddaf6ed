"""The limits on a schema. docs/schemas.md says what happens past each."""

MAX_SUBSCHEMAS = 100_000
MAX_DEPTH = 4_096
"""Subschemas within subschemas."""
MAX_LISTED = 500_000
"""Values in one `enum`."""
MAX_EXPONENT = 1_000
"""Of ten, either way, in any number that a schema holds."""
MAX_COST = 10_000_000
"""Bytes in the shortest value of any subschema."""
MAX_COUNT = 2**31 - 1
"""Upper bounds on lengths and counts from here on bind no output that a model can write."""

MAX_ALTERNATIVES = 256
"""Alternatives that multiplying unions may make. A union that is written out may be longer."""
MAX_DIFFERENCE = 24
"""Alternatives that taking one schema from another may leave."""
MAX_STACKS = 1_024
"""Readings of one text that the matcher follows at once."""

MAX_STEPS = 400_000
STEPS_PER_SUBSCHEMA = 40
"""Work on combinators, beyond `MAX_STEPS`, that each subschema pays for."""
MAX_SECONDS = 10
"""Processor time: a backstop for schemas that hold very many costly patterns."""
