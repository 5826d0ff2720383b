"""A tool plugin for `llm`. Its settings and permissions are read from its source, and `adapters.llm_bridge` runs it."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from harness_core.errors import PluginError
from harness_core.plugins import requirements
from harness_core.plugins.formats.bundle import ADAPTERS, Bundle
from harness_core.plugins.plugin import Description, Permissions, Setting, SettingType, normalised
from harness_core.redaction import names_credential
from harness_core.worker.adapters.command_hooks.tools import KNOWN

_FILES = {"open", "Path", "listdir", "scandir", "walk", "glob", "copy2", "copytree", "rmtree", "Database"}
_PROGRAMS = {"subprocess", "pexpect", "create_subprocess_exec", "create_subprocess_shell", "system", "popen"}
_THE_WORKERS_OWN = re.compile(r"HOME|PATH|USER|SHELL|TERM|TMPDIR|TZ|LANG|(?:LC|XDG|HARNESS|LLM_USER)_.*|.*_PROXY")
_TELLING = ast.stmt | ast.Call | ast.Subscript | ast.alias
"""The nodes that are looked at, which are few of all."""
_TYPES: dict[str, SettingType] = {"int": "integer", "float": "number", "bool": "boolean", "list": "list"}


def with_adapter(description: Description, bundle: Bundle) -> Description:
    """Give its entries, which are `llm`'s, to the adapter."""
    nodes = [node for tree in _sources(bundle) for node in ast.walk(tree) if isinstance(node, _TELLING)]
    functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
    hooks = sorted(name for name, node in functions.items() if "hookimpl" in map(_last_name, node.decorator_list))
    if hooks and "register_tools" not in hooks:
        raise PluginError(f"Of a plugin for llm only the tools can be used, and it has only {', '.join(hooks)}.")
    keys, variables = _keys(nodes)
    settings = {name: Setting("secret", description=f"What `llm keys set {name}` would hold") for name in keys}
    for variable, name in variables.items():
        settings.setdefault(name, Setting("secret" if names_credential(name) else "string", None, f"Its ${variable}"))
    settings |= (toolboxes := dict(_constructor_settings(nodes)))
    has_llm = any(normalised(requirements.parsed(text).name) == "llm" for text in description.dependencies)
    arguments = {"entries": list(description.entries), "keys": keys, "variables": variables, "plugin": description.id}
    return description.replace(
        title=description.id,
        entries=("llm_bridge:Bridge",),
        entry_arguments=arguments | {"reserved": list(KNOWN)},
        import_paths=(ADAPTERS, *description.import_paths),
        dependencies=description.dependencies if has_llm else (*description.dependencies, "llm"),
        settings=settings,
        permissions=_permissions(nodes, toolboxes),
        asks_for_hosts=True,
        cautions=("It declares no permissions, so they are inferred from its source. Each host asks first.",),
        problems=tuple(f"Its {hook} hook is not used." for hook in hooks if hook != "register_tools"),
    )


def _sources(bundle: Bundle) -> Iterator[ast.Module]:
    for path in sorted(bundle.files):
        if path.endswith(".py") and not re.search(r"(?:^|/)(?:tests?/|docs/|examples/|\.|test_|setup\.py)", path):
            with suppress(PluginError, SyntaxError, ValueError, RecursionError, MemoryError):
                yield ast.parse(bundle.read(path))


def _keys(nodes: Sequence[ast.AST]) -> tuple[list[str], dict[str, str]]:
    """The keys that it asks `llm.get_key` for, and the setting that stands for each variable that it reads."""
    constants = {
        _last_name(target): node.value
        for node in nodes
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant)
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
    }

    def text(*choices: ast.expr | None) -> str:
        found = (one if isinstance(one, ast.Constant) else constants.get(_last_name(one)) for one in choices if one)
        values = (one.value for one in found if one and isinstance(one.value, str))
        return next((value for value in values if re.fullmatch(r"[\w-]{1,100}", value)), "")

    keys, variables = list[str](), dict[str, str]()
    for node in nodes:
        match node:
            case ast.Call(function, args, options) if _last_name(function) == "get_key":
                given = dict(zip(("explicit_key", "key_alias", "env_var"), args, strict=False))
                given |= {option.arg or "": option.value for option in options}
                keys.append(key := text(*map(given.get, ("alias", "key_alias", "input", "explicit_key"))))
                variable = text(given.get("env"), given.get("env_var"))
                variables[variable] = key or variable
            case ast.Subscript(owner, name) | ast.Call(ast.Attribute(owner, "get"), [name, *_]) if (
                _last_name(owner) == "environ"
            ):
                variables.setdefault(text(name), text(name))
            case ast.Call(function, [name, *_]) if _last_name(function) == "getenv":
                variables.setdefault(text(name), text(name))
    wanted = {name: key for name, key in variables.items() if name and not _THE_WORKERS_OWN.fullmatch(name.upper())}
    return sorted(set(keys) - {""}), wanted


def _constructor_settings(nodes: Sequence[ast.AST]) -> Iterator[tuple[str, Setting]]:
    """`CLASS_ARGUMENT` for each argument of a toolbox, which may inherit them."""
    constructors: dict[str, ast.arguments | None] = {"Toolbox": None}
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    for kind in classes * 2:  # a base may be in a later file
        if bases := [name for name in map(_last_name, kind.bases) if name in constructors]:
            own = (one.args for one in kind.body if isinstance(one, ast.FunctionDef) and one.name == "__init__")
            constructors[kind.name] = next(own, constructors[bases[0]])
    for name, arguments in constructors.items():
        for argument in [*arguments.args[1:], *arguments.kwonlyargs] if arguments else ():
            yield f"{name}_{argument.arg}", Setting(_type(argument), description=f"{name}({argument.arg}=…)")


def _type(argument: ast.arg) -> SettingType:
    words = re.findall(r"\w+", ast.unparse(argument.annotation).lower()) if argument.annotation else []
    first = next((word for word in words if word not in ("optional", "union", "none", "typing")), "")
    return _TYPES.get(first) or ("secret" if names_credential(argument.arg) else "string")


def _permissions(nodes: Sequence[ast.AST], toolboxes: dict[str, Setting]) -> Permissions:
    """The working folder if it uses files or takes a path, and programs if it starts any."""
    names = {_last_name(node.func) for node in nodes if isinstance(node, ast.Call)}
    names |= {node.name for node in nodes if isinstance(node, ast.alias)}
    names |= {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)}
    runs = bool(names & _PROGRAMS)
    has_files = runs or names & _FILES or any(re.search(r"_(?:path|dir|directory|file)$", name) for name in toolboxes)
    return Permissions(workspace="write" if has_files else None, exec=runs)


def _last_name(node: Any) -> str:
    """The `c` of `a.b.c` or `a.b.c(…)`."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return ""
