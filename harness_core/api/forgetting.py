"""Forgetting a session or a fact, so that no file that the harness wrote in either root holds its text.

Whatever newly stores the text of a session or a fact needs a step here. Each step can be repeated, so a call that was
cut short is finished by calling it again.
"""

import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

import msgspec

from harness_core.agent.catalog import SessionFile
from harness_core.agent.record import markers
from harness_core.errors import NotFound, StorageError
from harness_core.features.apps.trace import Traced
from harness_core.features.history.mentions import Mentions
from harness_core.features.history.runs import Runs
from harness_core.features.inbox.authors import Author
from harness_core.features.inbox.inbox import Inbox
from harness_core.features.memory.facts import identity_of, without_links, without_quote
from harness_core.features.wiki import erasing
from harness_core.features.wiki.paths import is_copy, kind_of, page_path, pages_in
from harness_core.features.wiki.store import Change, PageStore
from harness_core.host.events.events import EventBus
from harness_core.host.events.outbox import QueuedEvent
from harness_core.host.plugin_host import PluginHost
from harness_core.models.models import Models
from harness_core.search.index import Index
from harness_core.storage import frontmatter
from harness_core.storage.document import load, save
from harness_core.storage.files import locked, storing
from harness_core.storage.journal import Journal
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen


class ForgottenSession(Frozen, frozen=True):
    """`runs` are the records that were deleted. `pages` are the facts, blocks and pages that they wrote, which stay."""

    runs: list[str]
    pages: list[str]


class ForgottenFact(Change, frozen=True):
    """The deletion, and where the words still are. An imported run counts as a session."""

    sessions: list[str] = []
    other_pages: list[str] = []
    """Those that hold the words, now or in a revision."""


class Forgetting:
    def __init__(self, roots: Roots, store: PageStore, host: PluginHost, events: EventBus, models: Models) -> None:
        self.roots, self.store, self.host, self.events, self.models = roots, store, host, events, models

    def erase_runs(
        self, session_id: str, *, listed: Collection[str] = (), kept: Collection[str] = ()
    ) -> ForgottenSession:
        return erase_runs(self, session_id, listed=listed, kept=kept)


def erase_runs(
    core: "Forgetting", session_id: str, *, listed: Collection[str] = (), kept: Collection[str] = ()
) -> ForgottenSession:
    """Remove a session's runs, and what they left elsewhere, but for the `kept` turns with their child runs.

    A run that is `listed` as the session's goes even if it is too damaged to say whose it is.
    """
    runs, store = Runs(core.roots.data), core.store
    with locked(core.roots.session_folder(session_id) / "forgetting"):
        found, kept = runs.of_session(session_id, listed), set(kept)
        for run in sorted(runs.readable(found), key=lambda run: (run.started_at, run.id)):
            if run.parent_id in kept:
                kept.add(run.id)
        names = set(found) - kept
        in_session, in_kept = _has_field("sessionId", [session_id]), _has_field("runId", kept)
        unquoted = partial(without_quote, run_ids=names)
        pages: set[str] = set()
        if store.root.exists():
            with store.writing():
                erasing.rewrite_facts(store, unquoted)
                pages = {path for one in store.revisions.log.readable() if one.run_id in names for path in one.pages}
        Inbox(core.roots.data).erase(_has_field("runId", names))
        _erase_traces(core, session_id)
        _erase_from_plugins(core, lambda letter: in_session(letter) and not in_kept(letter), unquoted)
        for name in names:
            with storing(marker := markers(core.roots) / name):
                marker.unlink(missing_ok=True)
            runs.remove(name)
        core.models.assignments.forget(session_id)
        Index(core.roots.data).clear()
    return ForgottenSession(sorted(names), sorted(path for path in pages if (store.root / path).exists()))


def forget_fact(core: "Forgetting", given: str) -> ForgottenFact:
    """Remove a fact with all of its past, even one that is already deleted."""
    store, path = core.store, page_path(given)
    store.recover()
    if kind_of(path) != "fact" or (store.content(path) is None and not store.revisions.folder_of(path).exists()):
        raise NotFound(f"There is no fact {given!r}. Give its path, as a search shows it.")
    store.revisions.log.read()  # a damaged log cannot be rewritten, so nothing is begun
    change = store.write(lambda current: {path: None}, Author.person(), erasing.FORGET)
    with store.writing():
        paths, versions = _versions(store, path)
        bodies = {version.body.strip() for version in versions}
        names = [page.removesuffix(".md") for page in paths if re.search(r"-[0-9a-f]{10}_*\.md$", page)]
        is_named = _has_field("(?:path|supersedes)", paths)
        stated, is_stated = Mentions(bodies), _has_field("text", bodies)
        Inbox(core.roots.data).erase(lambda item: is_named(item) or is_stated(item) or stated.are_quoted_in(item))
        erasing.rewrite_facts(store, lambda text: without_links(text, paths))
        erasing.erase(store, paths)
    _erase_from_plugins(core, _has_field("path", paths), lambda text: without_links(text, paths))
    Index(core.roots.data).clear()
    mentions = Mentions(bodies | {version.text("quote") for version in versions}, names)
    return ForgottenFact(
        **msgspec.structs.asdict(change),
        sessions=_sessions_with(core, mentions, {version.text("run") for version in versions}),
        other_pages=_pages_with(store, mentions),
    )


def _versions(store: PageStore, path: str) -> tuple[set[str], list[frontmatter.Markdown]]:
    """The paths that a fact has, and its texts. A sync may have copied it, and an editor may have renamed it."""
    texts: dict[str, set[str]] = {path: set()}
    for _, revision in erasing.stored_revisions(store):
        if kind_of(revision.path) == "fact" and revision.text:
            texts.setdefault(revision.path, set()).add(revision.text)
    original = PurePosixPath(path)
    copies = {
        page
        for page, _ in pages_in(str(store.root), f"{original.parent}/")
        if (rest := page.removeprefix(path[:-3])) != page
        and ((is_copy(rest) and rest[0] in " .") or re.fullmatch(r" \(?\d+\)?\.md", rest))
    }
    said = {identity_of(frontmatter.parse(text).body) for text in texts[path]}
    deleted = (page for page in texts if not (store.root / page).exists())
    renamed = {page for page in deleted if any(identity_of(frontmatter.parse(one).body) in said for one in texts[page])}
    paths = {path, *copies, *renamed}
    return paths, [frontmatter.parse(text) for page in paths for text in texts.get(page, ())]


def _sessions_with(core: "Forgetting", mentions: Mentions, sources: set[str]) -> list[str]:
    """`sources` are the runs that the fact quoted."""
    runs, found = Runs(core.roots.data), set()
    for name in runs.names():
        session_id = runs.session_of(name) or name
        if session_id not in found and (name in sources or any(map(mentions.are_in, (runs.folder / name).rglob("*")))):
            found.add(session_id)
    for folder in core.roots.sessions.glob("*/"):
        session_id = folder.name
        with suppress(StorageError):
            session_id = load(folder / "session.json", SessionFile).id
        if session_id not in found and any(map(mentions.are_in, folder.glob("*"))):
            found.add(session_id)
    return sorted(found)


def _pages_with(store: PageStore, mentions: Mentions) -> list[str]:
    past = {revision.path for file, revision in erasing.stored_revisions(store) if mentions.are_in(file)}
    return sorted(past.union(path for path, _ in pages_in(str(store.root)) if mentions.are_in(store.root / path)))


def _erase_traces(core: "Forgetting", session_id: str) -> None:
    for path in (core.roots.state / "app-traces").glob("*.jsonl"):
        with locked(path):
            journal = Journal(path, Traced)
            journal.replace([traced for traced in journal.readable() if traced.session_id != session_id])


def _erase_from_plugins(core: "Forgetting", is_about: Callable[[bytes], bool], rewrite: Callable[[str], str]) -> None:
    """Drop the undelivered events about it, rewrite the pages in the others, and empty what plugins have logged.

    Deliveries that are under way come first, so that a plugin hears of a deletion, and logs nothing afterwards.
    """
    core.host.outbox.recover()
    core.events.wait()
    for file in list((core.roots.state / "outbox/plugins").glob("*/*/*")):
        with storing(file), suppress(FileNotFoundError):
            if is_about(file.read_bytes()):
                file.unlink()
            else:
                _rewrite_letter(file, rewrite)
    core.host.health.drop_texts()
    core.host.registry.breaker.drop_texts()


def _rewrite_letter(file: Path, rewrite: Callable[[str], str]) -> None:
    try:
        letter = load(file, QueuedEvent)
    except StorageError:
        return
    if isinstance(body := letter.event.get("body"), str) and (new := rewrite(body)) != body:
        letter.event["body"], letter.error = new, letter.error and "The plugin failed."
        save(file, letter)


def _has_field(key: str, values: Iterable[str]) -> Callable[[bytes], bool]:
    """A test of JSON for a field with one of the values, which works on a damaged file too. `key` is a pattern."""
    wanted = {msgspec.json.encode(value) for value in values}
    field = re.compile(rf'"{key}":\s*("(?:[^"\\]|\\.)*+")'.encode())
    return lambda content: not wanted.isdisjoint(field.findall(content))
