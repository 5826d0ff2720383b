"""`ctx.run` and `run_agent`: a child turn, under its parent's gate, guards, budget and cancel token."""

import re
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import partial

from harness_core.agent.inline_shell import with_outputs
from harness_core.agent.loop import TurnRunner
from harness_core.agent.tools.rules import Rule
from harness_core.agent.turn import Turn, TurnBuilder
from harness_core.cancel import CancelToken
from harness_core.errors import Conflict, HarnessError, NotFound, Refused, Stopped, UsageError
from harness_core.features.delegation import TOOL
from harness_core.host.workers.deadline import limited
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.registry import PluginRegistry
from harness_core.run_events import (
    AssistantSaid,
    ChildEnded,
    ChildEvent,
    ChildStarted,
    ExtensionNotice,
    PluginFailed,
    PluginNotice,
    PluginSkipped,
    QuestionAsked,
    QuestionClosed,
    RunEvent,
    ToolFinished,
    ToolOutput,
    ToolProgress,
    ToolStarted,
)
from harness_core.worker.adapters.command_hooks.tools import our_name
from hookspecs import Prompt

MAX_DEPTH = 3

_AS_THEY_ARE = (
    QuestionAsked | QuestionClosed | ExtensionNotice | PluginFailed | PluginNotice | PluginSkipped | ChildEvent
)
_TO_FOLLOW = ToolStarted | ToolOutput | ToolProgress | ToolFinished | AssistantSaid
_COMPANIONS = {
    "bash": ("bash_job",),
    "find": ("ls",),
    "multiedit": ("edit",),
    "mcp": ("mcp_list_tools", "mcp_call_tool"),
}
_SHARED = ("environment", "git", "sandbox", "mode", "instructions")
"""The sections of the session's prompt that every agent gets."""
_WITH_TOOL = {"coding": "edit", "skills": "skill"}


class ChildTurns:
    """Builds and runs child turns, and passes their events on to the parent."""

    def __init__(self, builder: TurnBuilder, runner: TurnRunner, registry: PluginRegistry) -> None:
        self._builder = builder
        self._runner = runner
        self._registry = registry

    def run_agent(self, parent: Turn, name: str, task: str) -> str:
        """The answer of an agent that a file defines."""
        id, system, tools = _definition(parent, name)
        plugin = next(loaded.plugin for loaded in parent.plugins.plugins if loaded.plugin.id == "delegation")
        return self.run(parent, plugin, task, system, tools, None, agent=id)

    def run(
        self,
        parent: Turn,
        plugin: Plugin,
        prompt: str,
        system: str | None,
        tools: Sequence[str] | None,
        model: str | None,
        agent: str | None = None,
    ) -> str:
        """The child's answer. If it ends any other way, this raises."""
        if plugin.third_party:
            self._registry.grants.require(plugin, "model", "true", "use the model")
        _check(parent, prompt, tools)
        request = parent.request.replace(
            prompt=Prompt(prompt, source=plugin.id, origin=agent),
            system=system,
            source=plugin.id,
            tools=tuple(parent.pipeline.tools if tools is None else tools),
            model=model or parent.requests.default,
            account_id=None,  # the session has it by now, and it is for one provider only
            run_id=None,
            resume=False,
            compact=None,
            output=None,
            timeout=None,
        )
        with _alone(parent, plugin), _bounded(parent.context.cancel) as cancel:
            child = self._builder.child(parent, request, cancel)
            parent.context.emit(ChildStarted(child.id, plugin.id, child.model.name))
            result = self._runner.run(child, [partial(_forward, parent)])
            parent.pipeline.denied.extend(result.denied)
            parent.context.emit(ChildEnded(child.id, result.status, result.usage))
        if result.status != "done":
            raise HarnessError(f"The child turn ended as {result.status}. {result.error}")
        return result.answer


def _definition(turn: Turn, name: str) -> tuple[str, str, list[str]]:
    """The agent's id, its system prompt, and those of the turn's tools that it gets. A file can only narrow them."""
    library = turn.library
    entry = library.find("agent", name.strip())
    if entry is None:
        raise NotFound.among("agent", name, (entry.name for entry in library.all("agent")))
    page = library.page(entry)
    skills = filter(None, (library.find("skill", skill) for skill in page.words("skills")))
    texts = [library.filled(entry, None)[0]]
    texts += (with_outputs(*library.filled(skill, None), turn.pipeline) for skill in skills if skill.header.for_model)
    rules = [rule.listing for rule in library.all("rule")]
    offered = turn.pipeline.tools
    key = next((key for key in ("tools", "allowed-tools") if page.get(key) not in (None, "")), None)
    tools = _named(page.words(key), offered) if key else offered.keys() - {TOOL}
    disallowed = re.findall(r"[\w*-]+", re.sub(r"\([^()]*\)", "", ", ".join(page.words("disallowedTools"))))
    tools -= _named((Rule(name).meant(offered) or name for name in disallowed), offered)
    shared = turn.root.system_prompt.sections(*_SHARED, *(id for id, tool in _WITH_TOOL.items() if tool in tools))
    system = "\n\n".join((*texts, *(section.rendered for section in shared if section.text), *rules))
    return entry.id, system, [tool for tool in offered if tool in tools]


def _named(words: Iterable[str], offered: Collection[str]) -> set[str]:
    """The tools for a list such as `Read, Bash(git:*)`. A pattern in brackets is left to the gate."""
    written = (our_name(word.partition("(")[0].strip()).lower() for word in words)
    names = {"mcp" if name.startswith("mcp__") else name for name in written}
    names |= {companion for name in names for companion in _COMPANIONS.get(name, ())}
    return {tool for tool in offered if any(fnmatchcase(tool.lower(), name) for name in names)}


def _check(parent: Turn, prompt: str, tools: Sequence[str] | None) -> None:
    if parent.context.depth >= MAX_DEPTH:
        raise Refused(f"Child turns nest at most {MAX_DEPTH} deep.")
    if not prompt.strip():
        raise UsageError("The prompt is empty.")
    for name in tools or ():
        if name not in parent.pipeline.tools:
            raise NotFound.among("tool", name, parent.pipeline.tools, "A child has only tools that its parent has.")


@contextmanager
def _alone(parent: Turn, plugin: Plugin) -> Iterator[None]:
    """Let one third party's plugin delegate at a time. Two could each wait for the other's hooks for ever."""
    if not plugin.third_party:
        yield
        return
    lock = parent.context.resources.keep("delegating", threading.RLock)
    if not lock.acquire(blocking=False):
        raise Conflict("Another plugin of this turn is delegating. Try again when it is done.")
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _bounded(parents: CancelToken) -> Iterator[CancelToken]:
    """The child's cancel token. It ends with the parent, and with the plugin's call that started it."""
    parents.check()
    with parents.child() as cancel:

        def stop(error: HarnessError) -> None:
            if not parents.cancelled:
                cancel.cancel(Stopped(f"The plugin that started it {error}."))

        with limited(stop):
            yield cancel
    parents.check()


def _forward(parent: Turn, event: RunEvent) -> None:
    if isinstance(body := event.body, _AS_THEY_ARE):
        parent.context.emit(body)
    elif isinstance(body, _TO_FOLLOW):
        parent.context.emit(ChildEvent(event.run_id, event.type, event.data))
