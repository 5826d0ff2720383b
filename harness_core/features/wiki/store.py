"""The one way that pages are written: under a lock, all or nothing, with revisions, a log entry and events."""

import errno
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from harness_core.errors import HarnessError, Refused, StorageError, UsageError
from harness_core.features.authors import Author, Viewer
from harness_core.features.wiki.paths import (
    FOLDERS,
    MAX_BLOCK,
    MAX_BLOCKS,
    PENDING,
    kind_of,
    page_file,
    page_owner,
    page_path,
    pages_in,
    stored_path,
)
from harness_core.features.wiki.prompt import block_files
from harness_core.features.wiki.revisions import Content, Revision, Revisions, WikiChange, raise_unless_damage
from harness_core.host.events import EventBus
from harness_core.storage import frontmatter
from harness_core.storage.damage import skipping_damage
from harness_core.storage.document import Versioned, load, save
from harness_core.storage.files import (
    locked,
    regular,
    remove_half_written,
    remove_tree,
    stamp,
    storing,
    strict_glob,
    write_atomic,
)
from harness_core.storage.journal import Journal
from harness_core.storage.names import file_name, iso_time, new_id, now
from harness_core.storage.roots import Roots
from hookspecs import Caller, Event, MemoryBlockChanged, MemorySaved, WikiPageSaved
from hookspecs.text import plain, well_formed

EDITOR = "an editor"
"""The author of a change that was made to a file directly."""
FORGET = "forget"
"""The action of a change that stays in the log, with no page, once its page is erased."""

_MAX_RAW = 64 << 20
"""Bytes of a file that is no readable page, which its history will still keep."""
_MAX_LAG = 100
"""Revisions by which a synced page may be behind its history."""
_CLOCK_TICK = 2
"""Seconds by which a file system may round a time down."""

Texts = Mapping[str, Content]
"""The new content of each page, or None to delete it."""


class _PendingChange(Versioned):
    change: WikiChange
    revisions: list[Revision]


class PageStore:
    """The Wiki's files.

    A change is staged in `pending.json`, and counts once it is in the log. If its writer dies, the next reader
    finishes it.
    """

    def __init__(self, roots: Roots, events: EventBus) -> None:
        self.root = roots.data / "wiki"
        self.revisions = Revisions(self.root / ".history")
        self._events = events
        self._pending = self.root / PENDING
        self._seen = roots.state / "cache/wiki"

    def path_of(self, given: str) -> str:
        return stored_path(self.root, given)

    def text(self, path: str) -> str | None:
        """A page's text, or None if there is no page. One that cannot be read is an error that names it."""
        file = self._file(path)
        try:
            return frontmatter.read_text(file)
        except StorageError as error:
            if isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
                return None
            raise

    def content(self, path: str) -> Content:
        """What a page's file holds, so that one which is not UTF-8 or too large can still be replaced or deleted."""
        try:
            return self.text(path)
        except StorageError as error:
            raise_unless_damage(error)
        file = self._file(path)
        with storing(file), open(file, "rb", opener=regular) as opened:
            content = opened.read(_MAX_RAW + 1)
        if len(content) > _MAX_RAW:
            raise StorageError(f"{file} is larger than {_MAX_RAW >> 20} MiB.", "Move it out of the Wiki.")
        return content

    def pages(self, viewer: Viewer, folder: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
        """The pages below a folder that the viewer may see."""
        self.recover()
        if folder.strip("/."):
            child = self.path_of(f"{folder.strip('/')}/any.md")  # a folder is spelt and checked as a page in it is
            self._file(folder := child.rpartition("/")[0] + "/")  # refuses a link
        else:
            folder = ""
        if viewer.sees_page(page_owner(folder)):
            yield from pages_in(str(self.root), folder, sees=viewer.sees_page)

    def read(self, path: str) -> Revision:
        """A page as it is now. An editor's change becomes a revision here, unless the disk is full."""
        self.recover()
        latest, content = self.revisions.latest(path), self.content(path)
        if latest.content == content:
            self._note_seen(latest)
            return latest
        with skipping_damage(), self.writing():
            return self.current(path)
        return Revision.of(path, latest.number, content, latest.at, EDITOR)

    def current(self, path: str) -> Revision:
        """While `writing`, a page's latest revision. If an editor has changed the file, that is recorded first."""
        latest, content = self.revisions.latest(path), self.content(path)
        if latest.content == content:
            return latest
        if self._may_be_ahead(latest) and (earlier := self._earlier_with(content, latest)):
            return earlier
        action = "delete" if content is None else "edit"
        change = WikiChange(new_id(), now(), EDITOR, action, {path: latest.number + 1})
        return self._commit(change, {path: content}, Caller())[0]

    def write(self, texts: Texts, author: Author, action: str, undoes: str | None = None) -> WikiChange:
        """While `writing`, change some pages: all of them, or none."""
        texts = {path: self.checked(path, text) if isinstance(text, str) else text for path, text in texts.items()}
        for path in texts:
            self.current(path)  # an editor's text is kept before it is replaced
        numbers = {path: self.revisions.latest(path).number + 1 for path in texts}
        change = WikiChange(new_id(), now(), author.readable(), action, numbers, author.run_id, undoes)
        self._commit(change, texts, author.caller)
        return change

    def checked(self, path: str, text: str) -> str:
        """A text in the form in which it is stored. This raises if it is too long, or one block too many."""
        text = well_formed(plain(text.lstrip("\ufeff")))
        if len(text.encode()) > frontmatter.MAX_SIZE:
            raise UsageError(f"A page holds at most {frontmatter.MAX_SIZE >> 20} MiB. Split {path} into several.")
        if kind_of(path) == "block":
            if len(text.strip()) > MAX_BLOCK:
                raise Refused(
                    f"A block holds {MAX_BLOCK} characters, and {path} would have {len(text.strip())}. Shorten it."
                )
            beside, _ = block_files(self._file(path).parent)
            if len(beside) >= MAX_BLOCKS and not self._file(path).exists():
                raise Refused(f"There are {MAX_BLOCKS} blocks already. Add to one of them, or remove one.")
        return text

    def written_by(self, run_ids: Collection[str]) -> list[str]:
        """The pages that these runs changed, and that still exist."""
        if not (run_ids and self.root.exists()):
            return []
        with self.writing():
            paths = {path for one in self.revisions.log.readable() if one.run_id in run_ids for path in one.pages}
        return [path for path in paths if (self.root / path).exists()]

    def rewrite_facts(self, change: Callable[[str], str]) -> None:
        """While `writing`, change each fact and its revisions in place, so that none keeps the text as it was."""
        self.revisions.rewrite(lambda one: change(one.text or "") if kind_of(one.path) == "fact" else one.text)
        for path, _ in list(pages_in(str(self.root), "facts/")):
            old = self.content(path)
            if isinstance(old, str) and change(old) != old:
                write_atomic(self.root / path, change(old).encode())
        remove_half_written(self.root, "**/")
        for file in strict_glob(self.revisions.folder, "pending?*.json"):  # a sync's copies may hold any text
            remove_tree(file)

    def erase(self, paths: Collection[str]) -> None:
        """While `writing`, remove pages from the log and the disk. Their revisions go last, for a second try."""
        for file in strict_glob(self.revisions.folder, "log*.jsonl"):  # a sync's copies too
            log = Journal(file, WikiChange)
            kept = (one.replace(pages={p: n for p, n in one.pages.items() if p not in paths}) for one in log.read())
            log.replace([change for change in kept if change.pages or change.action == FORGET])
        for path in paths:
            with storing(self.root / path):
                (self.root / path).unlink(missing_ok=True)
            remove_tree(self.revisions.folder_of(path))

    def recover(self) -> None:
        """Finish a change that was cut short. If that fails, as on a full disk, reading goes on without it."""
        if self._pending.exists():
            with skipping_damage(), self.writing():
                pass

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the only writer, with no change left unfinished."""
        if not self.root.exists():
            for folder in FOLDERS:
                with storing(self.root):
                    (self.root / folder).mkdir(parents=True, exist_ok=True)
        with locked(self._pending):
            if self._pending.exists():
                pending = load(self._pending, _PendingChange)
                logged = any(change.id == pending.change.id for change in self.revisions.log.readable())
                self._finish(pending.revisions if logged else [])
            yield

    def _may_be_ahead(self, latest: Revision) -> bool:
        """Whether a sync may have brought this revision ahead of its page, so that an old text is nobody's edit.

        That is so if this device has never seen the page at it, or the page's file is from before it.
        """
        if self._last_seen(latest.path) != _identity(latest):
            return True
        file = stamp(self._file(latest.path))
        return file is not None and iso_time(file[2] / 1e9 + _CLOCK_TICK) < latest.at

    def _earlier_with(self, content: Content, latest: Revision) -> Revision | None:
        if content is None:
            return Revision(latest.path)
        return next((one for one in islice(self.revisions.before(latest), _MAX_LAG) if one.content == content), None)

    def _last_seen(self, path: str) -> bytes | None:
        with suppress(OSError):
            return (self._seen / file_name(path)).read_bytes()
        return None

    def _note_seen(self, revision: Revision) -> None:
        if revision.number and self._last_seen(revision.path) != _identity(revision):
            with suppress(StorageError):
                write_atomic(self._seen / file_name(revision.path), _identity(revision), durable=False)

    def _commit(self, change: WikiChange, texts: Texts, caller: Caller) -> list[Revision]:
        revisions = [Revision.of(path, change.pages[path], text, change.at, change.by) for path, text in texts.items()]
        for file in (self._file(path) for path, text in texts.items() if text is not None):
            with storing(file.parent):
                file.parent.mkdir(parents=True, exist_ok=True)  # if this fails, nothing counts yet
        events = [_event(revision, caller) for revision in revisions]
        with self._events.announcing(*events, commit_marker=self.revisions.log.path, mark=change.id):
            save(self._pending, _PendingChange(change, revisions))
            self.revisions.log.append([change])
            try:
                self._finish(revisions)
            except StorageError as error:
                if not self._pending.exists():
                    raise
                raise StorageError(
                    error.message, "The change is recorded, and is finished once that is mended."
                ) from error
        return revisions

    def _finish(self, revisions: list[Revision]) -> None:
        """Write a logged change to its pages. If one cannot be written, the others get their old text back."""
        for revision in revisions:
            self.revisions.add(revision)
        written: list[Revision] = []
        try:
            for revision in revisions:
                if self._put(revision):
                    written.append(revision)
        except HarnessError as error:
            for revision in written:
                self._set(revision.path, next(self.revisions.before(revision)).content)
            if getattr(error.__cause__, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
                self._drop_pending()  # its text is safe in the history, and one page must not block the others
            raise
        for revision in written:
            self._note_seen(revision)
        self._drop_pending()

    def _drop_pending(self) -> None:
        with storing(self._pending):
            self._pending.unlink()

    def _put(self, revision: Revision) -> bool:
        """Write a revision to its page. False if someone has edited that since the change was logged."""
        if (content := self.content(page_path(revision.path))) != revision.content:
            if not self._earlier_with(content, revision):
                return False
            self._set(revision.path, revision.content)
        return True

    def _set(self, path: str, content: Content) -> None:
        file = self._file(page_path(path))
        if content is None:
            with storing(file):
                file.unlink(missing_ok=True)
        else:
            write_atomic(file, content.encode() if isinstance(content, str) else content)

    def _file(self, path: str) -> Path:
        return page_file(self.root, path)


def _identity(revision: Revision) -> bytes:
    return f"{revision.number} {revision.at}".encode()


def _event(revision: Revision, caller: Caller) -> Event:
    path, number, body = revision.path, revision.number, revision.text
    common = new_id(), revision.at, caller
    if kind_of(path) == "block":
        return MemoryBlockChanged(*common, (body or "").strip(), Path(path).stem, path, number, body)
    if kind_of(path) == "fact" and body and not (fact := frontmatter.parse(body)).text("superseded_by"):
        return MemorySaved(*common, fact.body.strip(), path, number, body)
    return WikiPageSaved(*common, path, number, body)
