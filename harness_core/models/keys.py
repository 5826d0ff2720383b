"""Keys that run out: those that a command prints, and those that a login renews."""

import time
from pathlib import Path
from subprocess import TimeoutExpired

from harness_core.cancel import CancelToken
from harness_core.errors import UsageError
from harness_core.models.accounts import AccountEntry, AccountRegistry, clean_key
from harness_core.sandbox import process
from harness_core.storage.files import interruptible, locked
from hookspecs import ModelError
from hookspecs.programs import trusted_environment

_COMMAND_SECONDS = 60
_COMMAND_KEY_LIFE = 300
_EARLY = 60
"""A token is renewed this many seconds before it runs out."""


class FreshKeys:
    def __init__(self, folder: Path, registry: AccountRegistry) -> None:
        self._folder = folder
        self._registry = registry
        self._printed: dict[str, tuple[str, float]] = {}
        """What each command gave, and until when it is used. It is never stored."""

    def get(self, entry: AccountEntry, cancel: CancelToken, rejected: str | None = None) -> str:
        """The key of an account that `renews`. A new one is sought if it is old, or is the one that was `rejected`."""
        if not entry.key_command:
            return self._from_login(entry, cancel, rejected)
        key, until = self._printed.get(entry.key_command, ("", 0.0))
        if until <= time.time() or key == rejected:
            key = _printed_by(entry.key_command, cancel)
            self._printed[entry.key_command] = key, time.time() + _COMMAND_KEY_LIFE
        return key

    def _from_login(self, entry: AccountEntry, cancel: CancelToken, rejected: str | None) -> str:
        """A refresh token may be good for one use, so processes take turns, and each first looks at what is stored."""
        with interruptible(cancel.check), locked(self._folder / f"login-{entry.id}"):
            if (token := self._registry.secrets_of(entry).token) is None:
                raise ModelError(f"The account {entry.name} is not logged in.", "auth")
            is_spent = token.key == rejected or (token.expires is not None and token.expires - _EARLY <= time.time())
            if is_spent and token.refresh_token:
                from harness_core.models import sign_in  # it brings an HTTP client and a server

                token = sign_in.refreshed(token)
                self._registry.keep_token(entry, token)
            return token.key


def _printed_by(command: str, cancel: CancelToken) -> str:
    """It runs as the person, so not in a working folder, where the agent may have left files for it to find."""
    with process.start(["/bin/sh", "-c", command], cwd="/", env=trusted_environment()) as running:
        try:
            with cancel.on_cancel(lambda: process.kill(running)):
                output, complaint = running.communicate(timeout=_COMMAND_SECONDS)
        except TimeoutExpired:
            raise ModelError(f"The key command did not finish within {_COMMAND_SECONDS} s.") from None
        finally:
            process.kill(running)
    if running.returncode:
        said = complaint.decode(errors="replace").strip()[-500:]
        raise ModelError(f"The key command ended with status {running.returncode}. {said}".strip())
    try:
        key = clean_key(output.decode(errors="replace"), "What the key command prints")
    except UsageError as error:
        raise ModelError(str(error)) from error
    if key is None:
        raise ModelError("The key command printed nothing.")
    return key
