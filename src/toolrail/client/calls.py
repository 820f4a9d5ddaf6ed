"""A tool call in a reply, or the piece of one that a chunk holds."""

import json
from typing import Any

from pydantic import BaseModel


class FunctionPiece(BaseModel):
    name: str | None = None
    arguments: Any = None

    @property
    def text(self) -> str:
        """Some servers send the arguments as an object, which Moonshot's verifier accepts too."""
        if self.arguments is None or isinstance(self.arguments, str):
            return self.arguments or ""
        return json.dumps(self.arguments, ensure_ascii=False)


class CallPiece(BaseModel, coerce_numbers_to_str=True):
    index: int | None = None
    id: str | None = None
    function: FunctionPiece | None = None
