"""What a runner lets a submitted turn use."""

import os
from pathlib import Path
from shlex import quote

from harness_core.agent.request import working_folder
from harness_core.agent.tools.rules import Rule, matches
from harness_core.errors import Refused, UsageError
from harness_core.runner.turns import Submission
from hookspecs.frozen import Frozen


class Limits(Frozen, frozen=True, kw_only=True):
    """What a turn may use. One that asks for more fails before it starts. In a pattern, `*` matches any text."""

    folders: tuple[str, ...] = ()
    """A turn's `cwd` and `dirs` must lie in one of these, since all that is inside them can be read without a rule."""
    models: tuple[str, ...] = ()
    """Patterns for models besides the default. With none, any but `local:`, which downloads and loads files."""
    deny: tuple[str, ...] = ()
    """Rules that refuse, whatever a turn allows."""
    own_rules: bool = False
    """Whether only the runner's own approvals may allow a call."""

    def validate(self) -> None:
        if str in map(type, (self.folders, self.models, self.deny)):  # its characters would be taken one by one
            raise UsageError("The folders, models and deny of Limits must be lists.")
        for folder in self.folders:
            working_folder(folder)
        for rule in self.deny:
            Rule.parse(rule)

    def applied(self, turn: Submission, default_model: str | None) -> Submission:
        if turn.allow and self.own_rules:
            raise Refused("This runner takes no rules from a turn.", "On it, run: harness approvals allow RULE")
        if turn.defer and self.own_rules:
            raise Refused("This runner's own rules decide what runs, so it takes no answers, and no turn with defer.")
        if turn.mode in ("auto", "plan") and self.own_rules:
            raise Refused(f"This runner's own rules decide what runs, so it takes no turn in {turn.mode} mode.")
        if turn.model and turn.model != default_model and not self._has_model(turn.model):
            raise _refusal("model", turn.model)
        turn = turn.replace(dirs=tuple(map(self._folder, turn.dirs)), deny=(*turn.deny, *self.deny))
        if turn.cwd is not None:
            return turn.replace(cwd=self._folder(turn.cwd), workspace=None)
        return turn

    def _has_model(self, model: str) -> bool:
        if self.models:
            return ".." not in model and any(matches(model, pattern) for pattern in self.models)
        return model.partition(":")[0].strip().lower() != "local"

    def _folder(self, cwd: str) -> str:
        real = Path(os.path.realpath(cwd.replace("\0", "")))
        if not any(real.is_relative_to(working_folder(folder)) for folder in self.folders):
            raise _refusal("folder", cwd)
        return str(real)


def _refusal(what: str, name: str) -> Refused:
    fix = f"To permit it, start the runners with: harness runner work --{what} {quote(name)}"
    return Refused(f"This runner does not let a turn use the {what} {name}.", fix)
