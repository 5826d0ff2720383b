"""`harness secrets`."""

from typing import TYPE_CHECKING

from harness_core.command_kit.derived import MethodGroup
from harness_core.command_kit.inputs import read_secret
from harness_core.command_kit.options import Argument
from harness_core.command_kit.output import Output, Table

if TYPE_CHECKING:
    from harness_core.features.secrets.methods import SecretView
    from harness_core.plugins.attachments import Scope

command = MethodGroup(
    "secrets",
    """Keep secrets for the agent's shell commands.

    A command that names $NAME or $SECRET_NAME gets the value, and no other does. Values are redacted from every result.
    """,
    example=(
        "harness secrets set GITHUB_TOKEN",
        "gh auth token | harness secrets set GITHUB_TOKEN --agent release",
        "harness secrets list",
    ),
    completions={"name": lambda harness: (secret.name for secret in harness.secrets.list())},
)


def _value(typed: str | None, name: str) -> str:
    return read_secret(f"Value of {name}") if typed is None or typed == "-" else typed


@command.method(
    "secrets.set",
    value=Argument(required=False, read=_value),
    example="harness secrets set GITHUB_TOKEN --project . < token.txt",
)
def set_(_: SecretView, name: str) -> Output:
    """Store a secret, for everyone unless an option says otherwise.

    Leave VALUE out to type it unseen or pipe it in, which keeps it out of your shell's history.
    """
    return f"Stored {name}. A command that names ${name} gets it."


@command.method("secrets.list", example="harness secrets list --json")
def list_(secrets: list[SecretView]) -> Output:
    """Show the names, never the values."""
    rows = [(secret.name, _whom(secret.scope)) for secret in secrets]
    return Table(("SECRET", "FOR"), rows, "No secrets. Run: harness secrets set NAME")


@command.method("secrets.remove", example="harness secrets remove GITHUB_TOKEN")
def remove(_: None, name: str) -> Output:
    """Forget a secret."""
    return f"Removed {name}."


def _whom(scope: Scope) -> str:
    if scope.agent_id:
        return f"the agent {scope.agent_id}"
    return f"the project {scope.project_id}" if scope.project_id else "everyone"
