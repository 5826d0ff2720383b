"""`/mode`, the key that goes to the next mode, and the offer of `auto`."""

from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from harness_core.agent.request import Mode
from harness_core.sandbox.repositories import checkout_of
from harness_core.terminal.chat import Chat, Command, TerminalPart
from harness_core.terminal.dialogs import MenuItem

_OFFER = (
    "In auto mode, edits and commands run without asking, in a sandbox that can change only this folder. Committed "
    "history is safe, and other hosts and folders still ask. Shift-tab changes the mode at any time."
)


def start(chat: Chat) -> None:
    chat.screen.bind("s-tab", partial(_next, chat))
    if mode := chat.options["mode"] or chat.harness.modes.remembered():
        _use(chat, mode)


def offer_auto(chat: Chat) -> None:
    """Once for a repository. Elsewhere no checkpoint could undo what a command did."""
    modes = chat.harness.modes
    is_chosen = chat.options.pop("mode") or chat.status.mode != "ask"  # from here on the session has it, not each turn
    if is_chosen or not checkout_of(Path.cwd()) or modes.remembered() or "auto" not in _available(chat):
        return
    if chat.screen.messages.waiting:  # they have begun, so the offer waits for another start
        return
    chat.page.note(_OFFER)
    options = [
        MenuItem("auto", "Yes, use auto", mark=("accent", "y"), words=("y", "yes", "auto", "1")),
        MenuItem("ask", "No, ask me each time", mark=("accent", "n"), words=("n", "no", "ask", "2")),
    ]
    title, prompt = "Use auto mode in this repository?", "y or n, or just your first message"
    other = "Enter sends this as your first message, in ask mode."
    answer = chat.choose(title, options, at=None, strict=True, takes_text=other, prompt=prompt, escape="says no")
    mode: Mode = "auto" if answer == "auto" else "ask"
    if answer not in (None, "auto", "ask"):
        chat.screen.messages.put(answer)
    modes.remember(mode)
    _use(chat, mode)
    chat.page.note(f"This repository starts in {mode} mode. /mode changes that.", "success")


def choose(chat: Chat, name: str) -> None:
    mode: Any = name.strip().lower()
    is_for_good = False
    if not mode:
        options = [MenuItem(one.name, one.name, one.obstacle or one.description) for one in chat.harness.modes.list()]
        at = [one.value for one in options].index(chat.status.mode)
        if (picked := chat.pick("Mode", options, at=at, keys={"tab": "picks for every start here"})) is None:
            return
        mode, is_for_good = picked.value, picked.key == "tab"
    _use(chat, mode)  # first, since it refuses a mode that cannot be used here
    if is_for_good:
        chat.harness.modes.remember(mode)
    chat.page.note(f"The mode is {mode}.", "success")


def _use(chat: Chat, mode: Mode) -> None:
    chat.harness.modes.set(chat.session_id, mode)
    chat.status.mode = mode
    chat.screen.refresh()


def _carry_over(chat: Chat, session_id: str) -> None:
    chat.harness.modes.set(session_id, chat.harness.modes.get(chat.session_id))


def _available(chat: Chat) -> list[Mode]:
    return [one.name for one in chat.harness.modes.list() if one.obstacle is None]


def _next(chat: Chat) -> None:
    names = _available(chat)
    following = dict(pairwise([*names, names[0]]))
    _use(chat, following.get(chat.harness.modes.get(chat.session_id), "ask"))


part = TerminalPart(
    [Command("mode", choose, "Choose what runs without asking: ask, auto or plan")],
    keys={"shift-tab": "The next mode: ask, auto, plan"},
    on_open=start,
    on_ready=offer_auto,
    on_switch=_carry_over,
)
