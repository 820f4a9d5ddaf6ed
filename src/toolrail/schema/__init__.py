"""JSON Schema to shapes.

`reading` turns a document of any dialect into nodes. `algebra` rewrites a node as a union of rules,
exactly. `building` lowers rules to shapes, which is where anything is narrowed, and prunes them.
"""

from toolrail.schema.building import Built, Spelling, build_shape
from toolrail.schema.tools import Tool, read_tools

__all__ = ["Built", "Spelling", "Tool", "build_shape", "read_tools"]
