"""The `register` argument of each registration hook.

These hooks fire when the plugin loads, and if one fails the plugin does not load. Call `register` once for each thing
that you add. What is registered is cached until the plugin's code or settings change, so it should depend on nothing
else. Any function that you register may take `ctx`, and be `async def`.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

from hookspecs.models import ModelInfo, SignIn

Effect = Literal["none", "read", "write", "execute", "network"]


class RegisterTool(Protocol):
    def __call__(
        self,
        function: Callable[..., Any],
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        schema: dict[str, Any] | None = None,
        timeout: float | None = None,
        effect: Effect = "none",
        subject: str | None = None,
        concurrent: bool = False,
        max_result: int | None = None,
        keep: str | None = None,
        replaces: bool = False,
        available: Callable[..., bool] | None = None,
        preview: Callable[..., str | None] | None = None,
    ) -> None:
        """Offer a function to the model. It returns text, a `ToolResult`, or any value that has a JSON form.

        The name, description and schema come from the function unless given; describe a parameter in the
        docstring or with `Annotated[str, "…"]`. A later hook or command may call `register` again, to add a tool
        for that session's next turns.

        `timeout` is in seconds, ten minutes by default. `subject` is the argument that the pattern of a rule
        `TOOL(PATTERN)` is matched on, by default the first one. Neighbouring calls to `concurrent` tools run side by
        side.

        `effect` tells the gate what a tool of the harness or the application does: its subject is a path for "read"
        and "write" and a shell command for "execute". A third-party tool needs approval in any case.

        If a result is longer than `max_result` characters (1,000 to 200,000) after the `tool_result` hooks, the model
        gets both ends and the path of a file with all of it. A result that starts with the text given as `keep`
        survives compaction, unless a later one has the same first line.

        With `replaces`, it stands in for the built-in tool of its name, and the plugin becomes a guard.

        Two options are only for the harness and the application. `available()` is asked as each turn starts, and if it
        says no the tool is not offered. `preview` takes the tool's arguments, changes nothing, and gives the hunks of
        a unified diff to show a person who is asked to approve the call.
        """


class RegisterCommand(Protocol):
    def __call__(
        self, function: Callable[..., Any], /, *, name: str | None = None, description: str | None = None
    ) -> None:
        """Add `/name args`. The function may take `args`, the rest of the line.

        It returns a text to show, `Continue(message)` to send the model a prompt, or None.
        """


class RegisterSection(Protocol):
    def __call__(
        self,
        content: str | Callable[..., Any],
        /,
        *,
        id: str | None = None,
        title: str = "",
        order: int = 70,
        budget: int | None = None,
        dynamic: bool = False,
        tools: Sequence[str] | None = None,
        each_step: bool = True,
    ) -> None:
        """Add a text, or a function that gives one or None, to the system prompt. `budget` is in tokens.

        A text needs an `id`; that of a function is its name. A section is fixed when its session starts, unless it is
        `dynamic`: then it is asked for after each step or, without `each_step`, once in a turn. With `tools`, it is
        sent only while one of them is offered.
        """


class RegisterModel(Protocol):
    def __call__(
        self,
        stream: Callable[..., Any],
        /,
        *,
        name: str,
        describe: Callable[..., ModelInfo] | None = None,
        models: Callable[..., list[ModelInfo]] | None = None,
        sign_in: SignIn | None = None,
    ) -> None:
        """Serve the models `name:…`. `stream(request)` takes a `ModelRequest` and yields `Chunk`s.

        `describe(model)`, which may also take `account`, says what is known of one of them, and `models(account)`
        lists them. With `sign_in`, a person can run `harness accounts login name`.
        """


class RegisterHook(Protocol):
    def __call__(self, function: Callable[..., Any], /, *, name: str | None = None, strict: bool = False) -> None:
        """Declare a hook by a function's name and parameters. The function itself is never called.

        Plugins implement it with `@hookimpl`, and `ctx.hooks.NAME(…)` calls them. One that fails is left out of the
        results, with a notice. If the hook is `strict`, the call raises `ToolError` instead, unless that
        implementation has `on_error="continue"`. It also raises if an attached plugin that `extends` yours cannot run.
        """
