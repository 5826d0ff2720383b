"""The entry point: global options, lazy subcommands, and errors without tracebacks."""

import io
import os
import re
import signal
import sys
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from shlex import quote

import click

from harness_core.api.discovery import in_features
from harness_core.command_kit.invocation import Invocation
from harness_core.command_kit.output import at_terminal, warn
from harness_core.errors import HarnessError, not_unicode
from harness_core.storage.names import modules_in


def _modules() -> dict[str, str]:
    """The module of each command: the harness's own, and each feature's `commands.py`."""
    own = {name: f"harness_core.cli.commands.{name}" for name in modules_in(Path(__file__).with_name("commands"))}
    return {**own, **in_features("commands")}


class _Commands(click.Group):
    """The top group, which imports a command's module only when that is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_modules())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(_modules()[cmd_name]).command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """An option or a prompt is the terminal's. One plain word is more likely a mistyped command than a prompt."""
        if args[0].startswith("-") or (at_terminal() and not re.fullmatch(r"[\w.-]*", args[0], re.ASCII)):
            return "terminal", self.get_command(ctx, "terminal"), args
        try:
            return super().resolve_command(ctx, args)
        except click.exceptions.NoSuchCommand:
            if line := _plugin_command(ctx, args):
                return "run", self.get_command(ctx, "run"), [line]
            hint = f"No such command {args[0]!r}. For one turn, run: harness run PROMPT" if " " in args[0] else None
            raise click.exceptions.NoSuchCommand(args[0], hint, self.list_commands(ctx), ctx) from None


def _plugin_command(ctx: click.Context, words: list[str]) -> str | None:
    """`NAME WORD…` as the line `/NAME WORD…`, if a plugin that is switched on has that command."""
    invocation: Invocation = ctx.obj
    name, args = words[0].removeprefix("/"), words[1:]
    if invocation.in_session or " " in name:
        return None
    if not any(view.kind == "command" and view.name == name for view in invocation.harness.commands.list()):
        return None
    return " ".join([f"/{name}", *(quote(word) if len(args) > 1 and word.split() != [word] else word for word in args)])


def _keep(ctx: click.Context, option: click.Parameter, value: object) -> None:
    """As soon as it is read, since finding a plugin's command and completing a word need the harness too."""
    setattr(ctx.obj, option.name or "", value)


_global_option = partial(click.option, expose_value=False, callback=_keep)


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "ignore_unknown_options": True},
)
@_global_option("--data", metavar="DIR", help="Where settings, sessions and memory are kept.")
@_global_option("--state", metavar="DIR", help="Where trust, approvals and secrets are kept.")
@_global_option("--debug", is_flag=True, help="Show tracebacks.")
@click.version_option(package_name="harness-host")
@click.pass_context
def cli(ctx: click.Context) -> None:
    """An agent harness where you can install a stranger's plugin without fear.

    Run `harness` to work with the agent in this folder, `harness "Find the bug"` to start with a message, or
    `harness -c` to continue the last session.

    \b
      harness
      harness run "Summarise README.md"
      harness demo

    HARNESS_HOME moves --data and --state together. A command that a plugin adds as /NAME also works as `harness NAME`.
    """
    if ctx.invoked_subcommand is None:
        if not at_terminal():
            raise click.exceptions.NoArgsIsHelpError(ctx)
        from harness_core.cli.commands.terminal import command

        command.main([], "harness terminal", obj=ctx.obj, standalone_mode=False)


def main() -> int:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if its parent ignored that, no exit status could be read
    _mend_streams()
    invocation = Invocation()
    try:
        with closing(invocation):
            return _dispatch(invocation, sys.argv[1:])
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort, KeyboardInterrupt:
        return 130
    except Exception as error:
        if invocation.debug:
            raise
        return _report(not_unicode(error) if isinstance(error, UnicodeEncodeError) else error)


def _mend_streams() -> None:
    """One that was closed leads nowhere, and a character that the locale lacks is spelt out."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _report(error: Exception) -> int:
    expected = isinstance(error, HarnessError | OSError)
    with suppress(OSError):  # standard error may be what failed
        warn(f"Error: {error}" if expected else f"Unexpected error: {error!r}\nFor a traceback, run: harness --debug …")
    return error.exit_status if isinstance(error, HarnessError) else 1


def _dispatch(invocation: Invocation, words: list[str]) -> int:
    """The global options may follow the command too."""
    try:
        status = cli.main(words, prog_name="harness", obj=invocation, standalone_mode=False)
    except click.NoSuchOption as error:
        if (name := error.option_name) not in ("--data", "--state", "--debug"):
            raise
        places = [index for index, word in enumerate(words) if word.partition("=")[0] == name]
        start = places[0]
        end = start + (1 if name == "--debug" or "=" in words[start] else 2)
        if len(places) > 1 or end > len(words):
            raise
        return _dispatch(invocation, words[start:end] + words[:start] + words[end:])
    return status if isinstance(status, int) else 0
