"""`harness accounts`."""

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from harness_core.command_kit.derived import MethodGroup
from harness_core.command_kit.inputs import read_secret, read_text
from harness_core.command_kit.invocation import Invocation
from harness_core.command_kit.options import COMPLETIONS, Argument, Option, json_option, names_from
from harness_core.command_kit.output import Output, Table, report, warn
from harness_core.display.amounts import local_time, shortened
from harness_core.display.safe import one_line
from harness_core.errors import UsageError
from harness_core.models.accounts import headers_in
from harness_core.ports.presets import PRESETS

if TYPE_CHECKING:
    from harness_core.api.methods.accounts import AccountView
    from harness_core.models.ledger import AuditLine


def _headers(given: Sequence[str]) -> dict[str, str]:
    texts = [read_text(one[1:], 1 << 20) if one.startswith("@") else one for one in given]
    return headers_in(line for text in texts for line in text.splitlines())


def _query(given: Sequence[str]) -> dict[str, str]:
    pairs = [one.partition("=") for one in given]
    if not all(equals for _, equals, _ in pairs):
        raise UsageError("A query must be written as NAME=VALUE.")
    return {name: value for name, _, value in pairs}


_POOL = "Share the provider's new sessions with its other pooled accounts."
_STORE = "Let the service keep conversations, so that only what is new is sent."
_BEARER = "Send the key as a bearer token, in Authorization."
_ACCOUNT = Argument("account")
_HEADERS = Option(
    "--header",
    multiple=True,
    metavar="'NAME: VALUE'",
    callback=lambda ctx, parameter, given: _headers(given),
    help="Send this with every request. @FILE reads lines of them, which keeps a secret off the command line.",
)
_QUERY = Option(
    "--query",
    multiple=True,
    metavar="NAME=VALUE",
    callback=lambda ctx, parameter, given: _query(given),
    help="Add this to every request's address.",
)
_KEY_COMMAND = Option("--key-command", metavar="COMMAND", help="A shell command that prints a fresh key.")
_CHECK = Option("--check/--no-check", default=True, help="Try the key before saving it.")

command = MethodGroup(
    "accounts",
    "Sign in to model services. A key in the usual environment variable is already the account Default.",
    example=(
        "harness accounts add anthropic",
        "harness accounts login openrouter",
        "harness accounts add openai-chat --name lab --url https://models.example/v1 < key.txt",
        "harness accounts check --deep",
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
@click.option("--no-key", is_flag=True, help="The server needs none, or the cloud's own credentials are used.")
@_KEY_COMMAND.on("key_command")
@click.option("--bearer", is_flag=True, help=_BEARER)
@_HEADERS.on("headers")
@_QUERY.on("query")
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
      harness accounts add anthropic --url https://gateway.example --bearer --key-command 'vault-token'
      harness accounts add bedrock --no-key
    """
    is_cloud = (preset := PRESETS.get(provider.lower())) and preset.is_cloud
    prompt = "Key, or nothing for the cloud's own credentials" if is_cloud else "Key"
    key = None if no_key or options["key_command"] else read_secret(prompt)
    _report_new(invocation.harness.accounts.add(provider, key=key, **options), "Added", as_json)


@command.command()
@click.argument("provider")
@click.option("--name", help="The account to make, or to log in again. [default: the provider's]")
@click.option("--url", help="The server's address, if it is not the provider's own.")
@click.option("--device", is_flag=True, help="Type a code on another device.")
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
@click.option("--paste", is_flag=True, help="The browser is on another machine: paste the address that it ends at.")
@click.option("--pool", "pooled", is_flag=True, help=_POOL)
@json_option
@click.pass_obj
def login(
    invocation: Invocation, /, provider: str, no_browser: bool, paste: bool, as_json: bool, **options: Any
) -> None:
    """Log in with a browser or a device code, if the provider offers that.

    \b
      harness accounts login openrouter
      harness accounts login openrouter --paste
    """
    from harness_core.sandbox import browser

    def show(url: str, code: str | None) -> None:
        warn(one_line(f"Open {url} and enter the code {code}" if code else f"Open {url}"))
        if not (no_browser or paste or code):
            browser.open_page(url)

    def read() -> str:
        warn("The browser will end at a page that does not load. Paste that page's address here.")
        return sys.stdin.readline(1 << 16)

    account = invocation.harness.accounts.login(provider, on_url=show, on_paste=read if paste else None, **options)
    _report_new(account, "Logged in to", as_json)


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
    headers=_HEADERS,
    query=_QUERY,
    bearer=Option("--bearer/--no-bearer", help=_BEARER),
    key_command=_KEY_COMMAND,
    pooled=Option("--pool/--no-pool", help=_POOL),
    store=Option("--store/--no-store", help=_STORE),
    after=_warn_if_unchecked,
    example=("harness accounts update lab --pool", "harness accounts update lab --header 'X-Team: search'"),
)
def update(account: AccountView) -> Output:
    """Change how an account is used. A header or a query with an empty value is taken away."""
    return _done("Updated", account)


@command.method("accounts.remove", id=_ACCOUNT, example="harness accounts remove lab")
def remove(_: None, id: str) -> Output:
    """Forget an account and its key."""
    return one_line(f"Removed {id}.")


@command.method(
    "accounts.check",
    id=_ACCOUNT,
    deep=Option(help="Also make five tiny requests: a tool call, its result, a second turn, an image and reasoning."),
    model=Option("--model", "-m", metavar="NAME", help="The model for --deep. [default: yours, or else a small one]"),
    after=lambda accounts: int(any(map(_has_failed, accounts))),
    example=("harness accounts check", "harness accounts check lab --deep"),
)
def check(accounts: list[AccountView]) -> Iterator[Output]:
    """Try one account or all, and show their limits. The exit status is 1 if any fails."""
    yield list_(accounts)
    for account in accounts:
        for name, value in account.limits.items():
            yield one_line(f"{account.name}: {name} = {value}")
    for account in accounts:
        if account.probes:
            yield "\n" + one_line(f"{account.name}, with {account.model}")
        for probe in account.probes:
            yield f"  {probe.name:12} {probe.outcome:8} {probe.seconds:4.1f} s  {one_line(probe.detail)}".rstrip()


@command.method(
    "accounts.audit",
    id=_ACCOUNT,
    limit=Option(type=click.IntRange(1), show_default=True),
    example="harness accounts audit lab --limit 20",
)
def audit(lines: list[AuditLine]) -> Output:
    """Show what happened to the accounts."""
    rows = [(local_time(line.at), line.account_name, line.action, shortened(line.detail, 200)) for line in lines]
    return Table(("TIME", "ACCOUNT", "ACTION", "DETAIL"), rows)


def _report(account: AccountView, done: str, as_json: bool) -> None:
    report(account, _done(done, account), as_json)
    _warn_if_unchecked(account)


def _report_new(account: AccountView, done: str, as_json: bool) -> None:
    _report(account, done, as_json)
    if not account.preferred:
        warn(f"New sessions use another account. To use this one, pass --account {account.id}")


def _has_failed(account: AccountView) -> bool:
    return bool(account.error) or any(probe.outcome == "failed" for probe in account.probes)


def _done(done: str, account: AccountView) -> str:
    return one_line(f"{done} {account.name} ({account.provider}).")


def _row(account: AccountView) -> tuple[str, ...]:
    name = account.name + " *" * account.preferred + " (pool)" * account.pooled
    health = f"{account.health} until {account.rests_until[11:19]} UTC" if account.rests_until else account.health
    return name, account.provider, health, account.url or ""
