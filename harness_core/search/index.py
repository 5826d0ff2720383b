"""`index.sqlite`. It is a cache: each search first brings it up to date, and one that is damaged is made again."""

import os
import re
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from typing import Any

from harness_core.errors import StorageError
from harness_core.search.terms import terms
from harness_core.storage.files import locked, storing, strict_glob
from harness_core.storage.names import is_conflict_copy
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen

_PASSAGE = r"(?s).{1,1000}\Z|.{300,1000}\n\n|.{300,1000}\n|.{300,1000}\s|.{1000}"
_GAP = 8
"""Ids left unused between two sources, so that ids which are close always belong to one."""

_SCHEMA = """
CREATE TABLE {0}_sources (key TEXT PRIMARY KEY, stamp INT, first INT, last INT) WITHOUT ROWID;
CREATE INDEX {0}_stamped ON {0}_sources (stamp) WHERE stamp != 0;
CREATE TABLE {0} (
    id INTEGER PRIMARY KEY, owner TEXT, kind TEXT, source TEXT, place INT, terms TEXT, label TEXT, day TEXT,
    asks INT, name TEXT, at TEXT, text TEXT, part INT
);
CREATE TABLE {0}_vectors (id INTEGER PRIMARY KEY, owner TEXT, kind TEXT, vector BLOB);
CREATE INDEX {0}_unembedded ON {0}_vectors (id) WHERE vector IS NULL;
CREATE VIRTUAL TABLE {0}_fts USING fts5(terms, label, day, content={0}, content_rowid=id, tokenize=ascii);
CREATE VIRTUAL TABLE {0}_terms USING fts5vocab({0}_fts, row);
INSERT INTO totals VALUES ('{0}', 0, 0);
"""
_SHARED = """
CREATE TABLE totals (corpus TEXT, passages INT, size INT);
CREATE TABLE marks (name TEXT PRIMARY KEY, mark INT) WITHOUT ROWID;
"""

_VERSION = 3
"""Raise this when the tables, the terms, the embedding model or the meaning of a stamp change."""

_DAMAGE = (sqlite3.DatabaseError, ArithmeticError, AttributeError, TypeError, ValueError)
"""SQLite keeps no checksums, so damage that it misses shows as values that make no sense."""

CORPORA = ("pages", "runs")
REPLY = "assistant"
"""The kind of an entry that the agent wrote."""


class Entry(Frozen, frozen=True):
    """A message of a run, or a page."""

    text: str
    kind: str
    name: str
    at: str
    label: str
    """Words that it is found by besides its own: its speaker, its title and path, or its tags."""
    day: str = ""


class Passage(Frozen, frozen=True):
    """A piece of an entry, of at most 1,000 characters."""

    id: int
    owner: str
    kind: str
    source: str
    place: int
    """Its entry's place in the source."""
    name: str
    at: str
    text: str


class Filter(Frozen, frozen=True):
    """Whose passages may be found, and of which kinds. An owner may hold `*`, and None is any kind."""

    owners: Collection[str]
    kinds: Collection[str] | None = None

    def sql(self) -> tuple[str, list[str]]:
        """Conditions that each start with AND, and their values."""
        conditions, values = "", list[str]()
        if "*" not in self.owners:
            tests = ("owner GLOB ?" if "*" in owner else "owner = ?" for owner in self.owners)
            conditions, values = f" AND ({' OR '.join(tests)})", [*self.owners]
        if self.kinds is not None:
            conditions, values = f"{conditions} AND kind IN ({','.join('?' * len(self.kinds))})", [*values, *self.kinds]
        return conditions, values


class Corpus:
    """One searchable collection in the index.

    A source is a run or a page, known by its key and by a stamp that changes with it. Its entries are cut into
    passages, whose ids are consecutive.
    """

    def __init__(self, db: sqlite3.Connection, name: str) -> None:
        self.db = db
        self.name = name

    def has_fingerprint(self, fingerprint: int | None, part: str = "") -> bool:
        """Whether the files, or a part of them, look as they did when they were last indexed. None matches nothing."""
        query = "SELECT 1 FROM marks WHERE name = ? AND mark = ?"
        return self.db.execute(query, [self.name + part, fingerprint]).fetchone() is not None

    def set_fingerprint(self, fingerprint: int | None, part: str = "") -> None:
        query = "INSERT INTO marks VALUES (:name, :mark) ON CONFLICT DO UPDATE SET mark = :mark WHERE mark IS NOT :mark"
        self.db.execute(query, {"name": self.name + part, "mark": fingerprint})

    def totals(self) -> tuple[int, int]:
        """How many passages there are, and how many characters their terms have."""
        count, size = self.db.execute("SELECT passages, size FROM totals WHERE corpus = ?", [self.name]).fetchone()
        return count, size

    def stamps(self, folder: str = "", *, deep: bool = True) -> dict[str, int | None]:
        """The stamp of each source in a folder, by its key. Unless `deep`, those in its subfolders are left out."""
        query = f"SELECT key, stamp FROM {self.name}_sources WHERE key GLOB ? AND key NOT GLOB ?"
        return dict(self.db.execute(query, [f"{folder}*", "" if deep else f"{folder}*/*"]))

    def nonzero_stamps(self) -> dict[str, int]:
        return dict(self.db.execute(f"SELECT key, stamp FROM {self.name}_sources WHERE stamp != 0"))

    def stamp(self, key: str) -> int | None:
        row = self.db.execute(f"SELECT stamp FROM {self.name}_sources WHERE key = ?", [key]).fetchone()
        return row[0] if row else None

    def has_more_than(self, count: int, prefix: str) -> bool:
        """Whether more than so many sources have a key that starts so."""
        query = f"SELECT 1 FROM {self.name}_sources WHERE key GLOB ? LIMIT 1 OFFSET ?"
        return self.db.execute(query, [f"{prefix}*", count]).fetchone() is not None

    def keys(self) -> set[str]:
        joined = self.db.execute(f"SELECT group_concat(key, char(10)) FROM {self.name}_sources").fetchone()[0]
        return set(joined.split("\n")) if joined else set()

    def add(self, key: str, stamp: int | None, source: str, owner: str, entries: Iterable[Entry]) -> None:
        """Index a run or a page. `owner` is whom it is private to, or ""."""
        name, execute = self.name, self.db.execute
        first = (execute(f"SELECT max(id) FROM {name}").fetchone()[0] or 0) + _GAP
        rows: list[tuple[Any, ...]] = [(id, *row) for id, row in enumerate(_rows(source, owner, entries), first)]
        self.db.executemany(f"INSERT INTO {name} VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?)", rows)
        # Replies are most of all text, and the start of one says what it is about.
        wanted = f"SELECT id, owner, kind, NULL FROM {name} WHERE id >= ? AND terms != '' AND (kind != ? OR part = 0)"
        execute(f"INSERT INTO {name}_vectors {wanted}", [first, REPLY])
        indexed = [(row[0], *row[5:8]) for row in rows]
        self.db.executemany(f"INSERT INTO {name}_fts (rowid, terms, label, day) VALUES (?,?,?,?)", indexed)
        execute(f"INSERT INTO {name}_sources VALUES (?,?,?,?)", [key, stamp, first, first + len(rows) - 1])
        self._count(len(rows), sum(len(row[1]) for row in indexed))

    def remove(self, keys: Iterable[str]) -> None:
        name, execute = self.name, self.db.execute
        for key in keys:
            span = execute(f"SELECT first, last FROM {name}_sources WHERE key = ?", [key]).fetchone()
            rows = execute(f"SELECT id, terms, label, day FROM {name} WHERE id BETWEEN ? AND ?", span).fetchall()
            forget = f"INSERT INTO {name}_fts ({name}_fts, rowid, terms, label, day) VALUES ('delete',?,?,?,?)"
            self.db.executemany(forget, rows)
            execute(f"DELETE FROM {name} WHERE id BETWEEN ? AND ?", span)
            execute(f"DELETE FROM {name}_vectors WHERE id BETWEEN ? AND ?", span)
            execute(f"DELETE FROM {name}_sources WHERE key = ?", [key])
            self._count(-len(rows), -sum(len(row[1]) for row in rows))

    def passage(self, id: int) -> Passage | None:
        query = f"SELECT {', '.join(Passage.__struct_fields__)} FROM {self.name} WHERE id = ?"
        row = self.db.execute(query, [id]).fetchone()
        return Passage(*row) if row else None

    def around(self, passage: Passage, distance: int) -> list[Passage]:
        """The whole entries that lie within `distance` places of a passage's own, in order."""
        pieces: dict[int, list[Passage]] = {passage.place: [passage]}
        for step in (-1, 1):
            near = self.passage(passage.id + step)
            while near and abs(near.place - passage.place) <= distance:
                pieces.setdefault(near.place, []).append(near)
                near = self.passage(near.id + step)
        entries = (sorted(pieces[place], key=lambda piece: piece.id) for place in sorted(pieces))
        return [entry[0].replace(text="".join(piece.text for piece in entry)) for entry in entries]

    def unembedded(self, limit: int) -> list[tuple[int, str]]:
        """The newest of the passages that have no vector yet, with their texts."""
        tables = f"{self.name}_vectors v INDEXED BY {self.name}_unembedded CROSS JOIN {self.name} USING (id)"
        query = f"SELECT id, text FROM {tables} WHERE vector IS NULL ORDER BY v.id DESC LIMIT ?"
        return self.db.execute(query, [limit]).fetchall()

    def backlog(self) -> int:
        """How many passages have no vector yet."""
        return int(self.db.execute(f"SELECT count(*) FROM {self.name}_vectors WHERE vector IS NULL").fetchone()[0])

    def set_vectors(self, embedded: Iterable[tuple[int, str, bytes]]) -> None:
        """Store vectors. Each comes with its passage's text, since the id may meanwhile have gone to another."""
        text = f"SELECT text FROM {self.name} WHERE id = :id"
        query = f"UPDATE {self.name}_vectors SET vector = :vector WHERE id = :id AND ({text}) = :text"
        self.db.executemany(query, ({"id": id, "text": text, "vector": vector} for id, text, vector in embedded))

    def vectors(self, allowed: Filter) -> Iterator[tuple[int, bytes]]:
        conditions, values = allowed.sql()
        return self.db.execute(f"SELECT id, vector FROM {self.name}_vectors WHERE vector NOTNULL{conditions}", values)

    def _count(self, passages: int, size: int) -> None:
        query = "UPDATE totals SET passages = passages + ?, size = size + ? WHERE corpus = ?"
        self.db.execute(query, [passages, size, self.name])


def _rows(source: str, owner: str, entries: Iterable[Entry]) -> Iterator[tuple[Any, ...]]:
    for place, entry in enumerate(entries):
        label, day = " ".join(terms(entry.label)), " ".join(terms(entry.day))
        for part, text in enumerate(re.findall(_PASSAGE, entry.text) or [""]):
            found, asks = " ".join(terms(text)), text.rstrip().endswith(("?", "\uff1f", "\u061f"))
            yield owner, entry.kind, source, place, found, label, day, asks, entry.name, entry.at, text, part


class Index:
    """The file of the index, which one process uses at a time."""

    def __init__(self, roots: Roots) -> None:
        self._path = roots.data / "index.sqlite"

    def use[T](self, corpus: str, work: Callable[[Corpus], T]) -> T:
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

    def drop(self, corpus: str, keys: set[str]) -> None:
        """Remove sources and give their room back. The others keep their vectors, which are slow to make."""

        def work(corpus: Corpus) -> None:
            corpus.remove(keys & corpus.keys())
            corpus.db.executescript(f"INSERT INTO {corpus.name}_fts ({corpus.name}_fts) VALUES ('optimize'); VACUUM")

        self.use(corpus, work)

    def clear(self) -> None:
        """Delete the index whole, since rows that are only removed stay in its free pages and its lists of terms."""
        with locked(self._path):
            self._delete()

    def _attempt[T](self, corpus: str, work: Callable[[Corpus], T]) -> T:
        with storing(self._path):  # SQLite would make it readable by all, and gives its journal the same mode
            os.close(os.open(self._path, os.O_RDONLY | os.O_CREAT | os.O_NONBLOCK, 0o600))
        # Every harness holds our lock, so SQLite's own is some other program's, and is not waited for.
        with closing(sqlite3.connect(self._path, timeout=0)) as db, db:
            db.execute("PRAGMA synchronous = NORMAL")
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) == 0:
                tables = "".join(map(_SCHEMA.format, CORPORA))
                db.executescript(f"BEGIN; {_SHARED} {tables} PRAGMA user_version = {_VERSION}; COMMIT;")
            elif version != _VERSION:
                raise sqlite3.DatabaseError("another version")
            db.execute("BEGIN")  # or each query would lock the file and look for a journal
            return work(Corpus(db, corpus))

    def _delete(self) -> None:
        with storing(self._path):
            paths = strict_glob(self._path.parent, "index*.sqlite*")
            for path in sorted(paths, reverse=True):  # a journal before its file
                if path.name.startswith(self._path.name) or is_conflict_copy(path.name):
                    path.unlink(missing_ok=True)
