"""What a plugin registered. A worker sends this, so each field is checked as it is decoded."""

from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from msgspec import Meta

from harness_core.worker.contract import is_built_in
from hookspecs.frozen import Frozen
from hookspecs.models import SignIn
from hookspecs.registrars import Effect
from hookspecs.specs import GUARD_HOOKS, REWRITING_HOOKS

Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{1,64}\Z")]
DottedName = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_.:-]{1,100}\Z")]
Text = Annotated[str, Meta(max_length=20_000)]
Few = Meta(max_length=1000)

CallKind = Literal[
    "hook", "declared", "tool", "check", "available", "preview", "command", "section", "model", "describe", "models"
]
"""What is called. "declared" is a hook that a plugin has declared. "check", "available" and "preview" question a tool,
and "describe" and "models" a provider."""


class HookInfo(Frozen, frozen=True, omit_defaults=True):
    """One function for a hook. `key` tells it from the plugin's others, and `takes` names the payloads it wants."""

    key: Text
    hook: Name
    takes: tuple[Name, ...] = ()
    tools: Annotated[tuple[Annotated[str, Meta(max_length=200)], ...], Few] | None = None
    lenient: bool = False
    tryfirst: bool = False
    trylast: bool = False
    needs: Annotated[tuple[Text, ...], Few] = ()
    """The arguments that it requires, of a hook that a plugin or the application has added."""

    def guards(self, rewrites: bool) -> bool:
        """Whether its failure refuses. `rewrites` says that its plugin is meant to rewrite the conversation."""
        return not self.lenient and (self.hook in GUARD_HOOKS or (rewrites and self.hook in REWRITING_HOOKS))

    def covers(self, tool: str) -> bool:
        """Whether it is called for a tool: named in any letter case, as Claude Code does, or by its connected app."""
        if self.tools is None:
            return True
        from harness_core.worker.adapters.command_hooks.tools import names_of  # only the host asks

        return any(
            fnmatchcase(name, pattern) or (pattern.startswith("mcp__") and name.startswith(f"{pattern}__"))
            for pattern in map(str.lower, self.tools)
            for name in map(str.lower, names_of(tool))
        )


class SpecInfo(Frozen, frozen=True, omit_defaults=True):
    """A hook that a plugin declares for others."""

    name: Name
    parameters: Annotated[tuple[Name, ...], Few] = ()
    defaults: dict[str, Any] = {}
    strict: bool = False


class ToolInfo(Frozen, frozen=True, omit_defaults=True):
    name: Name
    description: Text
    schema: dict[str, Any]
    timeout: Annotated[float, Meta(gt=0, le=86_400)] = 600
    effect: Effect = "none"
    subject: str | None = None
    concurrent: bool = False
    keep: Annotated[str, Meta(min_length=1, max_length=200)] | None = None
    max_result: Annotated[int, Meta(ge=1000)] | None = None
    is_conditional: bool = False
    previews: bool = False
    replaces: bool = False


class CommandInfo(Frozen, frozen=True):
    name: DottedName
    description: Text


class SectionInfo(Frozen, frozen=True, omit_defaults=True):
    """A section of the system prompt. `text` is None when a function gives it."""

    name: DottedName
    title: Text = ""
    order: int = 70
    budget: Annotated[int, Meta(ge=0)] | None = None
    dynamic: bool = False
    text: str | None = None
    tools: Annotated[tuple[Name, ...], Few] | None = None
    each_step: bool = True


class ProviderInfo(Frozen, frozen=True):
    name: Name
    describes: bool = False
    lists: bool = False
    sign_in: SignIn | None = None


class Registration(Frozen, frozen=True, omit_defaults=True):
    hooks: Annotated[tuple[HookInfo, ...], Few] = ()
    tools: Annotated[tuple[ToolInfo, ...], Few] = ()
    commands: Annotated[tuple[CommandInfo, ...], Few] = ()
    sections: Annotated[tuple[SectionInfo, ...], Few] = ()
    providers: Annotated[tuple[ProviderInfo, ...], Few] = ()
    specs: Annotated[tuple[SpecInfo, ...], Few] = ()

    @property
    def declared(self) -> list[str]:
        return [spec.name for spec in self.specs]

    @property
    def has_added_hooks(self) -> bool:
        """Whether it implements a hook that is not the harness's own."""
        return not all(is_built_in(info.hook) for info in self.hooks)

    @property
    def depends_on_others(self) -> bool:
        """Whether it is right only if it fits what other plugins and the application bring."""
        return bool(self.specs or self.replaces) or self.has_added_hooks

    @property
    def replaces(self) -> tuple[str, ...]:
        """The built-in tools that it stands in for."""
        return tuple(tool.name for tool in self.tools if tool.replaces)

    def guards(self, rewrites: bool) -> bool:
        """Whether no turn may start without it. Without a stand-in, calls would go to the tool that it replaces."""
        return any(hook.guards(rewrites) for hook in self.hooks) or bool(self.replaces)
