"""Gathering the sections that reach a caller, under their context profile."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from harness_core.errors import HarnessError
from harness_core.host.active import Active
from harness_core.host.occasion import Occasion
from harness_core.host.roster import Roster
from harness_core.prompt import instructions
from harness_core.prompt.launch import Launch
from harness_core.prompt.profiles import Profiles, SectionChoice
from harness_core.prompt.sections import SYSTEM, Section, fit
from harness_core.store.roots import Roots
from harness_core.store.walk import project_folders
from hookspecs import ToolCall, ToolResult

STRANGER_BUDGET = 10_000
"""Tokens, for a third-party section that names no budget."""


class Source(NamedTuple):
    """A section that is not yet within its budget. Its text is to be asked of `owner` if it is `computed`."""

    section: Section
    owner: Active | None = None
    computed: bool = False
    files: tuple[Path, ...] = ()


class Compiler:
    def __init__(self, roots: Roots, product_name: str, roster: Roster, occasion: Occasion) -> None:
        self._roots = roots
        self._product_name = product_name
        self._roster = roster
        self._occasion = occasion
        self.notices: list[str] = []
        self.redact: Callable[[str], str] | None = None
        """Takes the stored secrets out of a text. A preview has none, and calls no hooks."""

    def sources(self, launch: Launch, offered: Collection[str]) -> list[Source]:
        """In their order. A launch may take the place of any section; no plugin takes the place of ours."""
        found: dict[str, Source] = {}
        for source in (*map(Source, launch.as_sections(offered)), *self._own(), *self._of_plugins()):
            first = found.setdefault(id := source.section.id, source)
            if first is not source and source.owner and first.section not in launch.sections:
                self.notify(f"The section {id} of {source.owner.plugin.id} is left out: that id is taken.")
        profile = Profiles(self._roots.data).of(self._occasion.caller)
        chosen = (_as_chosen(source, profile.get(id)) for id, source in found.items())
        return sorted(filter(None, chosen), key=lambda source: (source.section.order, source.section.id))

    def compile(self, source: Source) -> Section | None:
        """The section with its text, within its budget. None if its plugin failed to give one."""
        section, text = source.section, source.section.text
        if source.owner and source.computed:
            try:
                text = source.owner.invoke("section", section.id, {}, str | None) or ""
            except HarnessError:
                self._occasion.interrupt.check()
                id = source.owner.plugin.id
                self.notify(f"The section {section.id} of {id} failed. Run: harness plugins show {id}")
                return None
        text = text.strip().encode(errors="replace").decode()
        text = self.redact(text) if self.redact else text
        if (fitted := fit(text, section.budget)) != text:
            fix = f"harness prompt set {section.id} --budget TOKENS"
            self.notify(f"The section {section.id} is cut to {section.budget} tokens. To raise that, run: {fix}")
        return section.replace(text=fitted)

    def notify(self, message: str) -> None:
        if message not in self.notices:
            self.notices.append(message)
            self._occasion.emit("context.notice", message=message)

    def _own(self) -> Iterator[Source]:
        cwd, name = self._occasion.cwd, self._occasion.caller.agent_name
        assert cwd
        folders = project_folders(cwd)
        system = self._read("SYSTEM.md", folders)
        who = f"{' '.join(name.split())}, an agent" if name else "an agent"
        text = "\n\n".join(system.values()) or f"You are {who} running in {self._product_name}."
        yield Source(Section(SYSTEM, text, "Who you are", 0, 20_000, True), files=tuple(system))
        yield Source(Section("environment", f"The working folder is {cwd}.", "Environment", 10, dynamic=True))
        agents = self._read("AGENTS.md", folders)
        text = "\n\n".join(f"## From {path}\n{text}" for path, text in agents.items())
        yield Source(Section("instructions", text, "Instructions", 20, 20_000, True), files=tuple(agents))

    def _read(self, name: str, folders: list[Path]) -> dict[Path, str]:
        """A redacting plugin sees each file as the result of a `read`, as it would if the model had asked for it."""
        texts = instructions.read_all(name, folders, self._roots, self.notify)
        denials = self._occasion.denials(None)
        for path in list(texts):
            if rule := denials.reading(str(path)) or denials.reading(str(path.resolve())):
                self.notify(f"{path} is left out: the rule {rule} denies it.")
                del texts[path]
        if self.redact is None:
            return texts
        passed = {}
        for path, text in texts.items():
            call = ToolCall(name, "read", {"path": str(path)})
            result = self._roster.hooks.tool_result(call, ToolResult(self.redact(text)), trim=False)
            if result.is_error:
                self.notify(f"{path} is left out. {result.text}")
            else:
                passed[path] = result.text
        return passed

    def _of_plugins(self) -> Iterator[Source]:
        for active, info in self._roster.sections.values():
            budget = STRANGER_BUDGET if info.budget is None and active.plugin.third_party else info.budget
            section = Section(info.name, info.text or "", info.title, info.order, budget, info.dynamic)
            yield Source(section, active, info.text is None)


def _as_chosen(source: Source, choice: SectionChoice | None) -> Source | None:
    if choice is None:
        return source
    said = {name: value for name in ("budget", "order") if (value := getattr(choice, name)) is not None}
    return None if choice.enabled is False else source._replace(section=source.section.replace(**said))
