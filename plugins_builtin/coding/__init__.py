"""The tools for working in a folder.

They are registered in groups, in the order of the hooks' names, so a call imports no group that follows its own.
"""

from hookspecs import Ask, Context, Host, RegisterSection, RegisterTool, ToolCall, ToolResult, hookimpl
from plugins_builtin.coding import prompt
from plugins_builtin.coding.seen import Seen


@hookimpl(specname="register_tools")
def register_reading(register: RegisterTool) -> None:
    from plugins_builtin.coding import reading

    register(reading.read, effect="read")


@hookimpl(specname="register_tools")
def register_rewriting(register: RegisterTool) -> None:
    from plugins_builtin.coding import writing

    register(writing.write, effect="write", preview=writing.preview_write)
    register(writing.edit, effect="write", preview=writing.preview_edit)


@hookimpl(specname="register_tools")
def register_running(register: RegisterTool) -> None:
    from plugins_builtin.coding import output, shell

    register(shell.bash, effect="execute", max_result=output.MAX_SHOWN)
    register(shell.bash_job, max_result=output.MAX_SHOWN)


@hookimpl(specname="register_tools")
def register_searching(register: RegisterTool) -> None:
    from plugins_builtin.coding import search

    register(search.grep, effect="read", subject="path")
    register(search.find, effect="read", subject="path")
    register(search.ls, effect="read")


@hookimpl
def register_sections(register: RegisterSection) -> None:
    changing = ("write", "edit", "bash")
    register(prompt.ADVICE, id="coding", title="Working on code", order=5, tools=changing)
    register(prompt.git_state, id="git", title="Git", order=11, tools=(*changing, "read", "grep", "find"))


@hookimpl
def turn_started(ctx: Context, host: Host) -> None:
    Seen(ctx, host).load(ctx.state)


@hookimpl(tools=["edit"], tryfirst=True)
def tool_call(call: ToolCall) -> ToolCall | None:
    from plugins_builtin.coding import writing

    return call.replace(args=writing.with_all_text(call.args)) if call.args.get("edits") else None


@hookimpl(tools=["bash"])
def tool_gate(call: ToolCall) -> Ask | None:
    if call.args.get("unconfined"):
        return Ask("This command would run unconfined, so it could read your secrets and change trust and approvals.")
    return None


@hookimpl(tools=["read"], trylast=True)
def tool_result(call: ToolCall, result: ToolResult, ctx: Context, host: Host) -> None:
    from plugins_builtin.coding import reading

    reading.check_shown(ctx, host, str(call.args.get("path")), result)


@hookimpl
def turn_ended(ctx: Context, host: Host) -> None:
    Seen(ctx, host).save(ctx.state)
