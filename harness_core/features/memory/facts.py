"""Facts and blocks, which are pages of the Wiki.

A fact is a page under `facts/`, named after what it says. A block is a short labelled page under `blocks/` that is
always in the prompt.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec

from harness_core.errors import Conflict, HarnessError, NotFound, Refused, UsageError
from harness_core.features.authors import Author, Viewer
from harness_core.features.inbox.inbox import Evidence, Item
from harness_core.features.wiki.credentials import speaks_of_credential
from harness_core.features.wiki.paths import is_copy, kind_of, page_owner, slug
from harness_core.features.wiki.store import PageStore
from harness_core.storage import frontmatter
from harness_core.storage.damage import skipping_damage
from harness_core.storage.names import iso_time, now
from hookspecs.frozen import Frozen

MAX_FACT = 10_000
"""Characters."""


class Fact(Frozen, frozen=True):
    path: str
    text: str
    at: str
    superseded_by: str | None = None


class NewFact(Frozen, frozen=True):
    text: str
    supersedes: str | None = None
    tags: str = ""
    """Words that it is found by besides its own. No model is shown them."""

    def __post_init__(self) -> None:
        if not 0 < len(self.text.strip()) <= MAX_FACT:
            raise UsageError(f"A fact has 1 to {MAX_FACT:,} characters. Put a longer text in a Wiki page.")

    @property
    def identity(self) -> str:
        return identity_of(self.text)


class FactStore:
    """Reads and writes facts as pages of the Wiki. It is also the Inbox's handler for proposed ones."""

    def __init__(self, store: PageStore) -> None:
        self._store = store

    def all(self, viewer: Viewer) -> list[Fact]:
        """The facts that the viewer may see, newest first. One that cannot be read is skipped with a warning."""
        facts = []
        for path, entry in self._store.pages(viewer, "facts"):
            if not is_copy(path):
                with skipping_damage(), suppress(FileNotFoundError):
                    page = frontmatter.parse(self._store.text(path) or "")
                    at = page.text("at") or iso_time(entry.stat().st_mtime)
                    facts.append(Fact(path, page.body.strip(), at, page.text("superseded_by") or None))
        return sorted(facts, key=lambda fact: fact.at, reverse=True)

    def find(self, given: str, viewer: Viewer) -> str:
        """The path of a fact that exists and that the viewer may see."""
        path = self._store.path_of(given)
        if kind_of(path) != "fact" or not viewer.sees_page(page_owner(path)) or self._store.content(path) is None:
            raise NotFound(f"There is no fact {given!r}. Give its path, as a search shows it.")
        return path

    def is_known(self, fact: NewFact, owner: str) -> bool:
        """Whether it was ever saved, for this owner or for all."""
        return any(self._store.content(self._path(fact, whose)) for whose in ("", owner))

    def save(self, fact: NewFact, author: Author, evidence: Evidence | None = None) -> Fact:
        with self._store.writing():
            texts = self._texts(fact, author, evidence, lambda path: self._store.current(path).text)
            change = self._store.write(texts, author, "correct" if fact.supersedes else "remember")
        return Fact(next(iter(change.pages)), fact.text.strip(), change.at)

    def preview(self, item: Item) -> Iterator[tuple[str, str | None, str | None]]:
        fact = item.change_as(NewFact)
        try:
            texts = self._texts(fact, item.author, item.evidence, self._store.text)
        except HarnessError as error:
            texts = {}
            yield f"facts ({error.message})", None, fact.text
        yield from ((path, self._store.text(path), text) for path, text in texts.items())

    def accept(self, item: Item) -> str:
        return self.save(item.change_as(NewFact), item.author, item.evidence).path

    def _texts(
        self, fact: NewFact, author: Author, evidence: Evidence | None, read: Callable[[str], str | None]
    ) -> dict[str, str | None]:
        """The pages that saving a fact writes: its own first, and then the one that it supersedes."""
        owner, old = author.owner, None
        if fact.supersedes:
            old = self.find(fact.supersedes, Viewer.person(author.caller.agent_id or None, author.caller.user_id))
            owner = page_owner(old)  # whoever knew the old fact must learn the new one, and nobody else
            if not owner and author.caller.user_id and not author.run_id:
                raise Refused(f"{old} is shared, so every user would read its correction.", "Leave out the user.")
        path = self._path(fact, owner)
        while (taken := read(path)) and identity_in(taken) != fact.identity:
            path = f"{path.removesuffix('.md')}_.md"  # the person has since edited that page to say something else
        head = {"at": now(), "by": author.readable(), "supersedes": old if old != path else None, "tags": fact.tags}
        if evidence:
            head |= {"run": evidence.run_id, "source": evidence.source, "quote": evidence.quote}
        header = "".join(header_line(key, value) for key, value in head.items() if value)
        texts: dict[str, str | None] = {path: f"---\n{header}---\n{fact.text.strip()}\n"}
        if old and old != path:
            texts[old] = _superseded(old, read(old) or "", path)
            own = self._path(fact, author.owner)
            if own not in texts and identity_in(read(own) or "") == fact.identity:
                texts[own] = None  # it was saved a moment ago, before the shared fact that it corrects was shown
        return texts

    def _path(self, fact: NewFact, owner: str) -> str:
        """Where a fact goes. The name shows in listings, logs and commits, so it must not give a secret away."""
        name = slug("private" if speaks_of_credential(fact.text) else fact.text, fact.identity)
        return posixpath.join("facts", owner, f"{name}.md")


def identity_of(text: str) -> str:
    """A fact's text without what two spellings of it differ in: case, spacing and a final stop."""
    return " ".join(text.casefold().split()).rstrip(".!")


def identity_in(page: str) -> str:
    return identity_of(frontmatter.parse(page).body)


def header_line(key: str, value: str) -> str:
    """A line of front matter. A JSON string is valid YAML, once it has only printable characters."""
    plain = "".join(character if character.isprintable() else " " for character in value)
    return f"{key}: {msgspec.json.encode(plain).decode()}\n"


def _superseded(path: str, text: str, successor: str) -> str:
    page, line = frontmatter.parse(text), header_line("superseded_by", successor)
    newer = page.text("superseded_by")
    if newer == successor:
        return text
    if newer:
        raise Conflict(f"{path} has already been superseded by {newer}. Correct that one.")
    if page.meta and "superseded_by" not in page.meta:
        return re.sub(r"\n", lambda _: f"\n{line}", text.lstrip(), count=1)
    return f"---\n{line}---\n{text}"


def block_path(label: str, owner: str) -> str:
    name = label.strip().lower()
    if not re.fullmatch(r"\w[\w-]{0,39}", name):
        raise UsageError(f"{label[:100]!r} is not a block's label. Use up to 40 letters, digits, '-' and '_'.")
    return posixpath.join("blocks", owner, f"{name}.md")
