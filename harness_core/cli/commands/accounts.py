"""`harness accounts`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from harness_core.command_kit.derived import MethodGroup
from harness_core.command_kit.inputs import read_secret
from harness_core.command_kit.invocation import Invocation
from harness_core.command_kit.options import COMPLETIONS, Argument, Option, json_option, names_from
from harness_core.command_kit.output import Output, Table, print_json, say, warn
from harness_core.display.safe import one_line
from harness_core.ports.presets import PRESETS

if TYPE_CHECKING:
    from harness_core.api.methods.accounts import AccountView
    from harness_core.models.ledger import AuditLine

_POOL = "Share the provider's new sessions with its other pooled accounts."
_STORE = "Let the service keep conversations, so that only what is new is sent."
_ACCOUNT = Argument("account")
_CHECK = Option("--check/--no-check", default=True, help="Try the key before saving it.")

command = MethodGroup(
    "accounts",
    "Sign in to model services. A key in the usual environment variable is already the account Default.",
    example=(
        "harness accounts add anthropic",
        "harness accounts add openai-chat --name lab --url https://models.example/v1 < key.txt",
        "harness accounts check",
    ),
    default="list",
    json=True,
    completions={"id": COMPLETIONS["account_id"]},
)


@command.method("accounts.list", example="harness accounts list --json")
def list_(accounts: list[AccountView]) -> Iterator[Output]:
    """Show the accounts and their health. A star marks those that new sessions get."""
    empty = "There are no accounts. Run: harness accounts add PROVIDER"
    yield Table(("NAME", "PROVIDER", "HEALTH", "ADDRESS"), list(map(_row, accounts)), empty)
    for account in accounts:
        if account.error:
            warn(one_line(f"{account.name} ({account.provider}): {account.error}"))


@command.command()
@click.argument("provider", shell_complete=names_from(lambda harness: PRESETS))
@click.option("--name", help="[default: the provider's]")
@click.option("--url", help="The server's address, if it is not the provider's own.")
@click.option("--no-key", is_flag=True, help="The server needs no key.")
@click.option("--pool", "pooled", is_flag=True, help=_POOL)
@click.option("--store", is_flag=True, help=_STORE)
@_CHECK.on("check")
@json_option
@click.pass_obj
def add(invocation: Invocation, /, provider: str, no_key: bool, as_json: bool, **options: Any) -> None:
    """Add an account. The key is asked for, or read from standard input.

    \b
      harness accounts add anthropic
      harness accounts add openai-chat --name lab --url https://models.example/v1 < key.txt
    """
    account = invocation.harness.accounts.add(provider, key=None if no_key else read_secret("Key"), **options)
    _report(account, "Added", as_json)
    if not account.preferred:
        warn(f"New sessions use another account. To use this one, pass --account {account.id}")


@command.command("sign-in")
@click.argument("account", shell_complete=names_from(COMPLETIONS["account_id"]))
@_CHECK.on("check")
@json_option
@click.pass_obj
def sign_in(invocation: Invocation, account: str, check: bool, as_json: bool) -> None:
    """Replace an account's key.

    \b
      harness accounts sign-in lab < key.txt
    """
    _report(invocation.harness.accounts.sign_in(account, read_secret("Key"), check=check), "Signed in to", as_json)


def _warn_if_unchecked(account: AccountView) -> None:
    if account.error:
        warn(f"It could not be checked: {one_line(account.error)}")


@command.method(
    "accounts.update",
    id=_ACCOUNT,
    pooled=Option("--pool/--no-pool", help=_POOL),
    store=Option("--store/--no-store", help=_STORE),
    after=_warn_if_unchecked,
    example="harness accounts update lab --pool",
)
def update(account: AccountView) -> Output:
    """Change how an account is used."""
    return _done("Updated", account)


@command.method("accounts.remove", id=_ACCOUNT, example="harness accounts remove lab")
def remove(_: None, id: str) -> Output:
    """Forget an account and its key."""
    return one_line(f"Removed {id}.")


@command.method(
    "accounts.check",
    id=_ACCOUNT,
    after=lambda accounts: int(any(account.error for account in accounts)),
    example=("harness accounts check", "harness accounts check lab"),
)
def check(accounts: list[AccountView]) -> Iterator[Output]:
    """Try one account or all, and show their limits. The exit status is 1 if any fails."""
    yield list_(accounts)
    for account in accounts:
        for name, value in account.limits.items():
            yield one_line(f"{account.name}: {name} = {value}")


@command.method(
    "accounts.audit",
    id=_ACCOUNT,
    limit=Option(type=click.IntRange(1), show_default=True),
    example="harness accounts audit lab --limit 20",
)
def audit(lines: list[AuditLine]) -> Output:
    """Show what happened to the accounts."""
    rows = [(line.at[:19], line.account_name, line.action, line.detail[:200]) for line in lines]
    return Table(("TIME (UTC)", "ACCOUNT", "ACTION", "DETAIL"), rows)


def _report(account: AccountView, done: str, as_json: bool) -> None:
    print_json(account) if as_json else say(_done(done, account))
    _warn_if_unchecked(account)


def _done(done: str, account: AccountView) -> str:
    return one_line(f"{done} {account.name} ({account.provider}).")


def _row(account: AccountView) -> tuple[str, ...]:
    name = account.name + " *" * account.preferred + " (pool)" * account.pooled
    health = f"{account.health} until {account.rests_until[11:19]} UTC" if account.rests_until else account.health
    return name, account.provider, health, account.url or ""
