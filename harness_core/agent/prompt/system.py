"""One turn's prompt. A session's system prompt never changes, so whatever else does is said in its history."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from harness_core.agent.prompt.compiler import Compiler, SectionSource
from harness_core.agent.prompt.sections import Launch, Section, joined
from harness_core.models.tokens import tokens
from harness_core.storage.document import Document, Versioned
from hookspecs import Message, ToolMessage, ToolSchema, UserMessage
from hookspecs.frozen import Frozen


class SectionView(Frozen, frozen=True):
    """`tokens` is null for a text that only running a third party's code would give."""

    id: str
    title: str
    order: int
    budget: int | None
    dynamic: bool
    tokens: int | None
    plugin_id: str | None
    files: list[str]

    @classmethod
    def of(cls, source: SectionSource, compiled: Section | None) -> SectionView:
        section, owner = source.section, source.owner.plugin.id if source.owner else None
        size = tokens(compiled.rendered) if compiled else None
        files = list(map(str, source.files))
        return cls(section.id, section.heading, section.order, section.budget, section.dynamic, size, owner, files)


class ContextFile(Versioned):
    """`sections` are those in force, whether they are in `system` or came as `updates` in this run or an earlier."""

    system: str
    sections: list[SectionView] = []
    tools: list[ToolSchema] = []
    updates: list[str] = []
    notices: list[str] = []


def views(compiled: Iterable[tuple[SectionSource, Section | None]]) -> list[SectionView]:
    return [SectionView.of(source, section) for source, section in compiled if section is None or section.text]


UPDATE = "section:"
"""The `source` of an update is this and the section's id."""


class _Kept(Versioned):
    """`prompt.json`: each section as the session first saw it. `opening` are those of the system prompt.

    `named` has the notices of unused files that the person has been given.
    """

    launch: Launch = Launch()
    opening: list[Section] | None = None
    later: list[Section] = []
    named: list[str] = []


class SystemPrompt:
    """The system prompt of one turn, and the updates to it that the model must be told.

    `kept` is where the session's prompt lies; a child turn has none. `system` takes the place of every section.
    """

    def __init__(
        self,
        compiler: Compiler,
        launch: Launch | None,
        system: str | None,
        *,
        kept: Path | None,
        record: Path,
        save: Callable[[Path, Versioned], None],
    ) -> None:
        self.notify = compiler.notify
        """Tells the person of something that is left out, once in the turn."""
        self._compiler = compiler
        self._launch = launch
        self._kept = kept
        self._record = record
        self._save = save
        self._own_system = system
        self._context = ContextFile(system or "")
        self._sources: list[SectionSource] | None = None
        self._first: dict[str, Section] = {}
        self._current: dict[str, Section | None] = {}
        self._opening: dict[str, str] = {}
        self._told: dict[str, str] = {}
        self._oldest: Message | None = None

    @property
    def system(self) -> str:
        """It is there once `updates` has been called."""
        return self._context.system

    def sections(self, *ids: str) -> list[Section]:
        """Those of these that are switched on, as they now stand."""
        return [section for id in ids if (section := self._current.get(id))]

    def updates(self, history: Sequence[Message], tools: list[ToolSchema]) -> list[UserMessage]:
        """What the caller must add to the history before the next request, for the model to be up to date."""
        if opens := self._sources is None:
            self._context.tools = tools
            self._open(history)
        has_changed = not opens and bool(history) and isinstance(history[-1], ToolMessage) and self._ask_again()
        # What the model knows is read from the history, so an update that a compaction took away is sent again.
        if opens or (history and history[0] is not self._oldest):
            self._told, self._oldest = self._opening | _told_in(history), history[0] if history else None
        elif not has_changed:
            return []
        news = {id: text for id, text in self._wanted().items() if self._told.get(id) != text}
        self._told |= news
        if opens or news:
            self._context.updates += news.values()
            self._write_record()
        return [UserMessage(text, source=UPDATE + id) for id, text in news.items()]

    def _open(self, history: Sequence[Message]) -> None:
        self._sources = []
        if self._own_system is not None:
            return
        kept = Document(self._kept, _Kept, cache=True).read() if self._kept and history else _Kept()
        launch = kept.launch if self._launch is None else self._launch
        self._sources = self._compiler.sources(launch, {tool.name for tool in self._context.tools})
        self._first = {section.id: section for section in (*(kept.opening or ()), *kept.later)}
        for source in self._sources:
            fixed = None if source.section.dynamic else self._first.get(source.section.id)
            self._current[source.section.id] = fixed or self._compiler.compile(source)
        new = [section for id, section in self._current.items() if section and id not in self._first]
        self._first |= {section.id: section for section in new}
        opening, later = (new, []) if kept.opening is None else (kept.opening, kept.later + new)
        unnamed = [notice for notice in self._compiler.file_notices if notice not in kept.named]
        for notice in unnamed:
            self._compiler.notify(notice)
        if self._kept and (now := _Kept(launch, opening, later, kept.named + unnamed)) != kept:
            self._save(self._kept, now)
        self._context.system = joined(opening)
        self._opening = {section.id: _replacing(section) for section in opening if section.text}

    def _ask_again(self) -> bool:
        """Whether any section has changed."""
        before = self._current.copy()
        for index, source in enumerate(sources := self._sources or []):
            if source.each_step and self._current[source.section.id]:
                if section := self._compiler.compile(source):
                    self._current[section.id] = section
                else:  # its last text stands, and it does not hold up every later step
                    sources[index] = source.replace(each_step=False)
        return self._current != before

    def _wanted(self) -> dict[str, str]:
        """The update that would bring each section to how it now stands. One that failed stays as it was told."""
        wanted = {id: _replacing(section) for id, section in self._current.items() if section and section.text}
        for id in self._told:
            if id not in wanted and self._current.get(id, True) is not None:
                wanted[id] = _withdrawing(self._first.get(id) or Section(id))
        return wanted

    def _write_record(self) -> None:
        compiled = ((source, self._current[source.section.id]) for source in self._sources or ())
        self._context.sections = views(pair for pair in compiled if pair[1])
        self._context.notices = self._compiler.notices
        self._save(self._record, self._context)


def _told_in(history: Sequence[Message]) -> dict[str, str]:
    return {
        message.source.removeprefix(UPDATE): message.text
        for message in history
        if isinstance(message, UserMessage) and message.source and message.source.startswith(UPDATE)
    }


def _replacing(section: Section) -> str:
    return f'[Context update. From now on, the section "{section.heading}" reads:]\n{section.text}'


def _withdrawing(section: Section) -> str:
    return f'[Context update. The section "{section.heading}" no longer applies.]'
