"""The sections `skills` and `rules`, and the tool that loads a skill."""

import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any
from weakref import WeakKeyDictionary

from harness_core.agent.preview import Previews
from harness_core.agent.prompt.library import SKILL_HEADING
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
        turn = self._running.find(context.root.run_id)
        if turn is None:
            return None
        if turn not in self._folders:
            skills = (
                (os.path.realpath(each.path.parent), boundary_of(each.plugin)) for each in turn.library.all("skill")
            )
            self._folders[turn] = tuple(real for real, top in skills if not top or inside(real, top.resolve()))
        return ShellAccess(read=self._folders[turn])

    @core_hookimpl
    def plugin_services(self) -> Mapping[str, Callable[..., Any]]:
        return {"library.scope": self._scope, "library.list": self._list}

    def skill(
        self, ctx: Context, name: str, args: str = "", file: Annotated[str, "One of its files, to read instead"] = ""
    ) -> str:
        """Load one of the listed skills."""
        from harness_core.agent.inline_shell import with_outputs
        from harness_core.agent.prompt.reading import stays_in

        turn = self._running.get(ctx.run_id)
        library, denials = turn.library, turn.context.denials(None)
        entry = library.find("skill", name.strip().removeprefix("/"))
        if entry is None:
            raise NotFound.among("skill", name, (entry.name for entry in library.all("skill") if entry.listing))
        if not entry.header.for_model and not file:
            raise ToolError(f"Only the person can start this skill, with /{entry.name}.")
        if not file:
            return with_outputs(*library.filled(entry, args or None), turn.pipeline)
        path = entry.path.parent / file
        if "\0" in file or not stays_in(path, entry.path.parent):
            raise ToolError(f"{file} is not one of the skill's files.")
        if rule := denials.reading(str(path)) or denials.reading(str(path.resolve())):
            raise ToolError(f"The rule {rule} denies it.")
        return library.file(entry, path)

    def _scope(self, context: CallContext, plugin: Plugin, kind: Kind, name: str) -> str | None:
        """`KIND:NAME` of the file that a name stands for, if the hooks in its front matter are this plugin's."""
        entry = self._running.get(context.run_id).library.find(kind, name.strip().removeprefix("/"))
        owners = (CLAUDE, PROJECT) if plugin.id == CLAUDE_WORKSPACE else (plugin.id,)
        return f"{kind}:{entry.item.name}" if entry and entry.plugin.id in owners else None

    def _list(self, context: CallContext, plugin: Plugin) -> list[tuple[str, str, str, str]]:
        """The kind, name, description and path of each skill and prompt that is this plugin's own."""
        turn = self._running.find(context.run_id)
        entries = [*turn.library.all("skill"), *turn.library.all("prompt")] if turn else []
        own = (entry for entry in entries if entry.plugin.id == plugin.id)
        return [(each.item.kind, each.item.name, each.header.description, str(each.path)) for each in own]

    def _rules(self, ctx: Context) -> str:
        return "\n\n".join(self._listings("rule", ctx))

    def _skills(self, ctx: Context) -> str | None:
        listings = self._listings("skill", ctx)
        return "\n".join([_INTRODUCTION, *listings]) if listings else None

    def _listings(self, kind: Kind, ctx: Context) -> list[str]:
        """Those of the caller's rules or skills. Skills are not listed without the tool that loads one."""
        if ctx.run_id is None:
            preview = self._previews.of(ctx.caller, ctx.cwd)
            library, plugins, has_tool = preview.library, preview.active, "skill" in preview.active.tools
        else:
            turn = self._running.get(ctx.run_id)
            library, plugins, has_tool = turn.library, turn.plugins, "skill" in turn.pipeline.tools
        if not any(plugins.files(kind)):
            return []
        entries = library.all(kind)
        return [entry.listing for entry in entries if entry.listing] if has_tool or kind == "rule" else []
