"""`config/profiles`: each caller's saved choice of sections and budgets."""

from pathlib import Path

import msgspec

from harness_core.errors import UsageError
from harness_core.plugins.attachments import Scope
from harness_core.storage.document import Document, Versioned
from hookspecs import Caller
from hookspecs.frozen import Frozen


class SectionChoice(Frozen, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What is said of one section. None leaves it to a wider scope, and at last to the section."""

    enabled: bool | None = None
    budget: int | None = None
    order: int | None = None

    def over(self, other: SectionChoice) -> SectionChoice:
        return other.replace(**msgspec.to_builtins(self))


Profile = dict[str, SectionChoice]
"""By the section's id."""


class _Profiles(Versioned, forbid_unknown_fields=True):
    everywhere: Profile = {}
    projects: dict[str, Profile] = {}
    agents: dict[str, Profile] = {}


class Profiles:
    def __init__(self, data_root: Path) -> None:
        self._document = Document(data_root / "config/profiles", _Profiles)

    def of(self, caller: Caller) -> Profile:
        """An agent's word beats its project's, which beats the word for everywhere."""
        saved, merged = self._document.read(), Profile()
        narrower = saved.projects.get(caller.project_id or "", {}), saved.agents.get(caller.agent_id or "", {})
        for profile in (saved.everywhere, *narrower):
            merged |= {id: choice.over(merged.get(id, SectionChoice())) for id, choice in profile.items()}
        return merged

    def say(self, section_id: str, scope: Scope, choice: SectionChoice | None) -> None:
        """Add to what is said of a section in a scope or, with None, take it all back."""
        if scope.unattended:
            raise UsageError("A profile is for one agent, one project or everywhere.")
        with self._document.edit() as saved:
            table, key = (saved.agents, scope.agent_id) if scope.agent_id else (saved.projects, scope.project_id)
            profile = table.setdefault(key, {}) if key else saved.everywhere
            earlier = profile.pop(section_id, SectionChoice())
            if choice:
                profile[section_id] = choice.over(earlier)
