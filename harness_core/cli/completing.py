"""What the shell completes beyond commands and options: ids, and file names. No third-party code runs."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem

from harness_core.errors import HarnessError

if TYPE_CHECKING:
    from harness_core.api.harness import Harness

_Lister = Callable[["Harness"], Iterable[str]]


def _plugins(harness: Harness) -> list[str]:
    return [plugin.id for plugin in harness.plugins.list()]


def _switches(harness: Harness) -> list[str]:
    return [id for one in harness.plugins.list() for id in (one.id, *(item.id for item in one.contributions))]


def _sessions(harness: Harness) -> list[str]:
    return [session.id for session in harness.sessions.list()]


def _accounts(harness: Harness) -> list[str]:
    return [account.name for account in harness.accounts.list()]


def _methods(harness: Harness) -> Iterable[str]:
    from harness_core.api.table import all_methods

    return all_methods()


def _providers(harness: Harness) -> Iterable[str]:
    from harness_core.ports.presets import PRESETS

    return PRESETS


_LISTERS: dict[str, _Lister] = {
    r"plugins (attach|detach|inherit) id": _switches,
    r"plugins \w+ id": _plugins,
    r"sessions \w+ id|.* session_id": _sessions,
    r"accounts \S+ account|.* account_id": _accounts,
    r"(accounts add|models list) provider": _providers,
    r"call method": _methods,
    r"approvals remove id": lambda harness: (one.id for one in harness.approvals.list()),
    r"apps (?!add)\w+ name": lambda harness: (one.name for one in harness.apps.list()),
    r"history show id": lambda harness: (one.id for one in harness.history.list()),
    r"inbox \w+ id": lambda harness: (one.id for one in harness.inbox.list()),
    r"memory forget path": lambda harness: (one.path for one in harness.memory.list()),
    r"secrets \w+ name": lambda harness: (one.name for one in harness.secrets.list()),
    r"skills \w+ name": lambda harness: (one.id for one in harness.skills.list(kind=None)),
    r"wiki \w+ path": lambda harness: harness.wiki.list(),
}
"""By a pattern for the command's words and then the parameter's name."""

_PLAIN = re.compile(r"[\w./:@+-]+")
"""A shell puts a completion on the command line unquoted, and some of these names are strangers'."""


def teach(command: click.Command, words: str) -> None:
    """Give each parameter of a command and of those below it its completions."""
    for name, below in getattr(command, "commands", {}).items():
        teach(below, f"{words} {name}")
    for one in command.params:
        lister = next((found for key, found in _LISTERS.items() if re.fullmatch(key, f"{words} {one.name}")), None)
        if lister:
            vars(one)["shell_complete"] = partial(_listed, lister)
        elif one.name in ("source", "file", "folder") or re.search("DIR|FILE", one.metavar or ""):
            vars(one)["shell_complete"] = lambda ctx, typed: [CompletionItem(typed, type="file")]


def _listed(lister: _Lister, ctx: click.Context, typed: str) -> list[CompletionItem]:
    invocation, given = ctx.obj, ctx.find_root().params
    invocation.data, invocation.state = given["data"], given["state"]
    try:
        names = dict.fromkeys(lister(invocation.harness))
    except HarnessError, OSError:
        return []
    return [CompletionItem(name) for name in names if name.startswith(typed) and _PLAIN.fullmatch(name)]
