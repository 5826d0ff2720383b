"""Lets the model put a question to the person."""

from collections.abc import Sequence

from hookspecs import Context, RegisterTool, ToolError, hookimpl


def ask_user(ctx: Context, question: str, options: Sequence[str] = ()) -> str:
    """Ask the person for a decision or a fact that you cannot find out. With options, they pick one."""
    if not ctx.interactive:
        raise ToolError("Nobody is there to answer. Use your best judgement, and say what you assumed.")
    answer = ctx.select(question, options) if options else ctx.input(question)
    return answer or "The person gave no answer."


@hookimpl
def register_tools(register: RegisterTool) -> None:
    register(ask_user, available=lambda ctx: ctx.interactive)
