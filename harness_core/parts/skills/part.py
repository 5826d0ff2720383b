"""The sections `skills` and `rules`, and the tool that loads a skill."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated
from weakref import WeakKeyDictionary

from harness_core.errors import NotFound
from harness_core.plugins.description import Kind
from harness_core.plugins.folders import boundary_of
from harness_core.sessions.run import Run
from harness_core.sessions.sessions import Sessions
from hookspecs import Context, RegisterSection, RegisterTool, ToolError, hookimpl

if TYPE_CHECKING:
    from harness_core.prompt.library import Entry

_INTRODUCTION = "When a task fits one of these, load it with the `skill` tool before you start, and follow it."


class Part:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._listings: WeakKeyDictionary[Run, dict[Kind, str]] = WeakKeyDictionary()

    @hookimpl
    def register_tools(self, register: RegisterTool) -> None:
        register(self.skill, concurrent=True)

    @hookimpl
    def register_sections(self, register: RegisterSection) -> None:
        register(self._rules, id="rules", title="Rules", order=40, budget=20_000, dynamic=True)
        register(self._skills, id="skills", title="Skills", order=60, budget=30_000, dynamic=True)

    def skill(
        self, ctx: Context, name: str, args: str = "", file: Annotated[str, "One of its files, to read instead"] = ""
    ) -> str:
        """Load one of the listed skills."""
        from harness_core.prompt.reading import read_within, stays_in

        run = self._sessions.run_of(ctx.run_id)
        library, denials = run.library, run.occasion.denials(None)
        if (entry := library.find("skill", name.strip().removeprefix("/"))) is None:
            raise NotFound.among("skill", name, (entry.name for entry in library.all("skill") if entry.listing))
        if not entry.header.for_model and not file:
            raise ToolError(f"Only the person can start this skill, with /{entry.name}.")
        if not file:
            return library.text(entry, args or None)
        if "\0" in file or not stays_in(path := entry.path.parent / file, entry.path.parent):
            raise ToolError(f"{file} is not one of the skill's files.")
        if rule := denials.reading(str(path)) or denials.reading(str(path.resolve())):
            raise ToolError(f"The rule {rule} denies it.")
        return read_within(path, boundary_of(entry.plugin), self._sessions.core.roots)

    def _rules(self, ctx: Context) -> str:
        return self._listing("rule", "\n\n", ctx)[0]

    def _skills(self, ctx: Context) -> str | None:
        listing, offered = self._listing("skill", "\n", ctx)
        return f"{_INTRODUCTION}\n{listing}" if listing and "skill" in offered else None

    def _listing(self, kind: Kind, between: str, ctx: Context) -> tuple[str, Collection[str]]:
        """The caller's skills or rules, and the names of their tools. Each step asks, and a run reads only once."""
        if ctx.run_id is None:
            from harness_core.sessions.preview import Preview

            preview = Preview(self._sessions, ctx.caller, ctx.cwd)
            return _joined(preview.library.all(kind), between), preview.roster.tools
        run = self._sessions.run_of(ctx.run_id)
        known = self._listings.setdefault(run, {})
        if kind not in known:
            known[kind] = _joined(run.library.all(kind), between) if any(run.roster.files(kind)) else ""
        return known[kind], run.road.tools


def _joined(entries: list["Entry"], between: str) -> str:
    return between.join(filter(None, (entry.listing for entry in entries)))
