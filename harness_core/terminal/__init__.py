"""The interactive terminal: a thin face over methods and run events."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from harness_core.terminal.screen import Screen

if TYPE_CHECKING:
    from harness_core.api.harness import Harness

_GRACE = 2
"""Seconds to wait at the end for work that no interrupt reaches, such as a slow list of models."""


def open_terminal(
    harness: Callable[[], Harness], options: Callable[[], dict[str, Any]], prompt: str | None, *, debug: bool
) -> None:
    """Talk until the person leaves. `options` gives those of `sessions.run`.

    The prompt shows first. The harness and all that renders are loaded after it, on the thread that then runs turns.
    """
    screen = Screen()

    def converse() -> None:
        try:
            from harness_core.terminal.conversation import converse

            converse(harness(), screen, options(), debug=debug)
        except Exception as error:
            screen.close(error)

    if prompt:
        screen.messages.put(prompt)
    thread = threading.Thread(target=converse, daemon=True)
    try:
        screen.run(when_shown=thread.start)
    finally:
        if thread.is_alive():
            thread.join(_GRACE)
        screen.flush()
