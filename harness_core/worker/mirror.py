"""Sending a worker only what is new of a conversation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from hookspecs import Message, Request, ToolSchema

_MAX_LISTS = 40
"""Enough for the requests of a turn and of eight children that work side by side."""


class Mirror:
    """The lists that a worker was last sent. The host and the worker each have one, and the two stay alike.

    A *patch* is a list's name, how many of its items stay, and those that follow them.
    """

    def __init__(self) -> None:
        self._lists: dict[str, list[Any]] = {}

    def patch(self, name: str, items: Sequence[Any]) -> tuple[str, int, list[Any]]:
        known, items = self._latest(name), list(items)
        same = len(known)
        if items[:same] != known:
            pairs = enumerate(zip(known, items, strict=False))
            same = next((index for index, (old, new) in pairs if old != new), len(items))
        known[same:] = new = items[same:]
        return name, same, new

    def apply(self, patch: Sequence[Any], kind: Any) -> list[Any]:
        name, same, new = patch
        known = self._latest(name)
        known[same:] = msgspec.convert(new, list[kind]) if new else ()
        return known.copy()

    def reduced(self, request: Request, conversation: str) -> Request:
        """A request with patches in the place of what may be long."""
        name = f"{request.purpose} {conversation}"
        return request.replace(
            system=self.patch(f"system {name}", [request.system]),
            messages=self.patch(f"messages {name}", request.messages),
            tools=self.patch(f"tools {name}", request.tools),
        )

    def restored(self, reduced: dict[str, Any]) -> Request:
        [system] = self.apply(reduced.pop("system"), str)
        messages, tools = self.apply(reduced.pop("messages"), Message), self.apply(reduced.pop("tools"), ToolSchema)
        return msgspec.convert(reduced, Request).replace(system=system, messages=messages, tools=tools)

    @contextmanager
    def sending(self) -> Iterator[None]:
        """If the block raises, its patches never reach the worker, so the next ones must be whole."""
        try:
            yield
        except BaseException:
            self._lists.clear()
            raise

    def _latest(self, name: str) -> list[Any]:
        self._lists[name] = known = self._lists.pop(name, [])
        if len(self._lists) > _MAX_LISTS:
            del self._lists[next(iter(self._lists))]
        return known
