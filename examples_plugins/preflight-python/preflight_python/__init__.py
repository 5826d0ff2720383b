"""Extends `preflight`, which hands it each file's text, so it needs no permission."""

import ast

from hookspecs import hookimpl


@hookimpl
def preflight_file(path: str, text: str) -> list[str] | None:
    if not path.endswith(".py"):
        return None
    try:
        module = ast.parse(text.removeprefix("\ufeff"))
    except SyntaxError as error:
        return [f"line {error.lineno}: {error.msg}"]
    calls = (node for node in ast.walk(module) if isinstance(node, ast.Call))
    debuggers = (call for call in calls if ast.unparse(call.func) in ("breakpoint", "pdb.set_trace"))
    return [f"line {call.lineno}: a debugger's breakpoint is left in" for call in debuggers]
