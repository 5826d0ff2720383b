"""`index.sqlite`. It is a cache: each search first brings it up to date, and one that is damaged is made again."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from harness_core.errors import StorageError
from harness_core.search.corpus import SCHEMA, Corpus
from harness_core.storage.files import locked, storing
from harness_core.storage.names import is_conflict_copy

T = TypeVar("T")

_VERSION = 2
"""Raise this when the tables, the terms or the meaning of a stamp change."""

_DAMAGE = (sqlite3.DatabaseError, ArithmeticError, AttributeError, TypeError, ValueError)
"""SQLite keeps no checksums, so damage that it misses shows as values that make no sense."""

_CORPORA = ("pages", "runs")


class Index:
    def __init__(self, data_root: Path) -> None:
        self._path = data_root / "index.sqlite"

    def use(self, corpus: str, work: Callable[[Corpus], T]) -> T:
        """Do some work in one transaction, again from nothing if the index turns out to be damaged."""
        with locked(self._path):
            try:
                return self._attempt(corpus, work)
            except _DAMAGE:
                self._delete()
            try:
                return self._attempt(corpus, work)
            except sqlite3.DatabaseError as error:
                raise StorageError(f"Cannot use {self._path}: {error}.") from error

    def clear(self) -> None:
        """Delete the index whole, since rows that are only removed stay in its free pages and its lists of terms."""
        with locked(self._path):
            self._delete()

    def _attempt(self, corpus: str, work: Callable[[Corpus], T]) -> T:
        with storing(self._path):  # SQLite would make it readable by all, and gives its journal the same mode
            os.close(os.open(self._path, os.O_RDONLY | os.O_CREAT | os.O_NONBLOCK, 0o600))
        # Every harness holds our lock, so SQLite's own is some other program's, and is not waited for.
        with closing(sqlite3.connect(self._path, timeout=0)) as db, db:
            db.execute("PRAGMA synchronous = NORMAL")
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) == 0:
                totals = "CREATE TABLE totals (corpus TEXT, passages INT, size INT, mark INT);"
                tables = "".join(map(SCHEMA.format, _CORPORA))
                db.executescript(f"BEGIN; {totals} {tables} PRAGMA user_version = {_VERSION}; COMMIT;")
            elif version != _VERSION:
                raise sqlite3.DatabaseError("another version")
            return work(Corpus(db, corpus))

    def _delete(self) -> None:
        with storing(self._path):
            for path in sorted(self._path.parent.glob("index*.sqlite*"), reverse=True):  # a journal before its file
                if path.name.startswith(self._path.name) or is_conflict_copy(path.name):
                    path.unlink(missing_ok=True)
