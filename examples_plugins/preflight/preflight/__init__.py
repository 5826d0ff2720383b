"""Before a turn ends, the files that it wrote or edited go past every check. Other plugins add checks."""

import re

from hookspecs import Context, Continue, RegisterHook, ToolCall, ToolResult, Turn, hookimpl


def preflight_file(path: str, text: str) -> list[str] | None:
    """What is wrong with a file that the agent has changed."""


@hookimpl
def register_hooks(register: RegisterHook) -> None:
    register(preflight_file)


@hookimpl(specname="preflight_file")  # a plugin may implement its own hook
def conflict_markers(text: str) -> list[str] | None:
    return ["it has the markers of a merge conflict"] if re.search(r"^<{7} ", text, re.MULTILINE) else None


@hookimpl(tools=["write", "edit"], on_error="continue")
def tool_result(call: ToolCall, result: ToolResult, ctx: Context) -> None:
    if not result.is_error:
        ctx.state["changed"] = sorted({*ctx.state.get("changed", ()), call.args["path"]})


@hookimpl
def turn_ending(turn: Turn, ctx: Context) -> Continue | None:
    problems = []
    for path in ctx.state.pop("changed", ()):  # a file that the model mends is noted, and so checked, again
        if (file := (ctx.cwd / path).resolve()).is_relative_to(ctx.cwd) and file.is_file():
            for some in ctx.hooks.preflight_file(path=path, text=file.read_text(errors="replace")):
                problems += [f"- {path}: {problem}" for problem in some]
    return Continue("\n".join(["Mend these, or say why they should stay:", *problems])) if problems else None


@hookimpl
def child_ending(turn: Turn, ctx: Context) -> Continue | None:
    """A subagent mends its own files, while it still knows them."""
    return turn_ending(turn, ctx)
