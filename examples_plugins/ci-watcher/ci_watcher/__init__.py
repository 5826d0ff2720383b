"""A thread keeps `ctx`, and so can speak up long after the turn that pushed is over."""

import re
import shlex
import subprocess
import threading

from hookspecs import Context, RegisterCommand, ToolCall, ToolResult, hookimpl

PENDING = 8

watches: list[threading.Event] = []


@hookimpl(tools=["bash"], on_error="continue")
def tool_result(call: ToolCall, result: ToolResult, ctx: Context) -> None:
    if not result.is_error and re.search(r"\bgit\b[^;&|\n]*\spush\b", call.args["command"]):
        watch_ci(ctx)


@hookimpl
def register_commands(register: RegisterCommand) -> None:
    register(watch_ci, name="watch-ci")


def watch_ci(ctx: Context) -> str:
    """Watch the checks of this branch, and have the agent look into a failure."""
    while watches:  # they are about an older push
        watches.pop().set()
    watches.append(stop := threading.Event())
    threading.Thread(target=watch, args=[ctx, stop], daemon=True).start()
    return "Watching CI."


def watch(ctx: Context, stop: threading.Event) -> None:
    command = ctx.settings["command"]
    while not stop.wait(ctx.settings["every"]):
        try:
            checks = subprocess.run(shlex.split(command), capture_output=True, text=True, errors="replace", timeout=120)
        except (OSError, subprocess.TimeoutExpired) as error:
            return ctx.send(f"CI is not being watched: {error}", deliver="next_turn")
        if checks.returncode == PENDING or stop.is_set():
            continue
        if checks.returncode == 0:
            return ctx.send("CI has passed.", deliver="next_turn")
        output = (checks.stdout + checks.stderr)[-4000:]
        return ctx.send(f"CI has failed. Find out why. `{command}` printed:\n{output}", deliver="follow_up")
    return None
