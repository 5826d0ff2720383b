"""Plain commands, derived from the method table.

    @command.method("inbox.list", example="harness inbox list --json")
    def list_(items: list[ItemView]) -> Output:
        return Table(("ID", "TITLE"), [(item.id, item.title) for item in items], empty="The Inbox is empty.")

The method gives the command its name, arguments, options, types, defaults, help and `--json`. The function is the
renderer, which says only how a person is shown the result. A command that converses is written by hand, with click.
"""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import click
import msgspec

from harness_core.api.table import function_of
from harness_core.command_kit.invocation import Invocation
from harness_core.command_kit.options import (
    AGENT,
    COMPLETIONS,
    JSON,
    PROJECT,
    SCOPE,
    USER,
    Argument,
    Lister,
    Option,
    Parameter,
    names_from,
)
from harness_core.command_kit.output import Output, print_json, print_output
from harness_core.plugins.attachments import Scope

type RendererDecorator = Callable[[Callable[..., Output]], Callable[..., Output]]

_CALLERS = {"agent_id": AGENT, "project_id": PROJECT, "user_id": USER}
_ONLY_IN_PYTHON = ("self", "cwd", "launch", "cancel", "on_")


class MethodGroup(click.Group):
    """A group of commands, such as `harness inbox`, most of which are derived from methods.

    Alone it runs the command `default`, and with `json` it then takes `--json`. `completions` lists the values of a
    method's parameter, by its name. Each command is derived only when it is asked for, which loads its method.
    """

    def __init__(
        self,
        name: str,
        help: str,
        *,
        example: Sequence[str],
        default: str | None = None,
        json: bool = False,
        completions: Mapping[str, Lister] | None = None,
    ) -> None:
        super().__init__(
            name,
            help=_help(help, example),
            params=[JSON.build("as_json")] if json else [],
            callback=self._run_default,
            invoke_without_command=default is not None,
        )
        self._default = default
        self._completions = {**COMPLETIONS, **(completions or {})}
        self._derived: dict[str, MethodCommand] = {}

    def method[R: Callable[..., Output]](
        self,
        method: str,
        name: str | None = None,
        /,
        *,
        example: str | Sequence[str],
        help: str | None = None,
        json: bool = True,
        before: Callable[..., None] | None = None,
        after: Callable[..., int | None] | None = None,
        tool: Callable[..., tuple[str, dict[str, Any]] | None] | None = None,
        listing: str | None = None,
        **differences: object,
    ) -> Callable[[R], R]:
        """Derive a command from a method, with this function as its renderer. See `MethodCommand`."""

        def add(render: R) -> R:
            about = help or render.__doc__
            derived = MethodCommand(method, render, about, example, differences, json, before, after, tool, listing)
            self._derived[name or method.partition(".")[2]] = derived
            return render

        return add

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted([*self.commands, *self._derived])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self._derived:
            return self._derived[cmd_name].build(cmd_name, self._completions)
        return self.commands.get(cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.exceptions.NoSuchCommand:  # click would suggest only those that are written by hand
            raise click.exceptions.NoSuchCommand(args[0], None, self.list_commands(ctx), ctx) from None

    def _run_default(self, **given: bool) -> None:
        ctx = click.get_current_context()
        if self._default and ctx.invoked_subcommand is None:
            default = self.get_command(ctx, self._default)
            assert default
            ctx.invoke(default, **given)


@dataclass(frozen=True)
class MethodCommand:
    """A command that calls one method and prints its result.

    A parameter with no default is an argument, any other is an option, and a `scope` is `--agent` and `--project`.
    The functions here are also given, by name, any value of the command line that they ask for, and `harness`.
    """

    method: str
    render: Callable[..., Output]
    """It is given the result, unless that is printed as JSON."""
    help: str | None
    """The renderer's docstring, where the method's own does not suit the command line."""
    example: str | Sequence[str]
    differences: Mapping[str, object]
    """By parameter: an `Argument` or `Option` that says what differs, or any other value to pass every time."""
    json: bool
    """Whether there is a `--json`. A method that returns nothing has none."""
    before: Callable[..., None] | None
    """It is given the result before anything is printed, and may raise."""
    after: Callable[..., int | None] | None
    """It is given the result last, with `--json` too. It may warn, raise or return an exit status."""
    tool: Callable[..., tuple[str, dict[str, Any]] | None] | None
    """In an agent's shell: the name and arguments of the agent's tool to call instead."""
    listing: str | None
    """In an agent's shell: what to ask the session for instead."""

    def build(self, name: str, completions: Mapping[str, Lister]) -> click.Command:
        params: dict[str, click.Parameter] = {}
        for key, parameter in self._parameters.items():
            listed = {"shell_complete": names_from(completions[key])} if key in completions else {}
            params[key] = parameter.build(key, **_defaults(self._signature.parameters.get(key)), **listed)

        def run(**typed: Any) -> int | None:
            given = {key: typed[param.name] for key, param in params.items()}
            return self._run(click.get_current_context().obj, given)

        about = self.help or self._function.__doc__ or ""
        return click.Command(name, help=_help(about, self.example), params=[*params.values()], callback=run)

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return function_of(self.method)

    @cached_property
    def _signature(self) -> inspect.Signature:
        return _signature(self._function)

    @cached_property
    def _parameters(self) -> dict[str, Parameter]:
        """What the command line takes: the method's parameters, then a scope, the command's own, and `--json`."""
        taken, found = self._signature.parameters, dict[str, object]()
        for name, parameter in taken.items():
            if name == "scope" or name.startswith(_ONLY_IN_PYTHON):
                found[name] = None
            else:
                found[name] = Argument() if parameter.default is parameter.empty else _CALLERS.get(name, Option())
        if "scope" in taken:
            found |= SCOPE
        found |= self.differences
        if self.json and self._signature.return_annotation is not None:
            found["as_json"] = JSON
        return {name: one for name, one in found.items() if isinstance(one, Parameter)}

    def _run(self, invocation: Invocation, typed: dict[str, Any]) -> int | None:
        asks_session = invocation.in_session and bool(self.tool or self.listing)
        given = {**self.differences, **typed, "harness": None if asks_session else invocation.harness}
        for name, parameter in self._parameters.items():
            if parameter.read:
                given[name] = _call(parameter.read, given, given[name])
        as_json = typed.get("as_json", False)

        if asks_session and self.tool and (call := _call(self.tool, given)):
            invocation.call_tool(call[0], call[1], as_json)
            return None
        if asks_session and self.listing:
            result = msgspec.convert(invocation.ask_session(self.listing), self._signature.return_annotation)
        else:
            result = self._call_method(invocation, given)

        if self.before:
            _call(self.before, given, result)
        if as_json:
            print_json(result)
        else:
            print_output(_call(self.render, given, result))
        return _call(self.after, given, result) if self.after else None

    def _call_method(self, invocation: Invocation, given: dict[str, Any]) -> Any:
        arguments = {name: value for name, value in given.items() if name in self._signature.parameters}
        if "scope" in self._signature.parameters:
            arguments["scope"] = Scope(**{name: given[name] for name in Scope.__struct_fields__ if name in given})
        group = getattr(invocation.harness, self.method.partition(".")[0])
        return getattr(group, self._function.__name__)(**arguments)


def _defaults(parameter: inspect.Parameter | None) -> dict[str, Any]:
    """What a method's parameter tells click."""
    if parameter is None or parameter.default is parameter.empty:
        return {}
    types = get_args(parameter.annotation) or (parameter.annotation,)
    if bool in types:
        return {"default": parameter.default, "is_flag": True}
    return {"default": parameter.default, "type": next((kind for kind in (int, float) if kind in types), None)}


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """Annotations may name types that are imported only for the type checker."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def _call(function: Callable[..., Any], given: Mapping[str, Any], *first: object) -> Any:
    wanted = list(_signature(function).parameters)[len(first) :]
    return function(*first, **{name: given[name] for name in wanted})


def _help(about: str, example: str | Sequence[str]) -> str:
    lines = [example] if isinstance(example, str) else example
    return "\n".join([inspect.cleandoc(about), "", "\b", *(f"  {line}" for line in lines)])
