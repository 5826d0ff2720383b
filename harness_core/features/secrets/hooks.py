"""How the broker joins a turn."""

from functools import partial

from harness_core.agent.tools.tool import Tool
from harness_core.features.secrets.broker import Lease, StoredSecrets
from harness_core.host.call_context import CallContext
from harness_core.host.features import ShellAccess, core_hookimpl
from harness_core.ports.apps import SecretProvider
from harness_core.redaction import Redactor
from harness_core.run_events import PluginSkipped
from harness_core.storage.walk import repository_of
from hookspecs import Session


class SecretsHooks:
    """Leases a session its secrets, has them redacted, and gives each to the commands that name it."""

    def __init__(self, stored: StoredSecrets, provider: SecretProvider | None) -> None:
        self._stored = stored
        self._provider = stored if provider is None else provider

    @core_hookimpl
    def prepare_turn(self, session: Session, context: CallContext) -> None:
        self._stored.hide_from(context.redactor)
        if context.cwd and repository_of(context.cwd):
            from harness_core.sandbox.repositories import git_credentials  # it loads part of the sandbox

            for credential in git_credentials(context.cwd):
                context.redactor.add_key(credential, "git credential")
        try:
            self._lease(context).renew(session)
        except Exception as error:
            cause = f"the application's SecretProvider failed ({type(error).__name__})"
            context.emit(PluginSkipped(f"This turn runs without secrets: {cause}.", "apps"))

    @core_hookimpl
    def hide_secrets(self, redactor: Redactor) -> None:
        self._stored.hide_from(redactor)

    @core_hookimpl
    def adjust_tools(self, context: CallContext, tools: dict[str, Tool]) -> None:
        if "bash" in tools and not tools["bash"].info.replaces and (ids := self._lease(context).ids):
            note = f"Secrets, each set only for a command that names it: ${', $'.join(ids)}."
            tools["bash"] = tools["bash"].with_note(note)

    @core_hookimpl(tryfirst=True)
    def shell_access(self, context: CallContext, command: str) -> ShellAccess:
        variables = self._lease(context).variables(command)
        return ShellAccess(variables, has_secrets=any(variables.values()))

    def _lease(self, context: CallContext) -> Lease:
        return context.resources.keep(Lease, partial(Lease, self._provider, context.redactor), Lease.revoke)
