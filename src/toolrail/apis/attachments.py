"""Images, audio and files in a conversation, which most models can't read."""

from __future__ import annotations

import re
from collections.abc import Sequence

from toolrail.apis.parts import Part, Typed, bad_field
from toolrail.chat.images import mark_image
from toolrail.schema.notes import Note

_KIND = re.compile(r"image|screenshot|audio|video|file|document|resource")
# What a framework or a vendor's own tool left among a message's parts.
_RECORD = re.compile(r"non_standard|step.start|server_tool_\w+|\w+_search_\w+|code_interpreter_\w+")


class Attachments:
    """The user's last message is refused for one. Anywhere else a line of text takes its place,
    because a client keeps it in the history, and a refusal would recur on every later turn."""

    def __init__(self, field: str = "messages", roles: Sequence[object] = ()) -> None:
        """`roles` has one entry for each member of the request's list `field`."""
        spoken = [i for i, role in enumerate(roles) if role in ("user", "assistant")]
        is_asked = spoken and roles[spoken[-1]] == "user"
        self._question = f"{field}.{spoken[-1]}." if is_asked else None
        self.notes: list[Note] = []

    def text_of(self, part: Part, at: str, *, in_result: bool = False) -> str:
        text = part.refusal if part.type == "refusal" else part.text
        return self.stand_in(part, at, in_result=in_result) if text is None else text

    def stand_in(self, part: Part | Typed, at: str, *, in_result: bool = False) -> str:
        if (url := _image_url(part)) and (mark := mark_image(url)):
            return mark
        type = part.type
        is_asked_about = self._question and at.startswith(self._question) and not in_result
        kind = _KIND.search(type)
        if is_asked_about or not (kind or _RECORD.fullmatch(type)):
            problem = f"This {type!r} block is not supported here. The model reads only text."
            raise bad_field(at, problem)
        how = "the model reads only text, so this was left out"
        self.notes.append(Note(None, f"/{at.replace('.', '/')}", type, how, "interpreted"))
        return f"[{kind[0].capitalize()} left out: you can read only text.]" if kind else ""


def _image_url(part: Part | Typed) -> str | None:
    match dict(part):
        case {"image_url": str(url) | {"url": str(url)}}:
            return url
        case {"type": "image", "source": {"url": str(url)}}:
            return url
        case {"type": "image", "source": {"media_type": str(kind), "data": str(data)}}:
            return f"data:{kind};base64,{data}"
    return None
