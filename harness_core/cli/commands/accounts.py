"""`harness accounts`."""

from typing import Any

import click

from harness_core.api.methods.accounts import AccountView
from harness_core.cli.given import read_secret
from harness_core.cli.invocation import Invocation, json_option
from harness_core.cli.output import print_json, print_table, say, warn
from harness_core.display.safe import one_line

_check_option = click.option("--check/--no-check", default=True, help="Try the key before saving it.")
_POOL = "Share the provider's new sessions with its other pooled accounts."
_STORE = "Let the service keep conversations, so that only what is new is sent."


@click.group("accounts", invoke_without_command=True)
@json_option
@click.pass_context
def command(ctx: click.Context, as_json: bool) -> None:
    """Sign in to model services. A key in the usual environment variable is already the account Default.

    \b
      harness accounts add anthropic
      harness accounts add openai-chat --name lab --url https://models.example/v1 < key.txt
      harness accounts check
    """
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_, as_json=as_json)


@command.command("list")
@json_option
@click.pass_obj
def list_(invocation: Invocation, as_json: bool) -> None:
    """Show the accounts and their health. A star marks those that new sessions get.

    \b
      harness accounts list --json
    """
    _show(invocation.harness.accounts.list(), as_json)


@command.command()
@click.argument("provider")
@click.option("--name", help="[default: the provider's]")
@click.option("--url", help="The server's address, if it is not the provider's own.")
@click.option("--no-key", is_flag=True, help="The server needs no key.")
@click.option("--pool", "pooled", is_flag=True, help=_POOL)
@click.option("--store", is_flag=True, help=_STORE)
@_check_option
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
@click.argument("account")
@_check_option
@json_option
@click.pass_obj
def sign_in(invocation: Invocation, account: str, check: bool, as_json: bool) -> None:
    """Replace an account's key.

    \b
      harness accounts sign-in lab < key.txt
    """
    _report(invocation.harness.accounts.sign_in(account, read_secret("Key"), check=check), "Signed in to", as_json)


@command.command()
@click.argument("account")
@click.option("--pool/--no-pool", "pooled", default=None, help=_POOL)
@click.option("--store/--no-store", default=None, help=_STORE)
@json_option
@click.pass_obj
def update(invocation: Invocation, /, account: str, as_json: bool, **choices: Any) -> None:
    """Change how an account is used.

    \b
      harness accounts update lab --pool
    """
    _report(invocation.harness.accounts.update(account, **choices), "Updated", as_json)


@command.command()
@click.argument("account")
@click.pass_obj
def remove(invocation: Invocation, account: str) -> None:
    """Forget an account and its key.

    \b
      harness accounts remove lab
    """
    invocation.harness.accounts.remove(account)
    say(one_line(f"Removed {account}."))


@command.command()
@click.argument("account", required=False)
@json_option
@click.pass_obj
def check(invocation: Invocation, account: str | None, as_json: bool) -> int:
    """Try one account or all, and show their limits. The exit status is 1 if any fails.

    \b
      harness accounts check
      harness accounts check lab
    """
    accounts = invocation.harness.accounts.check(account)
    _show(accounts, as_json)
    for view in () if as_json else accounts:
        for name, value in view.limits.items():
            say(one_line(f"{view.name}: {name} = {value}"))
    return int(any(view.error for view in accounts))


@command.command()
@click.argument("account", required=False)
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True)
@json_option
@click.pass_obj
def audit(invocation: Invocation, account: str | None, limit: int, as_json: bool) -> None:
    """Show what happened to the accounts.

    \b
      harness accounts audit lab --limit 20
    """
    lines = invocation.harness.accounts.audit(account, limit)
    rows = [(line.at[:19], line.account_name, line.action, line.detail[:200]) for line in lines]
    print_json(lines) if as_json else print_table(("TIME (UTC)", "ACCOUNT", "ACTION", "DETAIL"), rows)


def _report(account: AccountView, done: str, as_json: bool) -> None:
    print_json(account) if as_json else say(one_line(f"{done} {account.name} ({account.provider})."))
    if account.error:
        warn(f"It could not be checked: {one_line(account.error)}")


def _show(accounts: list[AccountView], as_json: bool) -> None:
    if as_json:
        return print_json(accounts)
    if not accounts:
        return say("There are no accounts. Run: harness accounts add PROVIDER")
    print_table(("NAME", "PROVIDER", "HEALTH", "ADDRESS"), list(map(_row, accounts)))
    for account in accounts:
        if account.error:
            warn(one_line(f"{account.name} ({account.provider}): {account.error}"))
    return None


def _row(account: AccountView) -> tuple[str, ...]:
    name = account.name + " *" * account.preferred + " (pool)" * account.pooled
    health = f"{account.health} until {account.rests_until[11:19]} UTC" if account.rests_until else account.health
    return name, account.provider, health, account.url or ""
