"""`/inbox` and `/memory`."""

from harness_core.display.safe import one_line
from harness_core.terminal import calls
from harness_core.terminal.chat import Chat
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
    about = [f"Proposed by {item.by} at {item.created_at[:16].replace('T', ' ')} UTC. {item.reason}"]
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


def memory(chat: Chat, query: str) -> None:
    while options := _found(chat, query) if query else _remembered(chat):
        if (chosen := chat.choose("Memory", options)) is None:
            return
        if chosen:
            _open(chat, *chosen)
        elif fact := (chat.ask("What should be remembered?", multiline=True) or "").strip():
            saved = chat.harness.memory.save(fact, agent_id=chat.caller.agent_id)
            chat.page.note(f"Saved {saved.path}.", "success")
    chat.page.note("Nothing was found.")


def _found(chat: Chat, query: str) -> list[MenuItem]:
    hits = chat.harness.memory.search(query, 20, chat.caller.agent_id)
    return [MenuItem((hit.kind, hit.path, hit.text), one_line(hit.text), hit.path) for hit in hits]


def _remembered(chat: Chat) -> list[MenuItem]:
    methods, agent_id = chat.harness.memory, chat.caller.agent_id
    blocks, facts = methods.blocks(agent_id), methods.list(agent_id)
    return [
        *(
            MenuItem(("block", block.path, block.text), one_line(block.text), f"block {block.label}")
            for block in blocks
        ),
        *(MenuItem(("fact", fact.path, fact.text), one_line(fact.text), fact.at[:10]) for fact in facts),
        MenuItem((), "Remember something…"),
    ]


def _open(chat: Chat, kind: str, path: str, content: str) -> None:
    methods = chat.harness.memory
    chat.page.show(text(("title", path)), quoted(text(content.strip())))
    if kind != "fact":
        return
    options = [MenuItem(None, "Keep it"), MenuItem("correct", "Correct it"), MenuItem("forget", "Forget it for good")]
    match chat.choose("This fact", options):
        case "correct" if (new := chat.ask("The fact", content, multiline=True)) and new != content:
            chat.page.note(f"Saved {methods.save(new, path, chat.caller.agent_id).path}.", "success")
        case "forget":
            forgotten = methods.forget(path)
            chat.page.note("Forgotten.", "success")
            if forgotten.sessions:
                ids = ", ".join(forgotten.sessions)
                chat.page.note(f"These sessions still hold its words: {ids}. Run: harness sessions forget ID")
            if forgotten.other_pages:
                chat.page.note(f"These pages hold its words, now or in a revision: {', '.join(forgotten.other_pages)}")
