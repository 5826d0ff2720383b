"""`/name args`: a plugin's command, or a prompt or a skill to fill in."""

import os
import re
from collections.abc import Iterator
from typing import Literal

import msgspec

from harness_core.agent.prompt.library import Library, LibraryEntry
from harness_core.agent.tools.pipeline import ToolPipeline
from harness_core.errors import NotFound, PluginError
from harness_core.host.active import ActivePlugins
from hookspecs import Continue, Prompt, UserMessage
from hookspecs.frozen import Frozen

COMMAND_TIMEOUT = 600

_LINE = r"(?s)/(?!\*)([^\s/]{1,200})(?:\s+(.*))?"


class UnknownCommand(NotFound):
    """A prompt starts with a slash and a name that nothing has."""


class AcceptedPrompt(Frozen, frozen=True):
    """A prompt that has passed the hooks, and the context that they added. With an `answer`, no model is asked."""

    prompt: Prompt
    context: list[UserMessage]
    answer: str | None = None
    expanded: bool = False
    """Whether a command, a prompt file or a skill wrote the text, so that it is not the person's own word."""


class CommandView(Frozen, frozen=True):
    name: str
    kind: Literal["command", "prompt", "skill"]
    description: str
    argument_hint: str
    plugin_id: str


class SlashCommands(msgspec.Struct, frozen=True):
    """The slash commands of one caller. A name is first a command's, then a prompt's, then a skill's."""

    active: ActivePlugins
    library: Library

    def accept(self, prompt: Prompt, pipeline: ToolPipeline) -> AcceptedPrompt:
        """The `user_prompt` hooks see what the model would get, and see a command before anything of it runs."""
        name, args = split_command(prompt.text)
        if name and self._command(name) is None:
            if entry := self._entry(name):
                return self._filled_in(prompt, entry, args, pipeline)
            name = "" if is_path(name) else name
        line = self._hooked(prompt)
        name, args = split_command(line.prompt.text) if name else ("", "")
        if not name:
            return line
        if isinstance(result := self._call(name, args), Continue):
            sent = self._hooked(line.prompt.replace(text=result.message, typed=line.prompt.text))
            earlier = [message for message in line.context if message not in sent.context]
            return sent.replace(context=[*earlier, *sent.context], expanded=True)
        return line.replace(answer=result or "")

    def views(self) -> Iterator[CommandView]:
        taken = set()
        for loaded, info in self.active.commands.values():
            taken.add(info.name.lower())
            yield CommandView(info.name, "command", info.description, "", loaded.plugin.id)
        for kind in ("prompt", "skill"):
            for entry in self.library.all(kind):
                if (header := entry.header).for_person:
                    name = f"{kind}:{entry.name}" if entry.name.lower() in taken else entry.name
                    taken.add(name.lower())
                    yield CommandView(name, kind, header.description, header.argument_hint, entry.plugin.id)

    def _filled_in(self, line: Prompt, entry: LibraryEntry, args: str, pipeline: ToolPipeline) -> AcceptedPrompt:
        from harness_core.agent.inline_shell import with_outputs

        text, commands = self.library.filled(entry, args)
        prompt, context = self.active.hooks.user_prompt(line.replace(text=text, typed=line.text, origin=entry.id))
        return AcceptedPrompt(
            prompt.replace(text=with_outputs(prompt.text, commands, pipeline)), context, expanded=True
        )

    def _hooked(self, prompt: Prompt) -> AcceptedPrompt:
        return AcceptedPrompt(*self.active.hooks.user_prompt(prompt))

    def _command(self, name: str) -> str | None:
        known = self.active.commands
        return name if name in known else next((other for other in known if other.lower() == name.lower()), None)

    def _entry(self, name: str) -> LibraryEntry | None:
        found = (self.library.find(kind, name) for kind in ("prompt", "skill"))
        return next((entry for entry in found if entry and entry.header.for_person), None)

    def _call(self, name: str, args: str) -> str | Continue | None:
        if (known := self._command(name)) is None:
            fix = "To see them, run: harness skills commands\nTo send the line as it is, start it with a space."
            raise UnknownCommand.among("command", f"/{name}", (f"/{view.name}" for view in self.views()), fix)
        loaded, returns = self.active.commands[known][0], str | Continue | None
        try:
            result: str | Continue | None = loaded.invoke("command", known, {"args": args}, returns, COMMAND_TIMEOUT)
        except PluginError as error:
            raise PluginError(f"/{known} failed: {error}", f"Run: harness plugins show {loaded.plugin.id}") from error
        return result


def is_plugin_command(text: str, plugins: ActivePlugins) -> bool:
    """Whether a line calls a plugin's command, which may well need no model."""
    return text.startswith("/") and text.split()[0][1:].lower() in map(str.lower, plugins.commands)


def split_command(text: str) -> tuple[str, str]:
    """The name and the arguments, or no name: a path such as /usr/bin has a second slash, and /* opens a comment."""
    match = re.fullmatch(_LINE, text)
    return (match[1], (match[2] or "").strip()) if match else ("", "")


def is_path(name: str) -> bool:
    """Whether a line that starts with `/name` speaks of a file, as "/tmp is full" does."""
    return os.path.lexists(f"/{name.rstrip('.,:;?!')}")
