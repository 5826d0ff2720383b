"""Putting a turn's attachments into `attachments/` of its working folder."""

import os
import re
import unicodedata
from functools import cached_property
from pathlib import Path
from textwrap import indent
from urllib.parse import unquote

from blake3 import blake3

from harness_core.agent.turn import Turn
from harness_core.errors import Stopped, StorageError
from harness_core.host.guarded_files import GuardedFiles
from harness_core.ports.attachments import Attachment, AttachmentRules
from harness_core.ports.observers import UNKNOWN_TYPE, type_by_name
from harness_core.run_events import AttachmentFailed, AttachmentSaved
from harness_core.storage.roots import Roots, given_path, inside
from harness_core.storage.walk import repository_of
from hookspecs import Image, Prompt, ToolError, UserMessage
from hookspecs.host import Reach
from hookspecs.images import is_image, shown_image
from hookspecs.text import decoded, well_formed

FOLDER = "attachments"
MAX_IMAGES = 20
MAX_QUOTED = 100_000
"""Bytes, for all of a turn's files."""
_IGNORED = f"/.gitignore\n/{'[0-9a-f]' * 12}-*\n".encode()
"""Only what is named as an attachment, since the folder may hold the project's own files too."""
_NAME_BYTES = 120
_TOKEN = r"[a-z0-9][a-z0-9!#$&^_.+-]{0,126}"


def safe_name(given: str) -> str:
    """One path segment of letters, digits and `._-`, which needs no quoting in a prompt or a command."""
    last = unicodedata.normalize("NFC", _last_segment(given))
    plain = "".join(char if char in ".-" or unicodedata.category(char)[0] in "LMN" else "_" for char in last)
    stem, suffix = os.path.splitext(re.sub(r"([_.])\1+", r"\1", plain).strip("._-"))
    suffix = _cut(suffix, 16)
    return (_cut(stem, _NAME_BYTES - len(suffix.encode())).rstrip(".") or "attachment") + suffix


def safe_type(given: str) -> str:
    kind = given.partition(";")[0].strip().lower()
    return kind if re.fullmatch(f"{_TOKEN}/{_TOKEN}", kind) else UNKNOWN_TYPE


class AttachmentSaver:
    """Fetches and saves the attachments of one turn. One that fails does not stop the turn."""

    def __init__(self, roots: Roots, rules: AttachmentRules, turn: Turn) -> None:
        self._turn = turn
        self._rules = rules.closed() if turn.request.bare else rules
        self._files = GuardedFiles(roots, turn.request.cwd, lambda path: False)
        self._sources = GuardedFiles(roots, turn.request.cwd, lambda path: False, turn.context.denials(None))
        self._images: list[Image] = []
        self._room = MAX_QUOTED

    def deliver(self) -> UserMessage:
        prefix = blake3(self._turn.id.encode()).hexdigest(6)
        named = zip(self._turn.request.attachments, self._names(), strict=True)
        lines = [self._deliver(file, name, f"{prefix}-{number}-") for number, (file, name) in enumerate(named, 1)]
        text = "\n".join(["Attached to the next message:", *lines])
        return UserMessage(text, tuple(self._images), source="attachments")

    def _names(self) -> list[str]:
        """The attachments' names. One that the prompt's hooks change or refuse is withheld, as a prompt would be."""
        given = [_last_segment(_name_of(attachment)) for attachment in self._turn.request.attachments]
        try:
            passed = self._as_prompt("\n".join(given)).text
        except Stopped:
            passed = ""
        return [safe_name(name) if name in passed else _nameless(name, passed) for name in given]

    def _deliver(self, attachment: Attachment, name: str, prefix: str) -> str:
        """Save one, and return its line for the model. Of a URL that has only the name, as the rest may be secret."""
        context = self._turn.context
        context.cancel.check()
        try:
            path = f"{self._folder}/{prefix}{name}"
            served, size = self._store(attachment, self._turn.request.cwd / path)
            note = self._show(path)
        except (ToolError, StorageError, OSError, ValueError) as error:
            reason = " ".join(self._turn.context.redactor.text(str(error)).split())[:300]
            context.emit(AttachmentFailed(f"{name} could not be attached. {reason}", name))
            return f"- {name} could not be attached. {reason}"
        kind = safe_type((served or type_by_name(name)) if attachment.mime_type is None else attachment.mime_type)
        context.emit(AttachmentSaved(name, path, kind, size))
        return f"- {path} ({kind}, {size:,} bytes){note}"

    @cached_property
    def _folder(self) -> str:
        """Where the files go. In a repository git ignores it, and the project's own `.gitignore` is left as it is."""
        cwd, folder = self._turn.request.cwd, FOLDER
        if repository_of(cwd):
            if os.path.lexists(cwd / folder / ".gitignore") and not self._is_ours(cwd / folder / ".gitignore"):
                folder = f"{FOLDER}/.ignored"
            self._store(Attachment(data=_IGNORED), cwd / folder / ".gitignore")
        return folder

    def _is_ours(self, ignore_file: Path) -> bool:
        with self._files.open(str(ignore_file)) as file:
            return file.read(len(_IGNORED) + 1) == _IGNORED

    def _show(self, path: str) -> str:
        """Send an image as one, if it passes the prompt's hooks as a pasted one would. The result says how it went."""
        with self._files.open(path) as file:
            head = file.read(16)
            if not is_image(head):
                return "" if "read" in self._turn.pipeline.tools else self._quote(head + file.read(self._room))
            if len(self._images) == MAX_IMAGES:
                return ""
            content = head + file.read()
        try:
            shown = self._turn.model.legible(shown_image(path, content))
            if not shown.images:
                return ", which this model cannot see"
            passed = self._as_prompt(path, shown.images).images
        except (ToolError, Stopped) as error:
            self._turn.context.cancel.check()
            return f", not shown: {error}"
        self._images += passed
        return ", shown here" if passed else ""

    def _quote(self, content: bytes) -> str:
        """A file's text, for a model that has no tool to read it, if it passes the prompt's hooks."""
        if b"\0" in content or len(content) > self._room:
            return ", which you have no tool to read"
        self._room -= len(content)
        try:
            text = self._as_prompt(decoded(content, "replace")).text
        except Stopped as error:
            self._turn.context.cancel.check()
            return f", not shown: {error}"
        return ", which says:\n" + indent(text.rstrip(), "  > ", lambda line: True)

    def _as_prompt(self, text: str, images: tuple[Image, ...] = ()) -> Prompt:
        """What is left of these after redaction and the prompt's hooks. If a hook refuses, this raises `Stopped`."""
        return self._turn.plugins.hooks.user_prompt(Prompt(self._turn.context.redactor.text(text), images))[0]

    def _store(self, attachment: Attachment, target: Path) -> tuple[str | None, int]:
        """Write the file, unless an earlier attempt has. The result is the type that a server gave, and the size."""
        if self._files.resolve(str(target)) != str(target):
            raise ToolError(f"{FOLDER}/ or the file in it is a link.")
        if target.is_file():
            return None, target.stat().st_size
        content, served = self._read(attachment)
        if len(content) > self._rules.max_bytes:
            raise ToolError(f"It is larger than {self._rules.max_bytes:,} bytes.")
        self._files.write(str(target), content)
        return served, len(content)

    def _read(self, attachment: Attachment) -> tuple[bytes, str | None]:
        match attachment:
            case Attachment(path=str(path), url=None, data=None):
                return self._local(path), None
            case Attachment(path=None, url=str(url), data=None):
                return self._remote(url)
            case Attachment(path=None, url=None, data=bytes(data)):
                return data, None
        raise ToolError("It needs exactly one of path, url and data.")

    def _local(self, path: str) -> bytes:
        real, folders = self._files.resolve(path), self._rules.folders
        if folders is not None and not any(inside(real, given_path(folder)) for folder in folders):
            raise ToolError("It is outside the folders that attachments may come from.")
        try:
            with self._sources.open(path) as file:
                return file.read(self._rules.max_bytes + 1)
        except ToolError as error:  # its folders' names have passed no hook
            raise ToolError(str(error).replace(f"{path}: ", "").replace(path, "It")) from error

    def _remote(self, url: str) -> tuple[bytes, str | None]:
        from harness_core.http import download

        rules, context = self._rules, self._turn.context
        addresses: Reach = "public" if rules.public_only else "named"
        got = download(url, {}, context.cancel, rules.max_bytes, rules.seconds, addresses, context.denials(None))
        if got.status != 200:
            raise ToolError(f"The server answered {got.status}.")
        if not got.is_whole:
            raise ToolError(f"It is larger than {rules.max_bytes:,} bytes.")
        return got.body, got.content_type


def _name_of(attachment: Attachment) -> str:
    url_path = re.sub(r"^[^/]*//[^/?#]*|[?#].*", "", attachment.url or "", flags=re.DOTALL)
    return attachment.name or attachment.path or unquote(url_path)


def _last_segment(given: str) -> str:
    return well_formed(re.split(r"[/\\]", given.strip().rstrip("/\\"))[-1][-1000:])


def _nameless(name: str, passed: str) -> str:
    suffix = os.path.splitext(name)[1]
    return safe_name(f"attachment{suffix}" if suffix in passed else "attachment")


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")
