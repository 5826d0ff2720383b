"""Prints docs/hooks.md from `hookspecs`. Run: python scripts/hook_reference.py > docs/hooks.md"""

import ast
import inspect
from itertools import pairwise
from textwrap import fill

import hookspecs
from hookspecs import context, events, markers, messages, models, payloads, registrars, results, specs

HEAD = """\
# Hook reference

<!-- Made from hookspecs by scripts/hook_reference.py. Change the docstrings there, and run it again. -->

Most plugins need one or two hooks: `register_tools` to give the model a tool, `tool_gate` to refuse a call, or
`tool_result` to change what the model reads. [Writing plugins](writing-plugins.md) is the tutorial.

```python
from hookspecs import hookimpl


@hookimpl(tools=["read"])
def tool_result(result):
    return result.replace(text=result.text.replace("Acme", "[client]"))
```

Everything here is imported from `hookspecs`, which is typed, so your editor shows the type of each field and option."""

KINDS = {
    "Session hooks": lambda name: name not in specs.REGISTRATION_HOOKS + specs.EVENT_HOOKS,
    "Event hooks": lambda name: name in specs.EVENT_HOOKS,
}
DATA = {"Results": [results], "Payloads": [payloads, messages], "Events": [events], "Model providers": [models]}


def blocks():
    yield from (HEAD, inspect.getdoc(specs).partition("\n\n")[2])
    yield from function("## `hookimpl`", nodes(markers, ast.FunctionDef)[-1], "@hookimpl", hidden=("function",))
    yield from registration_hooks()
    for title, belongs in KINDS.items():
        yield f"## {title}"
        for node in nodes(specs, ast.FunctionDef):
            if belongs(node.name):
                yield from function(f"### `{node.name}`", node, f"def {node.name}")
    yield from ctx(nodes(context, ast.ClassDef)[-1])
    for title, modules in DATA.items():
        classes = [node for module in modules for node in nodes(module, ast.ClassDef) if node.name in hookspecs.__all__]
        yield f"## {title}"
        yield bullets((node.name + fields(node), doc(node)) for node in classes)


def registration_hooks():
    """Each is described by the `register` that it is given."""
    yield from ("## Registration hooks", inspect.getdoc(registrars).partition("\n\n")[2])
    calls = {node.name: node.body[0] for node in nodes(registrars, ast.ClassDef)}
    for hook in nodes(specs, ast.FunctionDef):
        if hook.name in specs.REGISTRATION_HOOKS:
            register = hook.args.args[0]
            heading = f"### `{hook.name}({ast.unparse(register)})`"
            yield from function(heading, calls[ast.unparse(register.annotation)], "register")


def function(heading, node, name, hidden=("self", "host", "ctx")):
    """A hook's signature has its types, which say what it may return. The others have only names and defaults."""
    is_hook = name.startswith("def ")
    words = parameters(node, hidden, typed=is_hook)
    returns = f" -> {ast.unparse(node.returns)}" if is_hook else ""
    line = fill(f"{name}({', '.join(words)}){returns}", 110, subsequent_indent=" " * (len(name) + 1))
    return heading, f"```python\n{line}\n```", ast.get_docstring(node)


def ctx(node):
    init, *methods = [inner for inner in node.body if isinstance(inner, ast.FunctionDef)]
    members = [
        (line.targets[0].attr, doc_after(following))
        for line, following in pairwise([*init.body, None])
        if isinstance(line, ast.Assign) and not line.targets[0].attr.startswith("_")
    ]
    for method in (method for method in methods if ast.get_docstring(method) and method.name[0] != "_"):
        words = "" if method.decorator_list else f"({', '.join(parameters(method, ['self']))})"
        members.append((method.name + words, doc(method)))
    return "## `ctx`", ast.get_docstring(node), bullets(members)


def parameters(node, hidden, typed=False):
    arguments = node.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults + arguments.kw_defaults
    words = []
    for argument, default in zip(positional + arguments.kwonlyargs, defaults, strict=True):
        words += ["*"] if [argument] == arguments.kwonlyargs[:1] else []
        if argument.arg not in hidden:
            word = ast.unparse(argument) if typed else argument.arg
            words.append(f"{word}={ast.unparse(default)}" if default else word)
    return words


def fields(node):
    own = [line for line in node.body if isinstance(line, ast.AnnAssign) and "ClassVar" not in ast.unparse(line)]
    inherited = ["…"] if "Event" in map(ast.unparse, node.bases) else []
    return f"({', '.join(inherited + [line.target.id for line in own])})" if own else ""


def bullets(items):
    return "\n".join(f"- `{code}`: {meaning}" if meaning else f"- `{code}`" for code, meaning in items)


def nodes(module, kind):
    return [node for node in ast.parse(inspect.getsource(module)).body if isinstance(node, kind)]


def doc(node):
    return " ".join((ast.get_docstring(node) or "").split())


def doc_after(line):
    return " ".join(line.value.value.split()) if isinstance(line, ast.Expr) else ""


if __name__ == "__main__":
    print("\n\n".join(blocks()))
