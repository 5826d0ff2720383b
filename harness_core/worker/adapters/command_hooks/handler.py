"""One command hook, and when it applies."""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from shlex import join
from typing import Annotated, Any, Literal

import msgspec

from hookspecs.frozen import Frozen

_GUARDING = ("PreToolUse", "PostToolUse", "UserPromptSubmit", "UserPromptExpansion", "PreSkillShellCommand")
MATCH_ALL = ("UserPromptSubmit", "PostToolBatch", "Stop", "TaskCreated", "TaskCompleted")
"""The events that pay no heed to a matcher."""
EVENTS = {
    *_GUARDING,
    *MATCH_ALL,
    *("SessionStart", "SessionEnd", "PreCompact", "PostCompact", "PreModelSwitch", "PostModelSwitch"),
    *("PostToolUseFailure", "PermissionRequest", "PermissionDenied", "Notification"),
    *("SubagentStart", "SubagentStop", "StopFailure", "Interrupt"),
}
WITH_PROMPTS = {*_GUARDING, *MATCH_ALL, "PostToolUseFailure", "SubagentStop"} - {"PreSkillShellCommand"}
"""The events at which the model's verdict counts."""
WITH_TOOL_HISTORY = ("Stop", "SubagentStop", "PreCompact", "SessionEnd")
"""The events for whose hooks the transcript records tool calls and results."""
ENVIRONMENT = "shell_environment"
"""The setting that puts what hooks write to CLAUDE_ENV_FILE before each of the agent's commands."""


class Handler(Frozen, frozen=True, omit_defaults=True):
    """One hook of Claude Code's, with the event and the matcher that it was listed under."""

    event: str
    command: Annotated[str, msgspec.Meta(min_length=1)]
    """What a shell runs or, for the type "prompt", what the model is asked."""
    type: Literal["command", "prompt"] = "command"
    matcher: str = ""
    args: tuple[str, ...] | None = None
    """With these there is no shell."""
    shell: Literal["bash", "sh"] = "bash"
    timeout: Annotated[float, msgspec.Meta(gt=0)] = 600
    condition: str | None = msgspec.field(default=None, name="if")
    is_async: bool = msgspec.field(default=False, name="async")
    async_rewake: bool = False
    on_failure: str | None = None
    once: bool = False
    scope: str | None = None
    """`KIND:NAME` of the file whose front matter has it."""
    folder: str = ""
    """That file's folder, from the plugin's."""

    @property
    def key(self) -> str:
        return f"{self.scope} {self.event} {self.matcher} {self.line}"

    @property
    def line(self) -> str:
        return self.command if self.args is None else join((self.command, *self.args))

    @property
    def background(self) -> bool:
        return self.type == "command" and (self.is_async or self.async_rewake)

    @property
    def guards(self) -> bool:
        return self.event in _GUARDING and not self.background

    @property
    def names(self) -> list[str] | None:
        """The exact names that the matcher lists, or None if it is a pattern or matches all."""
        return re.findall(r"[\w-]+", self.matcher) or None if re.fullmatch(r"[\w,| -]*", self.matcher) else None

    def matches(self, subjects: Collection[str]) -> bool:
        """Whether it applies to something that goes by any of these names. With no names, the matcher is not used."""
        if not subjects or self.matcher.strip() in ("", "*"):
            return True
        if names := self.names:
            return any(name.lower() in map(str.lower, subjects) for name in names)
        return any(re.search(self.matcher, subject) for subject in subjects)

    def wants(self, names: Collection[str], tool_input: Mapping[str, Any]) -> bool:
        """Whether its `if` rule may cover a call. That only saves a process, so in doubt the hook runs."""
        if not (rule := re.fullmatch(r"([\w-]+)(?:\((.*)\))?", self.condition or "")):
            return True
        if rule[1].lower() not in map(str.lower, names):
            return False
        pattern = rule[2] or "*"
        if isinstance(command := tool_input.get("command"), str):
            is_plain = not re.search(r"[$`\\]", command)
            wanted = "*".join(["", *_words(pattern.replace("[", "[[]").removesuffix(":*").removesuffix(" *")), ""])
            return not is_plain or fnmatchcase("".join(_words(command)), wanted)
        if isinstance(path := tool_input.get("file_path"), str):
            wanted = "*" + pattern.lstrip("~./").rstrip("/").replace("**/", "*")
            return any(fnmatchcase(path, each) for each in (wanted, f"{wanted}/*", wanted.replace("[", "[[]")))
        return True


def _words(command: str) -> list[str]:
    """Without quotes, and each between spaces of its own, so that only whole words match."""
    return [f" {word} " for word in re.findall(r"[^\s;&|()<>]+", re.sub("['\"]", "", command))]
