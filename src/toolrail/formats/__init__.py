"""Wire formats as data, and which one a model uses."""

from toolrail.formats.arguments import Quoted, Tagged
from toolrail.formats.families import FORMATS, get_format
from toolrail.formats.format import Format

__all__ = ["FORMATS", "Format", "Quoted", "Tagged", "get_format"]
