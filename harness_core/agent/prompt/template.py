"""Filling in a prompt's or a skill's arguments and variables, and finding its inline commands. Nothing is run here."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from harness_core.errors import UsageError
from harness_core.host.call_context import CallContext
from harness_core.plugins.plugin import Plugin, TemplateDialect
from harness_core.storage.roots import Roots
from harness_core.storage.text import as_text
from harness_core.storage.walk import repository_of
from harness_core.worker.adapters.command_hooks.quoting import with_places

MAX_EXPANDED = 8 << 20

_PLACEHOLDER = re.compile(
    r"""(?P<escape>\\)?\$(?:
        ARGUMENTS\[(?P<index>\d{1,3})\]
        | (?P<all>ARGUMENTS\b | @ | \{(?:ARGUMENTS|@)\})
        | (?P<number>\d{1,3})(?!\d)
        | \{(?P<braced>\d{1,3})(?::-(?P<default>[^{}\n]*))?\}
        | \{@:(?P<start>\d{1,3})(?::(?P<length>\d{1,3}))?\}
        | \{(?P<variable>\w+)\}
        | \{(?P<setting>user_config\.[\w-]+)\}
        | (?P<name>[A-Za-z_]\w*)
    )""",
    re.VERBOSE,
)
_INLINE = re.compile(r"(?<!\S)(?:!`([^`\n]+)`|```![ \t]*\n(.+?)```)", re.DOTALL)
_WORD = re.compile(r"""(?:"([^"]*)"|'([^']*)')(?!\S)|(\S+)""")


def places_of(
    plugin: Plugin, file: Path, roots: Roots, context: CallContext, settings: Mapping[str, object]
) -> dict[str, str]:
    """What the dialect's variables can stand for, and each `user_config.KEY`. A secret is never written out."""
    project = context.project and (repository_of(context.project) or context.project)
    places = {
        "root": str(plugin.path),
        "data": str(roots.plugin_data(plugin.key)),
        "project": str(project or ""),
        "folder": str(file.parent),
        "session": context.session_id or "",
    }
    for name, setting in plugin.description.settings.items():
        value = f"[the secret {name}]" if setting.type == "secret" else settings.get(name)
        places[f"user_config.{name}"] = "" if value is None else as_text(value)
    return places


class Template:
    """One use of a file, with its arguments. `names` name them in order.

    It fills in one pass, so that an argument stays text. What nothing answers to, such as `$5` in a price, stays.
    """

    def __init__(
        self, dialect: TemplateDialect, places: Mapping[str, str], args: str | None = None, names: Sequence[str] = ()
    ) -> None:
        self._dialect = dialect
        self._places = places
        self._args = args
        self._names = names
        self._words = ["".join(groups) for groups in _WORD.findall(args or "")]

    def expand(self, body: str) -> str:
        """Arguments that the text has no place for are added at its end."""
        text, uses = self._fill(body, self._as_text).strip(), _PLACEHOLDER.finditer(body)
        if self._args and all(use["escape"] or self._argument(use) is None for use in uses):
            return f"{text}\n\n{self._args}"
        return text

    def commands(self, body: str) -> dict[str, str]:
        """Its inline commands, each by its placeholder as `expand` leaves that."""
        found = _INLINE.finditer(body)
        return {self._fill(each[0], self._as_text): self._command(each[1] or each[2]) for each in found}

    def _command(self, written: str) -> str:
        """A value that the shell could take for code is given in a variable, and stays one word."""
        variables: dict[str, str] = {}

        def as_variables(use: re.Match[str], words: list[str]) -> str:
            new = {f"WORD_{len(variables) + at}": word for at, word in enumerate(filter(None, words), 1)}
            variables.update(new)
            return " ".join(f"${{{name}}}" for name in new)

        command = with_places(self._fill(written, as_variables), variables).strip()
        needed = (name for name in variables if f"${{{name}}}" in command)
        return "".join(f"export {name}={shlex.quote(variables[name])}\n" for name in needed) + command

    def _as_text(self, use: re.Match[str], words: list[str]) -> str:
        return self._args or "" if use["all"] else " ".join(words)

    def _fill(self, text: str, write: Callable[[re.Match[str], list[str]], str]) -> str:
        size = len(text)

        def filled(use: re.Match[str]) -> str:
            nonlocal size
            place = self._dialect.variables.get(use["variable"]) or use["setting"]
            words = [self._places[place]] if place in self._places else self._argument(use)
            if words is None and not (use["number"] and self._args is not None):
                return use[0]
            if words is None or use["escape"]:
                return use[0].lstrip("\\")
            size += len(value := write(use, words))
            if size > MAX_EXPANDED:
                raise UsageError(f"With its arguments, the text would be longer than {MAX_EXPANDED:,} characters.")
            return value

        return _PLACEHOLDER.sub(filled, text)

    def _argument(self, use: re.Match[str]) -> list[str] | None:
        if self._args is None or use["setting"]:
            return None
        if use["all"]:
            return self._words
        if use["start"]:
            rest = self._words[max(int(use["start"]) - 1, 0) :]
            return rest[: int(use["length"])] if use["length"] else rest
        if (name := use["name"] or use["variable"]) is not None:
            return self._words[self._names.index(name) :][:1] if name in self._names else None
        number = use["number"] or use["braced"]
        index = int(number) - self._dialect.first_argument if number else int(use["index"])
        if 0 <= index < len(self._words):
            return [self._words[index]]
        return None if use["default"] is None else [use["default"]]
