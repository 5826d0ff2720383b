"""`prompt.…`: the system prompt, and the context profiles that shape it."""

from collections.abc import Sequence
from pathlib import Path

from harness_core.agent.preview import Previews
from harness_core.agent.prompt.profiles import Profile, Profiles, SectionChoice
from harness_core.agent.prompt.sections import SYSTEM, Launch
from harness_core.agent.prompt.system import ContextFile
from harness_core.agent.record import stored_run
from harness_core.agent.request import caller_in, working_folder
from harness_core.agent.tools.rules import Rule
from harness_core.api.table import method
from harness_core.errors import NotFound, UsageError
from harness_core.plugins.attachments import EVERYWHERE, Scope
from harness_core.spelling import slip_for
from harness_core.storage.document import load
from harness_core.storage.roots import Roots
from hookspecs import Caller


class PromptMethods:
    def __init__(self, roots: Roots, previews: Previews) -> None:
        self._roots = roots
        self._previews = previews

    @method
    def preview(
        self,
        *,
        cwd: str | Path | None = None,
        agent_id: str | None = None,
        project_id: str | None = None,
        launch: Launch | None = None,
    ) -> ContextFile:
        """What a new session would be told. No third-party code runs, so what it would compute is missing."""
        return self._previews.for_method(cwd, agent_id, project_id).prompt(launch or Launch())

    def check_tools(
        self,
        tools: Sequence[str],
        rules: Sequence[str],
        caller: Caller,
        plugins: Sequence[str | Path],
        locked: str | Path | None,
    ) -> None:
        """Raise now if the tools or rules for a turn in this folder name a tool that it will not have."""
        preview = self._previews.for_method(None, caller.agent_id, caller.project_id, plugins, locked)
        preview.check_names(tools, map(Rule.parse, rules))

    @method
    def sent(self, run_id: str, *, user_id: str | None = None) -> ContextFile:
        """What a run told the model: its `context.json`."""
        run = None if user_id is None else stored_run(self._roots, run_id)
        path = self._roots.run_folder(run_id) / "context.json"
        if not path.exists() or user_id != (run and run.caller.user_id):
            raise NotFound(f"There is no run {run_id!r} that got as far as the model.")
        return load(path, ContextFile)

    @method
    def profile(
        self, *, cwd: str | Path | None = None, agent_id: str | None = None, project_id: str | None = None
    ) -> Profile:
        """The caller's context profile: what is said of each section, over all of their scopes."""
        caller = caller_in(working_folder(cwd), agent_id, project_id)
        return Profiles(self._roots.data).of(caller)

    @method
    def set_section(
        self,
        id: str,
        scope: Scope = EVERYWHERE,
        *,
        enabled: bool | None = None,
        budget: int | None = None,
        order: int | None = None,
    ) -> Profile:
        """Switch a section, or give it a budget in tokens or a place in the order, for a scope."""
        if (choice := SectionChoice(enabled, budget, order)) == SectionChoice():
            raise UsageError("Say whether the section is on, or give a budget or an order.")
        if budget is not None and budget < 1:
            raise UsageError("A budget is a positive number of tokens.")
        known = [SYSTEM, "environment", "instructions", *self._previews.for_method(None, None, None).active.sections]
        if id not in known and (meant := slip_for(id, known, or_plural=True)):  # any other may be that of a launch
            raise NotFound(f"There is no section {id!r}. Did you mean {meant!r}?")
        return self._say(id, scope, choice)

    @method
    def reset_section(self, id: str, scope: Scope = EVERYWHERE) -> Profile:
        """Take back what was said of a section in a scope, so that a wider one decides."""
        return self._say(id, scope, None)

    def _say(self, id: str, scope: Scope, choice: SectionChoice | None) -> Profile:
        profiles = Profiles(self._roots.data)
        profiles.say(id, scope, choice)
        return profiles.of(Caller(agent_id=scope.agent_id, project_id=scope.project_id))
