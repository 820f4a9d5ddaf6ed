"""What lowering a container's rule to its unpruned shape can call on."""

from collections.abc import Callable
from typing import NamedTuple

from toolrail.schema.algebra import SoundAlgebra
from toolrail.schema.build_log import BuildLog
from toolrail.schema.nodes import Node, Place
from toolrail.schema.patterns import Dfa
from toolrail.schema.shapes import Shape


class Site(NamedTuple):
    """One container in the graph that is being built."""

    algebra: SoundAlgebra
    log: BuildLog
    place: Place | None
    key_spelling: Dfa | None
    shape_of: Callable[[Node], Shape]
    """The shape of a value inside. Its scalars are final; its containers come later."""
