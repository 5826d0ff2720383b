"""Arguments and options: how to describe one, those that several commands share, and what the shell completes."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import click

from harness_core.command_kit.inputs import read_object
from harness_core.command_kit.invocation import Invocation
from harness_core.errors import HarnessError, NotFound
from harness_core.storage.roots import given_path
from harness_core.storage.walk import repository_of
from hookspecs import Caller

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from harness_core.api.harness import Harness

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

type Lister = Callable[[Harness], Iterable[str]]
"""Lists the names that a parameter can take. It must run no third-party code."""

COMPLETIONS: Mapping[str, Lister] = {
    "session_id": lambda harness: (session.id for session in harness.sessions.list()),
    "account_id": lambda harness: (account.name for account in harness.accounts.list()),
}

_SAFE_UNQUOTED = r"[\w./:@+-]+"
"""A shell puts a completion on the command line unquoted, and some of these names are strangers'."""


def names_from(lister: Lister) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """A `shell_complete` for click."""

    def complete(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        try:
            names = dict.fromkeys(lister(ctx.obj.harness))
        except HarnessError, OSError:
            return []
        return [name for name in names if name.startswith(typed) and re.fullmatch(_SAFE_UNQUOTED, name)]

    return complete


def file_names(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    """A `shell_complete` that leaves it to the shell."""
    from click.shell_completion import CompletionItem

    return [CompletionItem(typed, type="file")]


class Parameter:
    """How a method's parameter is typed on the command line, as far as the method does not say.

    `names` and `settings` are click's. `read` turns what was typed into what the method takes.
    """

    def __init__(self, *names: str, read: Callable[..., object] | None = None, **settings: Any) -> None:
        self.names = names
        self.read = read
        self.settings = settings

    def build(self, name: str, **defaults: Any) -> click.Parameter:
        """Click's form of it, for the parameter `name`."""
        raise NotImplementedError


class Argument(Parameter):
    """A positional argument. `plugin_id` is shown as ID, unless it is given a name."""

    def build(self, name: str, **defaults: Any) -> click.Parameter:
        settings = defaults | self.settings
        if settings.get("nargs") == -1:
            settings.pop("default", None)
        required = "default" not in settings and "nargs" not in settings
        shown = self.names or ["id" if name.endswith("_id") else name]
        return click.Argument(shown, **{"required": required, **settings})


class Option(Parameter):
    """An option. `agent_id` is `--agent ID`, unless it is given names."""

    def build(self, name: str, **defaults: Any) -> click.Parameter:
        flags = self.names or ["--" + name.removesuffix("_id").replace("_", "-")]
        metavar: dict[str, Any] = {"metavar": "ID"} if name.endswith("_id") else {}
        return click.Option([*flags, name], **(metavar | defaults | self.settings))

    def on(self, name: str) -> Decorator:
        """A decorator that gives it to a command that is written by hand."""
        return click.option(*self.names, name, **self.settings)


def resolve_project(ctx: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    """A `callback` for click: a path stands for its repository, which is how a turn there names its project."""
    if value is None or not re.match(r"(\.\.?|~|)/|(\.\.?|~)$", value):
        return value
    if (folder := given_path(value)).is_dir() and (repository := repository_of(folder)):
        return str(repository)
    if value.startswith("/"):  # an application's own id, or a repository that is gone
        return value
    raise click.BadParameter(f"{folder} is not in a git repository")


JSON = Option("--json", is_flag=True, help="Print JSON.")
AGENT = Option("--agent", metavar="ID", help="As this agent. Each id has its own memory, sessions and plugins.")
USER = Option("--user", metavar="ID", help="As this user of your application.")
PROJECT = Option(
    "--project",
    metavar="ID",
    callback=resolve_project,
    help="The project: a repository's path, or your application's id for it. [default: the repository here]",
)
SCOPE = {
    "agent_id": Option("--agent", metavar="ID", help="Only for this agent."),
    "project_id": Option(
        "--project", metavar="ID", callback=resolve_project, help="Only in this project; '.' is the repository here."
    ),
}
"""Where a change applies. With neither, that is everywhere."""
MODEL = Option("--model", "-m", metavar="PROVIDER:NAME", help="[default: see `harness models default`]")
MODE = Option(
    "--mode",
    type=click.Choice(["ask", "auto", "plan"], case_sensitive=False),
    help="auto edits and runs sandboxed commands without asking; plan changes nothing. [default: ask]",
)
QUERY = Argument(nargs=-1, required=True, read=" ".join)
LIMIT = Option("--limit", "-n", type=click.IntRange(1), default=10, show_default=True, metavar="N")
OUTPUT_SCHEMA = Option(
    "--output-schema",
    metavar="FILE",
    callback=lambda ctx, parameter, file: None if file is None else read_object(file),
    shell_complete=file_names,
    help="Have the answer be JSON that fits this JSON Schema.",
)
AS_AGENT = Option("--agent", metavar="ID", help="Use this agent's own memory and history.")


def _together(*options: Decorator) -> Decorator:
    def add(function: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            function = option(function)
        return function

    return add


json_option = JSON.on("as_json")
locked_option = click.option(
    "--locked", metavar="FILE", shell_complete=file_names, help="Run exactly the plugins of this lock file, or fail."
)
dirs_option = click.option(
    "--dir", "dirs", metavar="PATH", multiple=True, help="Let commands read and write this folder too."
)
caller_options = _together(AGENT.on("agent_id"), PROJECT.on("project_id"))
product_options = _together(
    click.option("--name", default="harness", help="Your product's name, as the model is told it."),
    click.option(
        "--builtins",
        type=click.Path(exists=True, file_okay=False),
        multiple=True,
        help="A folder with skills/, prompts/ and rules/.",
    ),
)
plugin_options = _together(
    click.option(
        "--plugin",
        "plugins",
        metavar="DIR",
        shell_complete=file_names,
        multiple=True,
        help="Trust and use the plugin in this folder, for this run only.",
    ),
    locked_option,
)
turn_options = _together(
    MODEL.on("model"),
    click.option(
        "--reasoning",
        metavar="LEVEL",
        help="How hard to think: none, minimal, low, medium, high, xhigh, max, or a number of tokens.",
    ),
    click.option(
        "--account",
        "account_id",
        metavar="NAME",
        shell_complete=names_from(COMPLETIONS["account_id"]),
        help="Use this account, from now on in this session.",
    ),
    click.option(
        "--session",
        "session_id",
        metavar="ID",
        shell_complete=names_from(COMPLETIONS["session_id"]),
        help="Continue this session, or start it.",
    ),
    click.option(
        "--continue", "-c", "latest", is_flag=True, help="Continue the latest session of this folder and agent."
    ),
    caller_options,
    dirs_option,
    MODE.on("mode"),
    click.option("--system", metavar="TEXT", help="Replace the opening of the system prompt."),
    click.option("--tools", metavar="NAME,…", multiple=True, help="Give the model only these tools; '' gives none."),
    click.option("--allow", metavar="RULE", multiple=True, help="Approve TOOL or TOOL(PATTERN) for this run."),
    click.option("--deny", metavar="RULE", multiple=True, help="Refuse TOOL or TOOL(PATTERN) for this run."),
    click.option("--unattended", is_flag=True, help="Never ask, and skip plugins not attached with --unattended."),
    click.option(
        "--attach",
        "attachments",
        metavar="FILE",
        shell_complete=file_names,
        multiple=True,
        help="Send a file, an image or a URL with the prompt.",
    ),
    click.option("--timeout", type=float, metavar="S", help="Stop a turn after this many seconds."),
    click.option("--max-requests", type=click.IntRange(1), metavar="N", help="Stop a turn after N model requests."),
)


def run_arguments(
    invocation: Invocation,
    /,
    agent_id: str | None,
    project_id: str | None,
    latest: bool,
    user_id: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """The `turn_options`, as `sessions.run` takes them."""
    if latest and not options["session_id"]:
        options["session_id"] = _latest(invocation, agent_id, user_id)
    lists = options["tools"]
    options["tools"] = [name for names in lists for name in names.replace(",", " ").split()] if lists else None
    if (system := options.pop("system")) is not None:
        from harness_core.agent.prompt.sections import SYSTEM, Launch, Section

        options["launch"] = Launch((Section(SYSTEM, system, "Who you are", dynamic=True),))
    return options | {"cwd": ".", "caller": Caller(agent_id=agent_id, project_id=project_id, user_id=user_id)}


def check_now(arguments: dict[str, Any]) -> dict[str, Any]:
    """Raise at the start of a face that stays open, for a mistake that would keep each of its turns from starting."""
    from harness_core.agent.request import added_folder, as_attachment, as_reasoning, check_timeout
    from harness_core.agent.tools.rules import Rule

    for rule in (*arguments["allow"], *arguments["deny"]):
        Rule.parse(rule)
    for folder in arguments["dirs"]:
        added_folder(folder)
    check_timeout(arguments.get("timeout"))
    as_reasoning(arguments.get("reasoning"))
    files = (as_attachment(given).path for given in arguments.get("attachments", ()))
    for path in filter(None, (*arguments.get("plugins", ()), arguments["locked"], *files)):
        if not given_path(path).exists():
            raise NotFound(f"There is no file or folder {path}.")
    return arguments


def _latest(invocation: Invocation, agent_id: str | None, user_id: str | None) -> str:
    for session in invocation.harness.sessions.list(".", agent_id=agent_id):
        if (session.caller.agent_id, session.caller.user_id) == (agent_id, user_id):
            return session.id
    raise NotFound("This folder has no session to continue.", "Run: harness sessions list --all")
