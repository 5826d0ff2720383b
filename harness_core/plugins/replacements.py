"""Which built-in tools a plugin stands in for, as far as its source shows. Loading holds it to what was shown."""

import ast
from collections.abc import Collection, Iterator
from pathlib import Path

from harness_core.plugins.plugin import ANY_TOOL


def replaced_in(folder: Path, files: Collection[str]) -> set[str]:
    """The tool of each call with `replaces=`, or `ANY_TOOL` where only running the code would name it."""
    paths = (folder / name for name in files if name.endswith(".py") and "tests" not in name.split("/"))
    return {name for path in paths if path.is_file() for name in _replaced(path.read_bytes())}


def _replaced(source: bytes) -> Iterator[str]:
    try:
        nodes = list(ast.walk(ast.parse(source))) if b"replaces" in source and b"register" in source else []
    except SyntaxError, ValueError, RecursionError, MemoryError:  # it could not be imported either
        return
    functions = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        options = {option.arg: option.value for option in call.keywords}
        if "replaces" not in options or getattr(options["replaces"], "value", True) in (False, None):
            continue
        match options.get("name"), call.args:
            case ast.Constant(str(name)), _:
                yield name
            case None, [ast.Name(name)] if name in functions and None not in options:
                yield name
            case None, [ast.Attribute(attr=name)] if None not in options:
                yield name
            case _:
                yield ANY_TOOL
