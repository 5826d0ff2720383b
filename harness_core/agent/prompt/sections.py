"""The pieces of a system prompt, and what an application adds to it for one turn."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator

from harness_core.errors import UsageError
from harness_core.models.tokens import BYTES_A_TOKEN, tokens
from hookspecs.frozen import Frozen

SYSTEM = "system"
_DEFAULT_ORDER = 70
_CUT = "\n[The rest is left out for length.]"


class Section(Frozen, frozen=True, forbid_unknown_fields=True):
    """`budget` is in tokens. The text is fixed when a session first sees it, unless the section is `dynamic`."""

    id: str
    text: str = ""
    title: str = ""
    order: int = _DEFAULT_ORDER
    budget: int | None = None
    dynamic: bool = False

    @property
    def heading(self) -> str:
        return " ".join((self.title or self.id).split())

    @property
    def rendered(self) -> str:
        return f"# {self.heading}\n{self.text}" if self.text and self.id != SYSTEM else self.text


def fit(text: str, budget: int | None) -> str:
    """The text within a budget. A longer one is cut, at the end of a line if one is near, and says so."""
    if budget is None or tokens(text) <= budget:
        return text
    kept = text.encode()[: max(budget * BYTES_A_TOKEN - len(_CUT), 0)].decode(errors="ignore")
    if (end := kept.rfind("\n")) > len(kept) // 2:
        kept = kept[:end]
    return kept + _CUT if kept else ""


def joined(sections: Iterable[Section]) -> str:
    return "\n\n".join(section.rendered for section in sections if section.text)


class Reference(Frozen, frozen=True, forbid_unknown_fields=True):
    """Something that the turn is about, such as a ticket or a file. `uri` is only named, never fetched."""

    title: str
    text: str = ""
    uri: str = ""

    @property
    def rendered(self) -> str:
        return _under(f"{self.title} ({self.uri})" if self.uri else self.title, self.text)


class ToolGroup(Frozen, frozen=True, forbid_unknown_fields=True):
    """Tools, by name, and how to use them. The notes are sent only while one of the tools is offered."""

    id: str
    tools: tuple[str, ...]
    notes: str = ""
    title: str = ""

    def rendered(self, offered: Collection[str]) -> str:
        names = [name for name in self.tools if name in offered]
        return _under(f"{self.title or self.id} ({', '.join(names)})", self.notes) if names else ""


class Launch(Frozen, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    sections: tuple[Section, ...] = ()
    references: tuple[Reference, ...] = ()
    tool_groups: tuple[ToolGroup, ...] = ()

    def __post_init__(self) -> None:
        for id, count in Counter(section.id for section in self.sections).items():
            if count > 1 or not id.strip():
                raise UsageError(f"Each section of a launch needs an id of its own, and {id!r} is not one.")

    def redacted(self, redact: Callable[[str], str]) -> Launch:
        return Launch(
            tuple(one.replace(text=redact(one.text), title=redact(one.title)) for one in self.sections),
            tuple(Reference(redact(one.title), redact(one.text), redact(one.uri)) for one in self.references),
            tuple(one.replace(notes=redact(one.notes), title=redact(one.title)) for one in self.tool_groups),
        )

    def as_sections(self, offered: Collection[str]) -> Iterator[Section]:
        for section in self.sections:  # `system` opens the prompt, unless it is given an order of its own
            yield section.replace(order=0) if (section.id, section.order) == (SYSTEM, _DEFAULT_ORDER) else section
        references = "\n\n".join(reference.rendered for reference in self.references)
        yield Section("references", references, "References", 50, dynamic=True)
        notes = "\n\n".join(filter(None, (group.rendered(offered) for group in self.tool_groups)))
        yield Section("tools", notes, "Tools", 90, dynamic=True)


def _under(heading: str, text: str) -> str:
    return f"## {' '.join(heading.split())}\n{text}".strip()
