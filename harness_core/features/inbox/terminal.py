"""`/inbox`, and its count in the status line."""

from harness_core.display.amounts import local_time
from harness_core.display.safe import one_line
from harness_core.terminal import calls
from harness_core.terminal.chat import Chat, Command, TerminalPart
from harness_core.terminal.commands.plugins import PluginMenu
from harness_core.terminal.dialogs import MenuItem
from harness_core.terminal.painter import quoted, text


def inbox(chat: Chat, args: str) -> None:
    while items := chat.harness.inbox.list():
        options = [MenuItem(item.id, item.title, f"{item.kind} · by {item.by}") for item in items]
        if (id := chat.choose("Inbox", options)) is None:
            return
        _decide(chat, id)
    chat.page.note("The Inbox is empty.")


def _decide(chat: Chat, id: str) -> None:
    inbox, page = chat.harness.inbox, chat.page
    item = inbox.show(id)
    about = [f"Proposed by {item.by} at {local_time(item.created_at)}. {item.reason}"]
    about += [f'Evidence, from {item.evidence.source}: "{item.evidence.quote}"'] if item.evidence else []
    head = [text(("title", one_line(item.title))), *(text(("muted", one_line(line))) for line in about)]
    page.show(*head, quoted(calls.diff((item.diff or "").split("\n"))))
    then = "you review it next, before it can run" if item.kind == "plugin" else ""
    options = [MenuItem("accept", "Accept", then), MenuItem("reject", "Reject"), MenuItem(None, "Decide later")]
    match chat.choose("Make this change?", options, at=None):
        case "accept":
            done = inbox.accept(id)
            page.note(f"{'Added' if done.kind == 'plugin' else 'Saved'} {done.target}.", "success")
            if done.kind == "plugin":
                PluginMenu(chat).switch(done.target, on=True)
        case "reject":
            inbox.reject(id)
            page.note("Rejected.")


def _count(chat: Chat) -> None:
    waiting = len(chat.harness.inbox.list())
    chat.status.badges["inbox"] = f"{waiting} in /inbox" if waiting else ""


part = TerminalPart([Command("inbox", inbox, "Accept or reject what agents have proposed")], on_idle=_count)
