"""Faults in how a reply is sent, which break clients however valid its calls are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from toolrail.client.calls import CallPiece, FunctionPiece
from toolrail.gateway.calls import RawCall

WIRE_FAULTS = {
    "missing_call_id": "A call has no id for its result to name",
    "duplicate_call_id": "Two calls of a reply have one id",
    "malformed_field": "A role, a call's type, its arguments or the content has the wrong form",
    "bad_call_index": "Streamed calls are not numbered 0, 1, 2 and so on",
    "late_call_header": "A call's id or name comes after its first piece, or comes again",
    "repeated_arguments": "A stream sends arguments again, and clients join the copies",
    "call_in_reasoning": "The answer is empty, and a call was left in the reasoning",
    "wrong_stream_mode": "A stream was asked for and not sent, or the reverse",
}


def call_faults(calls: Sequence[Sequence[CallPiece]]) -> Iterator[tuple[str, str]]:
    """Each kind with its detail. A call is its pieces, of which an unstreamed one has one."""
    ids = [next(filter(None, (piece.id for piece in pieces)), None) for pieces in calls]
    for number, (id, pieces) in enumerate(zip(ids, calls, strict=True)):
        call, functions = f"call {number}", [piece.function or FunctionPiece() for piece in pieces]
        if not id:
            yield "missing_call_id", f"{call} has no id"
        elif ids.index(id) < number:
            yield "duplicate_call_id", f"{call} has the id of call {ids.index(id)}"
        kind = "custom" if any(piece.custom for piece in pieces) else "function"
        if {piece.type for piece in pieces} - {None, ""} != {kind}:
            yield "malformed_field", f"the type of {call} is not {kind!r}"
        if not all(isinstance(function.arguments, str | None) for function in functions):
            yield "malformed_field", f"the arguments of {call} are not a string"
        # OpenAI's Python SDK joins these as it does arguments, and others read only the first.
        if any(piece.id for piece in pieces[1:]) or any(each.name for each in functions[1:]):
            yield "late_call_header", f"a later piece of {call} has an id or a name"
        sent = RawCall(id, pieces=[function.text for function in functions if function.text])
        if len(sent.pieces) > 1 and sent.arguments != sent.joined:
            yield "repeated_arguments", f"the pieces of {call} repeat one another"


def index_faults(calls: Sequence[Sequence[CallPiece]]) -> Iterator[tuple[str, str]]:
    """`calls` are a stream's, in the order in which they began."""
    for number, pieces in enumerate(calls):
        for piece in pieces:
            if piece.index != number:
                sent = "no index" if piece.index is None else f"the index {piece.index}"
                yield "bad_call_index", f"a piece of call {number} has {sent}"
