"""Formats a file after `write` or `edit`, and tells the model when that changed it."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from hookspecs import Context, ToolCall, ToolResult, hookimpl


@hookimpl(tools=["write", "edit"], on_error="continue")  # a broken formatter must not hide the result
def tool_result(call: ToolCall, result: ToolResult, ctx: Context) -> ToolResult | None:
    if result.is_error:
        return None
    path = (ctx.cwd / call.args["path"]).resolve()
    if not path.is_relative_to(ctx.cwd) or not (command := formatter_for(path, ctx)):
        return None
    before = path.read_bytes()
    done = subprocess.run([*command, path], cwd=ctx.cwd, capture_output=True, text=True, timeout=20)
    name = Path(command[0]).name
    if done.returncode:
        return result.replace(text=f"{result.text}\n{name} failed: {(done.stderr or done.stdout)[:2000]}")
    if path.read_bytes() != before:
        return result.replace(text=f"{result.text}\n{name} reformatted it. Read it before you edit it again.")
    return None


def formatter_for(path: Path, ctx: Context) -> list[str] | None:
    for rule in ctx.settings["formatters"]:
        pattern, _, line = rule.partition(":")
        name, *options = shlex.split(line) or [""]
        if path.match(pattern.strip()) and (program := find_program(name, ctx.cwd)):
            return [program, *options]
    return None


def find_program(name: str, project: Path) -> str | None:
    """The version in the project's activated environment, or else the person's own.

    The agent can change a project's programs, so they come last on a plugin's PATH. This plugin may prefer them, since
    it guards nothing and reaches only the project.
    """
    folders = sorted(os.get_exec_path(), key=lambda folder: not Path(folder).is_relative_to(project))
    return shutil.which(name, path=os.pathsep.join(folders))
