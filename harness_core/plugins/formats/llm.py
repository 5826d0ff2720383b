"""A tool plugin for `llm`. Its settings and permissions are read from its source, and `adapters.llm_bridge` runs it."""

import ast
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from harness_core.errors import PluginError
from harness_core.plugins import requirements
from harness_core.plugins.formats.bundle import ADAPTERS, Bundle
from harness_core.plugins.formats.python_code import parsed
from harness_core.plugins.plugin import Description, Permissions, Setting, SettingType, normalised
from harness_core.redaction import names_credential
from harness_core.worker.adapters.pi_extensions.events import OTHER_TOOLS, TOOLS

_FILES = {"open", "Path", "listdir", "scandir", "walk", "glob", "copy2", "copytree", "rmtree", "Database"}
_PROGRAMS = {"subprocess", "pexpect", "create_subprocess_exec", "create_subprocess_shell", "system", "popen"}
_THE_WORKERS_OWN = re.compile(r"HOME|PATH|USER|SHELL|TERM|TMPDIR|TZ|LANG|(?:LC|XDG|HARNESS|LLM_USER)_.*|.*_PROXY")
_TYPES: dict[str, SettingType] = {"int": "integer", "float": "number", "bool": "boolean", "list": "list"}


class _Source:
    """A plugin's Python files. Parsing is slow, so a file is parsed only once a question may concern it."""

    def __init__(self, bundle: Bundle) -> None:
        self._texts: list[str] = []
        for path in sorted(bundle.files):
            if path.endswith(".py") and not re.search(r"(?:^|/)(?:tests?/|docs/|examples/|\.|test_|setup\.py)", path):
                with suppress(PluginError):
                    self._texts.append(bundle.read(path))
        self._parsed = cache(lambda text: list(ast.walk(parsed(text))))

    def nodes(self, words: Collection[str], then: str = r"\b") -> Iterator[ast.AST]:
        """The nodes of the files that have any of the words, with a match of `then` after it."""
        for text in self._texts:
            if any(word in text and re.search(word + then, text) for word in words):
                yield from self._parsed(text)


def with_adapter(description: Description, bundle: Bundle) -> Description:
    """Give its entries, which are `llm`'s, to the adapter."""
    source = _Source(bundle)
    functions = (node for node in source.nodes(["hookimpl"]) if isinstance(node, ast.FunctionDef))
    hooks = sorted({node.name for node in functions if "hookimpl" in map(_last_name, node.decorator_list)})
    if hooks and "register_tools" not in hooks:
        raise PluginError(f"Of a plugin for llm only the tools can be used, and it has only {', '.join(hooks)}.")
    keys, variables = _keys(source)
    settings = {name: Setting("secret", description=f"What `llm keys set {name}` would hold") for name in keys}
    for variable, name in variables.items():
        settings.setdefault(name, Setting("secret" if names_credential(name) else "string", None, f"Its ${variable}"))
    settings |= (toolboxes := dict(_constructor_settings(source)))
    has_llm = any(normalised(requirements.parsed(text).name) == "llm" for text in description.dependencies)
    arguments = {"entries": list(description.entries), "keys": keys, "variables": variables, "plugin": description.id}
    return description.replace(
        title=description.id,
        entries=("llm_bridge:Bridge",),
        entry_arguments=arguments | {"reserved": [*TOOLS, *OTHER_TOOLS]},
        import_paths=(ADAPTERS, *description.import_paths),
        dependencies=description.dependencies if has_llm else (*description.dependencies, "llm"),
        settings=settings,
        permissions=_permissions(source, toolboxes),
        asks_for_hosts=True,
        cautions=("It declares no permissions, so they are inferred from its source. Each host asks first.",),
        problems=tuple(f"Its {hook} hook is not used." for hook in hooks if hook != "register_tools"),
    )


def _keys(source: _Source) -> tuple[list[str], dict[str, str]]:
    """The keys that it asks `llm.get_key` for, and the setting that stands for each variable that it reads."""

    @cache
    def constant(name: str) -> ast.Constant | None:
        values = (
            node.value
            for node in source.nodes([name] if name else [], then=r"(?::[^=\n]{1,200})? *= *\(?\s*[\"']")
            if isinstance(node, ast.Assign | ast.AnnAssign)
            and name in map(_last_name, node.targets if isinstance(node, ast.Assign) else [node.target])
        )
        return next((value for value in values if isinstance(value, ast.Constant)), None)

    def text(*choices: ast.expr | None) -> str:
        found = (one if isinstance(one, ast.Constant) else constant(_last_name(one)) for one in choices if one)
        values = (one.value for one in found if one and isinstance(one.value, str))
        return next((value for value in values if re.fullmatch(r"[\w-]{1,100}", value)), "")

    keys, variables = list[str](), dict[str, str]()
    for node in source.nodes(["get_key", "environ", "getenv"]):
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


def _constructor_settings(source: _Source) -> Iterator[tuple[str, Setting]]:
    """`CLASS_ARGUMENT` for each argument of a toolbox, which may inherit them."""
    constructors: dict[str, ast.arguments | None] = {"Toolbox": None}
    for _ in range(2):  # a base may be in a later file
        for kind in (node for node in source.nodes(constructors) if isinstance(node, ast.ClassDef)):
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


def _permissions(source: _Source, toolboxes: dict[str, Setting]) -> Permissions:
    """The working folder if it uses files or takes a path, and programs if it starts any."""
    runs = _uses(source, _PROGRAMS)
    takes_path = any(re.search(r"_(?:path|dir|directory|file)$", name) for name in toolboxes)
    return Permissions(workspace="write" if runs or takes_path or _uses(source, _FILES) else None, exec=runs)


def _uses(source: _Source, names: set[str]) -> bool:
    """Whether it calls or imports any of them."""
    for node in source.nodes(names):
        match node:
            case ast.Call(function) if _last_name(function) in names:
                return True
            case ast.alias(name) | ast.ImportFrom(name) if name in names:
                return True
    return False


def _last_name(node: Any) -> str:
    """The `c` of `a.b.c` or `a.b.c(…)`."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return ""
