"""The `WorkspaceProvider` for git."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from harness_core.errors import HarnessError, Refused, StorageError, UsageError
from harness_core.features.workspaces.checkouts import Backup, clone
from harness_core.features.workspaces.snapshot import snapshot_of
from harness_core.ports.workspaces import Report, Repository, ScratchWorkspaces, Workspace
from harness_core.sandbox.git import check_address, repository_name
from harness_core.storage.document import Document, Versioned
from harness_core.storage.files import remove_tree, storing
from harness_core.storage.names import file_name, new_id
from harness_core.storage.roots import StrPath
from hookspecs.frozen import Frozen


class _Checkout(Frozen, frozen=True):
    repository: Repository
    safe: str | None
    """The snapshot that could be had again, from the origin or the backup."""
    saved: str | None = None
    """The backup's snapshot, as this machine last saw it."""


class _WorkspaceRecord(Versioned):
    checkouts: dict[str, _Checkout] = {}
    notes: list[str] = []


class GitWorkspaces(ScratchWorkspaces):
    """Workspaces that are clones under `folder`. It never writes to an origin.

    After each turn the work is pushed to the repository `backup`, from which any machine restores it. With `allowed`,
    an address must lie under one of those.
    """

    def __init__(self, folder: StrPath, *, backup: StrPath | None = None, allowed: Iterable[str] | None = None) -> None:
        super().__init__(folder)
        self._backup_url = None if backup is None else _address(os.fspath(backup), None)
        self._allowed = None if allowed is None else tuple(_address(one, None).rstrip("/") + "/" for one in allowed)

    def prepare(self, session_id: str, workspace: Workspace, report: Report) -> Path:
        wanted, held = self._placed(workspace), self._record(session_id).read().checkouts
        for place, checkout in held.items():
            if wanted.get(place) != checkout.repository:
                fix = "Name it again at the same ref, or start another session."
                raise Refused(f"This session's workspace holds {checkout.repository.url}.", fix)
        path = super().prepare(session_id, Workspace(), report)
        for place, repository in wanted.items():
            with storing(path / place):
                self._update(session_id, place, repository, report)
        return path

    def environment(self, session_id: str) -> Mapping[str, str]:
        return {"GIT_TERMINAL_PROMPT": "0", "GIT_CEILING_DIRECTORIES": str(self.folder)}

    def take_note(self, session_id: str) -> str | None:
        if not self._record(session_id).read().notes:
            return None
        with self._record(session_id).edit() as record:
            notes, record.notes = record.notes, []
        return "\n".join(notes)

    def preserve_at_turn_end(self, session_id: str) -> None:
        failures = []
        for place, checkout in self._record(session_id).read().checkouts.items():
            try:
                self._save(session_id, place, checkout)
            except HarnessError as error:
                failures.append(error.message)
        if failures:
            raise Refused("\n".join(failures))

    def release(self, session_id: str, *, force: bool = False) -> None:
        if force:
            self.remove_local(session_id)
            if self._backup_url:
                Backup(self._backup_url, f"refs/harness/{file_name(session_id)}").delete()
            return
        for place, checkout in self._record(session_id).read().checkouts.items():
            if self._holds(session_id, place, checkout.safe, and_no_more=True):
                self._discard(session_id, place)
        super().release(session_id)

    def remove_local(self, session_id: str) -> None:
        self._discard(session_id, ".")
        for path in (self.path(session_id), self._own(session_id)):
            remove_tree(path)

    def _placed(self, workspace: Workspace) -> dict[str, Repository]:
        """The repositories by their folders. A single one that names no folder is the workspace itself."""
        placed: dict[str, Repository] = {}
        for given in workspace.repositories:
            url = _address(given.url, given.ref)
            if self._allowed is not None and (re.search(r"\.\.|[%\\]", url) or not f"{url}/".startswith(self._allowed)):
                raise Refused(f"{url} is not among the repositories that this harness may clone.")
            place, taken = given.folder or repository_name(url), ("attachments", *map(str.lower, placed))
            if given.folder is None and len(workspace.repositories) == 1:
                place = "."
            elif not re.fullmatch(r"\w[\w.-]{0,99}", place) or place.lower() in taken:
                raise UsageError(f"{url} cannot go in the folder {place!r}.", "Give it a plain folder name of its own.")
            placed[place] = Repository(url, given.ref)
        return placed

    def _update(self, session_id: str, place: str, repository: Repository, report: Report) -> None:
        """See that a checkout is in its place, and is not behind its backup."""
        path, known = self.path(session_id) / place, self._record(session_id).read().checkouts.get(place)
        backup, present = self._backup(session_id, place), path.is_dir() and any(path.iterdir())
        if present and not known:
            raise Refused(f"{repository.url} cannot go in {path}, which holds other files.", "Start another session.")
        try:
            latest = backup.latest() if backup else None
        except Refused as error:
            if not present:  # starting from the origin would hide whatever work the backup holds
                raise Refused(f"The workspace's backup cannot be read. {error.message}") from error
            report("The backup cannot be read, so the turn goes on with the files that are here.")
            return
        if present and known and (not backup or latest == known.saved):
            return
        # Keep the checkout if the backup is gone, or if it matches a push that was never recorded here.
        if present and (latest is None or self._holds(session_id, place, latest)):
            self._write(session_id, place, _Checkout(repository, latest, latest))
        else:
            report(f"Restoring {repository.url} from its backup" if latest else f"Cloning {repository.url}")
            self._replace(session_id, place, repository, backup if latest else None)
            report(f"{repository.url} is ready")

    def _replace(self, session_id: str, place: str, repository: Repository, backup: Backup | None) -> None:
        """Make a checkout from its backup or its origin. Work that is there and nowhere else is moved aside."""
        path, known = self.path(session_id) / place, self._record(session_id).read().checkouts.get(place)
        remove_tree(fresh := self._own(session_id) / "fresh")
        fresh.mkdir(mode=0o700, parents=True)
        saved = backup.restore(repository.url, fresh) if backup else None
        if not saved:
            clone(repository.url, repository.ref, fresh)
        with snapshot_of(fresh, self._own(session_id)) as snapshot:
            checkout = _Checkout(repository, snapshot.id, saved)
        how = "restored from its backup" if saved else "cloned again"
        notes = [f"{repository.url} was {how}."] if saved or known else []
        if known and path.is_dir() and any(path.iterdir()):
            if self._holds(session_id, place, known.safe, and_no_more=True):
                self._discard(session_id, place)
            else:
                aside = self._own(session_id) / f"kept-{new_id()}"
                note = f"The files that were here held more than the backup, and are now in {aside}."
                self._write(session_id, place, known, note)  # first, so that no kill can hide where they went
                path.rename(aside)
        self._write(session_id, place, checkout, *notes)
        fresh.rename(path)

    def _save(self, session_id: str, place: str, checkout: _Checkout) -> None:
        if backup := self._backup(session_id, place):
            with snapshot_of(self.path(session_id) / place, self._own(session_id)) as snapshot:
                if snapshot.id != checkout.safe:
                    backup.save(snapshot, checkout.saved)
                    self._write(session_id, place, checkout.replace(safe=snapshot.id, saved=snapshot.id))

    def _holds(self, session_id: str, place: str, id: str | None, *, and_no_more: bool = False) -> bool:
        """Whether a checkout matches the snapshot `id`. With `and_no_more`, it may have no ignored file or stash."""
        path = self.path(session_id) / place
        with suppress(Refused, StorageError), snapshot_of(path, self._own(session_id)) as snapshot:
            return snapshot.id == id and (not and_no_more or snapshot.is_whole())
        return False

    def _discard(self, session_id: str, place: str) -> None:
        """Delete a checkout. It is moved first, since half of one would pass for the agent's deletions."""
        remove_tree(spare := self._own(session_id) / "spare")
        with storing(spare), suppress(FileNotFoundError):
            (self.path(session_id) / place).rename(spare)
        remove_tree(spare)

    def _write(self, session_id: str, place: str, checkout: _Checkout, *notes: str) -> None:
        with self._record(session_id).edit() as record:
            record.checkouts[place] = checkout
            record.notes += notes

    def _backup(self, session_id: str, place: str) -> Backup | None:
        prefix = f"refs/harness/{file_name(session_id)}/{file_name(place)}"
        return Backup(self._backup_url, prefix) if self._backup_url else None

    def _record(self, session_id: str) -> Document[_WorkspaceRecord]:
        return Document(self._own(session_id) / "record.json", _WorkspaceRecord)

    def _own(self, session_id: str) -> Path:
        return self.folder / ".sessions" / file_name(session_id)


def _address(given: str, ref: str | None) -> str:
    url = f"file://{given}" if given.startswith("/") else given
    check_address(url, ref)
    return url
