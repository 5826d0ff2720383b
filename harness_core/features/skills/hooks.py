"""The sections `skills` and `rules`, and the tool that loads a skill."""

import os
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any
from weakref import WeakKeyDictionary

from harness_core.agent.preview import Previews
from harness_core.agent.prompt.library import SKILL_HEADING, LibraryEntry
from harness_core.agent.tools.tool import Tool
from harness_core.agent.turn import RunningTurns, Turn
from harness_core.errors import NotFound
from harness_core.host.active import ActivePlugins
from harness_core.host.call_context import CallContext
from harness_core.host.features import ShellAccess, core_hookimpl
from harness_core.plugins.folders import CLAUDE, PROJECT, boundary_of
from harness_core.plugins.plugin import Kind, Plugin
from harness_core.plugins.workspace import CLAUDE_WORKSPACE
from harness_core.storage.roots import inside
from hookspecs import Context, RegisterSection, RegisterTool, ToolError, hookimpl

_INTRODUCTION = "When a task fits one of these, load it with the `skill` tool before you start, and follow it."


class SkillsHooks:
    """Skills as a plugin: the lists of skills and rules in the prompt, and the tool `skill`."""

    def __init__(self, running: RunningTurns, previews: Previews) -> None:
        self._running = running
        self._previews = previews
        self._listings: WeakKeyDictionary[Turn, dict[Kind, str]] = WeakKeyDictionary()
        self._folders: WeakKeyDictionary[Turn, tuple[str, ...]] = WeakKeyDictionary()

    @hookimpl
    def register_tools(self, register: RegisterTool) -> None:
        register(self.skill, concurrent=True, keep=SKILL_HEADING)

    @hookimpl
    def register_sections(self, register: RegisterSection) -> None:
        register(self._rules, id="rules", title="Rules", order=40, budget=20_000, dynamic=True, each_step=False)
        register(self._skills, id="skills", title="Skills", order=60, budget=30_000, dynamic=True, each_step=False)

    @core_hookimpl
    def adjust_tools(self, plugins: ActivePlugins, tools: dict[str, Tool]) -> None:
        if "skill" in tools and tools["skill"].owner.plugin.origin == "builtin" and not any(plugins.files("skill")):
            tools["skill"] = tools["skill"].replace(offered=False)

    @core_hookimpl
    def shell_access(self, context: CallContext) -> ShellAccess | None:
        """A skill's scripts can be run wherever its folder is."""
        if (turn := self._running.find(context.root.run_id)) is None:
            return None
        if turn not in self._folders:
            skills = (
                (os.path.realpath(each.path.parent), boundary_of(each.plugin)) for each in turn.library.all("skill")
            )
            self._folders[turn] = tuple(real for real, top in skills if not top or inside(real, top.resolve()))
        return ShellAccess(read=self._folders[turn])

    @core_hookimpl
    def plugin_services(self) -> Mapping[str, Callable[..., Any]]:
        return {"library.scope": self._scope}

    def skill(
        self, ctx: Context, name: str, args: str = "", file: Annotated[str, "One of its files, to read instead"] = ""
    ) -> str:
        """Load one of the listed skills."""
        from harness_core.agent.inline_shell import with_outputs
        from harness_core.agent.prompt.reading import stays_in

        turn = self._running.get(ctx.run_id)
        library, denials = turn.library, turn.context.denials(None)
        if (entry := library.find("skill", name.strip().removeprefix("/"))) is None:
            raise NotFound.among("skill", name, (entry.name for entry in library.all("skill") if entry.listing))
        if not entry.header.for_model and not file:
            raise ToolError(f"Only the person can start this skill, with /{entry.name}.")
        if not file:
            return with_outputs(*library.filled(entry, args or None), turn.pipeline)
        if "\0" in file or not stays_in(path := entry.path.parent / file, entry.path.parent):
            raise ToolError(f"{file} is not one of the skill's files.")
        if rule := denials.reading(str(path)) or denials.reading(str(path.resolve())):
            raise ToolError(f"The rule {rule} denies it.")
        return library.file(entry, path)

    def _scope(self, context: CallContext, plugin: Plugin, kind: Kind, name: str) -> str | None:
        """`KIND:NAME` of the file that a name stands for, if the hooks in its front matter are this plugin's."""
        entry = self._running.get(context.run_id).library.find(kind, name.strip().removeprefix("/"))
        owners = (CLAUDE, PROJECT) if plugin.id == CLAUDE_WORKSPACE else (plugin.id,)
        return f"{kind}:{entry.item.name}" if entry and entry.plugin.id in owners else None

    def _rules(self, ctx: Context) -> str:
        return self._listing("rule", "\n\n", ctx)[0]

    def _skills(self, ctx: Context) -> str | None:
        listing, offered = self._listing("skill", "\n", ctx)
        return f"{_INTRODUCTION}\n{listing}" if listing and "skill" in offered else None

    def _listing(self, kind: Kind, between: str, ctx: Context) -> tuple[str, Collection[str]]:
        """The caller's skills or rules, and the names of their tools. Each step asks, and a turn reads only once."""
        if ctx.run_id is None:
            preview = self._previews.of(ctx.caller, ctx.cwd)
            return _joined(preview.library.all(kind), between), preview.active.tools
        turn = self._running.get(ctx.run_id)
        known = self._listings.setdefault(turn, {})
        if kind not in known:
            known[kind] = _joined(turn.library.all(kind), between) if any(turn.plugins.files(kind)) else ""
        return known[kind], turn.pipeline.tools


def _joined(entries: list[LibraryEntry], between: str) -> str:
    return between.join(filter(None, (entry.listing for entry in entries)))
