"""The scripts in a working folder that a bundle's hooks and servers name. Its own hash does not cover them, so each is
trusted where it lies, by its own.

Command lines are read and not run, so this finds what is named, not what `make` or `npm test` go on to start.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from glob import escape, glob
from hashlib import file_digest
from pathlib import Path

import msgspec
from blake3 import blake3

from harness_core.errors import PluginError
from harness_core.plugins import tree
from harness_core.plugins.plugin import Description, McpServer, Plugin
from harness_core.plugins.trust import Trust
from harness_core.plugins.workspace import project_of
from harness_core.storage.files import regular
from harness_core.worker.adapters.command_hooks.handler import Handler

Scripts = dict[str, str]
"""Hashes by absolute path. What cannot be read has an empty one."""

_HERE = re.compile(r"\$\{(?:CLAUDE_PROJECT_DIR|PWD)(?::[^}]{0,1000}+)?\}|\$(?:CLAUDE_PROJECT_DIR|PWD)\b")
_ASKS_FOR_HERE = re.compile(r"(?:\$\(|`)\s*(?:pwd|git rev-parse --show-toplevel)[^)`]{0,1000}+[)`]")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_INTERPRETER = re.compile(
    r"(?:ba|da|z|k|fi)?sh|source|eval|python[\d.]*|node|deno|bun|tsx|ruby|perl|php|lua|pwsh|Rscript|g?awk|run"
)
_RUNS_INPUT = re.compile(r"\beval\b|-c\s+\"?\$\(|\|\s*(?:\w{0,2}sh|python[\d.]*|node)\s*(?:$|[;&|)])")
_SUFFIX = re.compile(r"\.(?:(?:ba|z|fi)?sh|py|[cm]?[jt]s|rb|pl|php|lua|ps1|awk)\Z", re.IGNORECASE)
_SEPARATORS = "();|&<>`\n"
_MAX_READ = 1 << 20


def named_by(plugin: Plugin, cwd: Path) -> Scripts:
    commands, folder = commands_of(plugin.description), project_of(plugin.key, cwd)
    return {path: hash for command in commands for path, hash in _named_in(command, folder).items()}


def commands_of(description: Description) -> list[str]:
    handlers = msgspec.convert(description.entry_arguments.get("handlers", []), list[Handler])
    servers = [item.server for item in description.contributions if item.server and item.server.command]
    return [*(handler.line for handler in handlers if handler.type == "command"), *map(command_of, servers)]


def command_of(server: McpServer) -> str:
    """As a hook would write it. A program's relative path counts from the plugin's folder."""
    program = server.command or ""
    words = shlex.join([os.path.basename(program) if program.startswith("./") else program, *server.args])
    if _HERE.match(server.cwd or ""):
        return f"cd {shlex.quote(server.cwd or '')}; {words}"
    return words if _HERE.search(words) else ""


def joint_hash(plugin_hash: str, scripts: Mapping[str, str]) -> str:
    """What stands for a plugin together with these scripts. With none, it is the plugin's hash."""
    listing = "\0".join(f"{path}\0{hash}" for path, hash in sorted(scripts.items()))
    return tree.joined(plugin_hash, blake3(os.fsencode(listing)).hexdigest() if scripts else None)


def check(trust: Trust, plugin: Plugin, command: str, cwd: Path | None) -> None:
    """Raise `PluginError` unless each script that the command names is, at this moment, as it was trusted."""
    trusted = trust.scripts.get(plugin.key, {})
    for path, hash in _named_in(command, project_of(plugin.key, cwd)).items() if cwd else ():
        if not hash or trusted.get(path) != hash:
            fault = "has changed since it was trusted" if path in trusted else "is not trusted"
            raise PluginError(f"The script {path} {fault}.", f"In that folder, run: harness plugins trust {plugin.id}")


def _named_in(command: str, cwd: Path) -> Scripts:
    scripts: Scripts = {}
    pending = list(_run_by(command, [str(cwd)], {}))
    while pending:
        path = pending.pop()
        if path not in scripts and (Path(path).is_relative_to(cwd) or Path(os.path.realpath(path)).is_relative_to(cwd)):
            scripts[path] = _hash(path)
            pending += _helpers_of(path, cwd)
    return scripts


def _run_by(command: str, folders: list[str], variables: dict[str, str]) -> Iterator[str]:
    """The files that a command line names and may run. `folders` gains those that it changes to."""
    here, runs_its_input = folders[0], bool(_RUNS_INPUT.search(command))
    before, option, in_own_folder = "", "", False
    for written in _words(_ASKS_FOR_HERE.sub("$PWD", command.replace("\0", ""))):
        if re.fullmatch(r"-\w*c", option) or (before == "eval" and " " in written):
            yield from _run_by(written, folders, variables)
        word = _VARIABLE.sub(lambda use: variables.get(use[1], use[0]), _HERE.sub(lambda _: here, written))
        if assignment := re.fullmatch(r"([\w-]+)=(.*)", word):
            word = variables[assignment[1]] = assignment[2]
        elif option == "-m" and before.startswith("python"):
            word = word.replace(".", "/") + ".py"
        paths = [path for folder in folders for path in _matching(folder, word)]
        if before in ("cd", "pushd") or option in ("--directory", "--project"):
            folders.extend(path for path in paths if os.path.isdir(path) and path not in folders)
            in_own_folder = "PLUGIN_" in word
        elif not before.endswith(">") and (os.path.isabs(word) or not in_own_folder):
            is_run = runs_its_input or _INTERPRETER.fullmatch(os.path.basename(before))
            yield from (path for path in paths if not os.path.isdir(path) and (is_run or _is_script(path)))
        in_own_folder = in_own_folder and not word.startswith(")")
        option = word if word.startswith("-") else ""
        if written == "." and (before in ("", "then", "do", "else", "{") or before[-1] in _SEPARATORS):
            before = "source"
        elif word != "<" and not option:
            before = word


def _words(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        words = list(lexer)
    except ValueError:  # a quote in a comment or a here-document
        return re.findall(r"[^\s;&|()<>`]+|>", re.sub("['\"]", "", command))
    inner = (part for word in words for part in re.findall(r"(?:\$\(|`)([^)`]+)", word))
    return [*words, *(word for part in inner for word in (";", *_words(part)))]


def _matching(folder: str, word: str) -> list[str]:
    """What exists under that name or, failing that, matches it as a pattern."""
    if os.path.exists(path := os.path.normpath(os.path.join(folder, os.path.expanduser(word)))):
        return [path]
    if "/" in word and path.startswith(f"{folder}/") and "*" in path and "\0" not in path:
        return glob(escape(folder) + path.removeprefix(folder))
    return []


def _helpers_of(script: str, cwd: Path) -> Iterator[str]:
    """The scripts that a script names, in its own folder or below: those that it sources, imports or starts."""
    folder = os.path.dirname(script)
    for word in set(re.findall(r"[\w./-]{1,200}", _start_of(script, _MAX_READ).decode(errors="replace"))):
        module = word.replace(".", "/").strip("/")
        names = [word, f"{word}.js", f"{word}.ts", f"{module}.py", f"{module}/__init__.py"]
        for path in (*(f"{folder}/{name}" for name in names), f"{cwd}/{word}"):
            if (path := os.path.normpath(path)).startswith(f"{folder}/") and os.path.isfile(path) and _is_script(path):
                yield path


def _is_script(path: str) -> bool:
    return bool(_SUFFIX.search(path)) or os.access(path, os.X_OK) or _start_of(path, 2) == b"#!"


def _start_of(path: str, size: int) -> bytes:
    with suppress(OSError), open(path, "rb", opener=regular) as file:
        return file.read(size)
    return b""


def _hash(path: str) -> str:
    with suppress(OSError), open(path, "rb", opener=regular) as file:
        return file_digest(file, "sha256").hexdigest()
    return ""
