"""Gathering the sections that reach a caller, under their context profile."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from harness_core.agent.prompt.instructions import BUDGET, InstructionFiles
from harness_core.agent.prompt.opening import environment, who_you_are
from harness_core.agent.prompt.profiles import Profiles, SectionChoice
from harness_core.agent.prompt.sections import SYSTEM, Launch, Section, fit
from harness_core.errors import HarnessError
from harness_core.hidden_text import removal_notice, visible
from harness_core.host.active import ActivePlugins
from harness_core.host.call_context import CallContext
from harness_core.host.loaded_plugin import LoadedPlugin
from harness_core.run_events import ContextNotice
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen
from hookspecs.text import well_formed

STRANGER_BUDGET = 10_000
"""Tokens, for a third-party section that names no budget."""


class SectionSource(Frozen, frozen=True):
    """A section that is not yet within its budget. Its text is to be asked of `owner` if it is `computed`."""

    section: Section
    owner: LoadedPlugin | None = None
    computed: bool = False
    files: tuple[Path, ...] = ()
    each_step: bool = False


class Compiler:
    """Gathers a caller's sections from the harness, the instruction files and the plugins, and fits each."""

    def __init__(
        self,
        roots: Roots,
        product_name: str,
        active: ActivePlugins,
        context: CallContext,
        rule_notices: Sequence[str] = (),
    ) -> None:
        self._roots = roots
        self._product_name = product_name
        self._active = active
        self._context = context
        self._rule_notices = rule_notices
        self.notices: list[str] = []
        self.file_notices: list[str] = []
        """Of instruction and settings files. They hold from turn to turn, so the caller says when to tell them."""
        self.files: set[str] = set()
        """The instruction files that were read, resolved."""
        self._fitted: dict[str, tuple[str, object, Section]] = {}

    def sources(self, launch: Launch, offered: Collection[str]) -> list[SectionSource]:
        """In their order. A launch may take the place of any section; no plugin takes the place of ours."""
        found: dict[str, SectionSource] = {}
        for source in (*map(SectionSource, launch.as_sections(offered)), *self._own(), *self._of_plugins(offered)):
            first = found.setdefault(id := source.section.id, source)
            if first is not source and source.owner and first.section not in launch.sections:
                self.notify(f"The section {id} of {source.owner.plugin.id} is left out: that id is taken.")
        profile = Profiles(self._roots.data).of(self._context.caller)
        chosen = (_as_chosen(source, profile.get(id)) for id, source in found.items())
        return sorted(filter(None, chosen), key=lambda source: (source.section.order, source.section.id))

    def compile(self, source: SectionSource) -> Section | None:
        """The section with its text, within its budget. None if its plugin failed to give one."""
        section, text = source.section, source.section.text
        if source.owner and source.computed:
            try:
                text = source.owner.invoke("section", section.id, {}, str | None) or ""
            except HarnessError:
                self._context.cancel.check()
                id = source.owner.plugin.id
                self.notify(f"The section {section.id} of {id} failed. Run: harness plugins show {id}")
                return None
        version = self._context.redactor.version
        if (last := self._fitted.get(section.id)) is None or last[0] != text or last[1] is not version:
            last = self._fitted[section.id] = text, version, self._fit(section, text)
        return last[2]

    def _fit(self, section: Section, text: str) -> Section:
        written = well_formed(text.strip())
        text, title = visible(written), visible(section.title)
        if (text, title) != (written, section.title):
            self.notify(removal_notice(f"the section {section.id}"))
        text = self._context.redactor.text(text)
        if (fitted := fit(text, section.budget)) != text:
            fix = f"harness prompt set {section.id} --budget TOKENS"
            self.notify(f"The section {section.id} is cut to {section.budget} tokens. To raise that, run: {fix}")
        return section.replace(text=fitted, title=title)

    def notify(self, message: str) -> None:
        if message not in self.notices:
            self.notices.append(message)
            self._context.emit(ContextNotice(message))

    def _own(self) -> Iterator[SectionSource]:
        files = InstructionFiles(self._roots, self._active.hooks, self._context)
        system, agents = files.system(), files.opening()
        self.file_notices = list(dict.fromkeys([*files.notices, *self._rule_notices]))
        self.files = set(files.read)
        text = "\n\n".join(system.values()) or who_you_are(self._context.caller, self._product_name)
        yield SectionSource(Section(SYSTEM, text, "Who you are", 0, BUDGET, True), files=tuple(system))
        yield SectionSource(Section("environment", environment(self._context), "Environment", 10, dynamic=True))
        section = Section("instructions", files.joined(agents), "Instructions", 20, BUDGET, True)
        yield SectionSource(section, files=tuple(agents))

    def _of_plugins(self, offered: Collection[str]) -> Iterator[SectionSource]:
        for loaded, info in self._active.sections.values():
            if info.tools is not None and not any(tool in offered for tool in info.tools):
                continue
            budget = STRANGER_BUDGET if info.budget is None and loaded.plugin.third_party else info.budget
            section = Section(info.name, info.text or "", info.title, info.order, budget, info.dynamic)
            computed = info.text is None
            yield SectionSource(section, loaded, computed, each_step=computed and info.dynamic and info.each_step)


def _as_chosen(source: SectionSource, choice: SectionChoice | None) -> SectionSource | None:
    if choice is None:
        return source
    said = {name: value for name in ("budget", "order") if (value := getattr(choice, name)) is not None}
    return None if choice.enabled is False else source.replace(section=source.section.replace(**said))
