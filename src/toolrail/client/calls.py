"""A tool call in a reply, or the piece of one that a chunk holds."""

from typing import Any

from pydantic import BaseModel

from toolrail import exact_json


class FunctionPiece(BaseModel):
    name: str | None = None
    arguments: Any = None

    @property
    def text(self) -> str:
        """Some servers send the arguments as an object, which Moonshot's verifier accepts too."""
        if self.arguments is None or isinstance(self.arguments, str):
            return self.arguments or ""
        return exact_json.dumps(self.arguments, ensure_ascii=False)


class CustomPiece(BaseModel):
    name: str | None = None
    input: str | None = None


class CallPiece(BaseModel, coerce_numbers_to_str=True):
    index: int | None = None
    id: str | None = None
    type: str | None = None
    function: FunctionPiece | None = None
    custom: CustomPiece | None = None
