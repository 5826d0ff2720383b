"""What a scripted model says."""

from collections.abc import Callable, Sequence
from typing import Any

from hookspecs import ToolCall

Reply = str | ToolCall | Sequence[ToolCall]
"""An answer, one tool call, or several at once."""

Step = Reply | Callable[[str], Reply | None]
"""A reply, or a function that makes one from the last message's text. One that only checks it need return nothing."""


def call(name: str, /, **args: Any) -> ToolCall:
    return ToolCall("", name, args)


class Script:
    """Gives its steps in order, one for each request, and then starts again.

    It runs on a server's thread, so a step that fails ends the turn, and leaves its exception in `failure`.
    """

    def __init__(self, *steps: Step) -> None:
        self.play(*steps)

    def play(self, *steps: Step) -> None:
        self._steps = steps or ("Done.",)
        self._given = 0
        self.failure: BaseException | None = None

    def reply(self, last_text: Callable[[], str]) -> tuple[str, list[ToolCall]]:
        step = self._steps[self._given % len(self._steps)]
        self._given += 1
        try:
            if callable(step):
                return self._as_message("Done." if (made := step(last_text())) is None else made)
            return self._as_message(step)
        except BaseException as error:  # `pytest.fail` raises no `Exception`
            self.failure = error
            return f"The script failed: {error!r}", []

    def _as_message(self, reply: Reply) -> tuple[str, list[ToolCall]]:
        if isinstance(reply, str):
            return reply, []
        calls = [reply] if isinstance(reply, ToolCall) else reply
        if not (isinstance(calls, Sequence) and all(isinstance(one, ToolCall) for one in calls)):
            raise TypeError(f"A step is a text, a call(…), a list of calls or a function, not {reply!r}.")
        return "", [one.replace(id=one.id or f"call_{self._given}_{index}") for index, one in enumerate(calls)]
