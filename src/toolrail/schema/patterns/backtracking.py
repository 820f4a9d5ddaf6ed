"""Checking a finished text against a pattern that has no automaton.

Python's `re` can't be interrupted, and would hang the process on a catastrophic pattern. This
matcher is slower, but gives up after a fixed number of steps.
"""

from __future__ import annotations

from typing import NamedTuple

from toolrail.schema.patterns.charsets import contains
from toolrail.schema.patterns.limits import Work
from toolrail.schema.patterns.tree import (
    Anchor,
    Atomic,
    Backreference,
    ByDialect,
    Chars,
    Choice,
    Concat,
    Dialect,
    Group,
    Look,
    Node,
    Repeat,
    fixed_width,
)

Captures = dict[int | str, tuple[int, int]]


class _Close(NamedTuple):
    group: Group
    start: int


class _Iterate(NamedTuple):
    repeat: Repeat
    done: int
    last_start: int


class _Reach(NamedTuple):
    position: int


class _Todo(NamedTuple):
    """A linked list, so that alternatives share what follows them."""

    task: Node | _Close | _Iterate | _Reach
    rest: _Todo | None


class _Attempt(NamedTuple):
    todo: _Todo | None
    position: int
    captures: Captures


def search(tree: Node, dialect: Dialect, text: str) -> bool:
    matcher = _Matcher(text, dialect)
    return any(matcher.run(_Todo(tree, None), start, {}) for start in range(len(text) + 1))


class _Matcher:
    def __init__(self, text: str, dialect: Dialect) -> None:
        self._text, self._dialect, self._work = text, dialect, Work()

    def run(self, todo: _Todo, position: int, captures: Captures) -> _Attempt | None:
        """The first attempt, in the order of preference, that gets through all its tasks."""
        pending = [_Attempt(todo, position, captures)]
        while pending:
            attempt = pending.pop()
            if attempt.todo is None:
                return attempt
            following = self._step(attempt.todo, attempt.position, attempt.captures)
            self._work.spend(4 + 2 * len(following))
            pending += reversed(following)
        return None

    def _step(self, todo: _Todo, at: int, captures: Captures) -> list[_Attempt]:
        task, rest = todo
        match task:
            case Chars(chars):
                found = at < len(self._text) and contains(chars, ord(self._text[at]))
                return [_Attempt(rest, at + 1, captures)] if found else []
            case _Iterate():
                return [_Attempt(option, at, captures) for option in _iterations(task, rest, at)]
            case ByDialect():
                rest = _Todo(task.read(self._dialect), rest)
            case Concat(items):
                self._work.spend(len(items))
                for item in reversed(items):
                    rest = _Todo(item, rest)
            case Choice(items):
                return [_Attempt(_Todo(item, rest), at, captures) for item in items]
            case Repeat():
                rest = _Todo(_Iterate(task, 0, -1), rest)
            case Group(item):
                rest = _Todo(item, _Todo(_Close(task, at), rest))
            case _Close(group, start):
                self._work.spend(len(captures))
                captures = captures | dict.fromkeys(group.labels, (start, at))
            case _:
                passed = self._check(task, at, captures)
                return [] if passed is None else [_Attempt(rest, *passed)]
        return [_Attempt(rest, at, captures)]

    def _check(
        self, task: Anchor | _Reach | Look | Atomic | Backreference, at: int, captures: Captures
    ) -> tuple[int, Captures] | None:
        """Run a task that leaves no alternatives behind."""
        match task:
            case Look():
                found = self._look(task, at, captures)
                if task.negated:
                    return None if found else (at, captures)
                return (at, found.captures) if found else None
            case Atomic(item):
                found = self.run(_Todo(item, None), at, captures)
                return (found.position, found.captures) if found else None
            case Backreference():
                end = self._repeated_capture(task, at, captures)
                return None if end is None else (end, captures)
            case _Reach(position):
                return (at, captures) if at == position else None
        return (at, captures) if at == (0 if task is Anchor.START else len(self._text)) else None

    def _look(self, look: Look, at: int, captures: Captures) -> _Attempt | None:
        if not look.behind:
            return self.run(_Todo(look.item, None), at, captures)
        todo = _Todo(look.item, _Todo(_Reach(at), None))
        width = fixed_width(look.item)
        starts = range(at + 1) if width is None else range(max(at - width, 0), at - width + 1)
        return next(filter(None, (self.run(todo, start, captures) for start in starts)), None)

    def _repeated_capture(self, task: Backreference, at: int, captures: Captures) -> int | None:
        if task.label not in captures:  # ECMA-262 takes it for empty; Python fails.
            return at if self._dialect is Dialect.ECMA else None
        start, stop = captures[task.label]
        self._work.spend((stop - start) // 256)
        wanted, found = self._text[start:stop], self._text[at : at + stop - start]
        same = wanted.lower() == found.lower() if task.ignore_case else wanted == found
        return at + len(wanted) if same else None


def _iterations(state: _Iterate, rest: _Todo | None, at: int) -> list[_Todo | None]:
    repeat, done, last_start = state
    again = _Todo(repeat.item, _Todo(_Iterate(repeat, done + 1, at), rest))
    if done < repeat.low:
        return [again]
    if done == repeat.high or (at == last_start and done > repeat.low):
        return [rest]
    return [rest, again] if repeat.lazy else [again, rest]
