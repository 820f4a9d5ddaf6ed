"""Items as the tokens that the server would show a model, and a model's tokens as answers."""

from __future__ import annotations

from collections.abc import Sequence

from toolrail.chat.conversation import Assistant, Conversation, Message, ToolCall, ToolResult, User
from toolrail.chat.errors import RequestError
from toolrail.chat.prompt import Prompt, Prompter
from toolrail.constraint.parsing import parse
from toolrail.constraint.syntax.turns import Start, start_after
from toolrail.errors import RunError
from toolrail.generation.plan import Planner
from toolrail.runtimes.registry import load_text_tools
from toolrail.tune.items import UNREADABLE, Answer, AnswerCall, Item


class Turns:
    def __init__(self, model: str, format: str | None = None) -> None:
        try:
            self.tokenizer, self._vocabulary, _ = load_text_tools("transformers", model)
            prompter = Prompter(self.tokenizer, self._vocabulary, format=format)
        except ValueError as error:
            raise RunError(f"can't load {model}: {error}") from None
        self._planner = Planner(prompter, self._vocabulary, context_length=0)
        self._encoder, self._format = prompter.encoder, prompter.format
        stops = (self._encoder.encode(token) for _, token in self._format.endings)
        whole = [tokens[0] for tokens in stops if len(tokens) == 1]
        self.end_tokens = list(dict.fromkeys([*self._vocabulary.end_tokens, *whole]))
        call = ToolCall("call00000", "f", "{}")
        self._text_end = self._end_of(Assistant("Yes."), User("Thanks."))
        self._call_end = self._end_of(Assistant(calls=(call,)), ToolResult(call.id, "Done."))

    def _end_of(self, *history: Message) -> int:
        """The token with which the model's own template ends such a turn."""
        before, after = (
            self._planner.prompter.prompt(Conversation((User("Well?"), *rest))).tokens
            for rest in ((), history)
        )
        earlier = sum(token in self.end_tokens for token in before)
        later = [token for token in after if token in self.end_tokens][earlier:]
        usual = [token for token in self.end_tokens if token == self.tokenizer.eos_token_id]
        return [*later, *usual, *self.end_tokens][0]

    def prompt(self, item: Item) -> Prompt:
        try:
            return self._planner.prompt(item.turn_request())
        except RequestError as error:
            raise RunError(f"item {item.id}: {error}") from None

    def read(self, item: Item, prompt: Prompt, tokens: Sequence[int]) -> Answer:
        spellings = self._vocabulary.token_bytes  # A model's output layer can have more rows.
        kept = (t for t in tokens if t < len(spellings) and t not in self.end_tokens)
        text = b"".join(spellings[token] for token in kept).decode(errors="replace")
        turn = parse(text, item.request.get("tools"), self._format, prompt.tail, recover=False)
        content = turn.content or ""
        calls = [AnswerCall(name=call.name, arguments=call.arguments) for call in turn.calls]
        if any(opening.split()[0] in content for opening in self._format.openings):
            calls.append(UNREADABLE)
        return Answer(content=content, calls=tuple(calls))

    def opens_reasoning(self, item: Item) -> bool:
        return start_after(self.prompt(item).tail, self._format) is Start.IN_REASONING

    def can_write(self, answer: Answer) -> bool:
        return len(answer.calls) <= 1 or self._format.section[1] is not None

    def write(self, prompt: Prompt, answer: Answer) -> list[int]:
        """The answer as a whole turn in the model's format, with no reasoning."""
        format, start = self._format, start_after(prompt.tail, self._format)
        text = self._encoder.shield(answer.content)
        if format.content and (format.content[1] or not answer.calls):
            opener, closer = format.content
            text = ("" if start is Start.IN_CONTENT else opener) + text + closer
        elif format.preamble and text:
            text = text.join(format.preamble)
        if format.reasoning and start is Start.IN_REASONING:
            text = format.reasoning[1] + text
        if answer.calls:
            shielded = self._encoder.shield([[call.name, call.arguments] for call in answer.calls])
            labelled = [(name, values, self._label(n)) for n, (name, values) in enumerate(shielded)]
            markup = format.render_calls(labelled)
            text += markup if text else markup.lstrip("\n")
        closer = format.endings[0][0] if format.endings else ""
        end = self._call_end if answer.calls else self._text_end
        return [*self._encoder.encode(text + closer), end]

    def _label(self, position: int) -> str | int:
        return position if "$index" in self._format.call[0] else f"call{position:05}"
