"""`/memory`."""

from harness_core.display.safe import one_line
from harness_core.terminal.chat import Chat, Command, TerminalPart
from harness_core.terminal.dialogs import MenuItem
from harness_core.terminal.painter import quoted, text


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


part = TerminalPart([Command("memory", memory, "See and change memory; add words to search")])
