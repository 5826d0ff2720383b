"""The place that a source's address names, however it is spelt, and the patterns of a policy's `sources`."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from harness_core.errors import UsageError
from harness_core.plugins.plugin import normalised

_URL = re.compile(r"(?P<scheme>[a-z]+)://(?:[^/?#\\]*@)?(?P<host>[^/]*)(?P<path>.*)", re.IGNORECASE | re.DOTALL)
_SCP = re.compile(r"(?:[\w.-]+@)?(?P<host>[\w.*-]+):(?!//)/?")
_PORTS = {"http": ":80", "https": ":443", "ssh": ":22"}


def place_of(address: str) -> str:
    """A URL, an absolute path, `npm:NAME` or a name in a package index, without any version, ref, folder or user."""
    address = re.sub(r"^marketplace:[^@]*@", "", address)
    if address.startswith("/"):
        return os.path.realpath(address)
    if package := re.match(r"(?i)npm:@?[^@]*", address):
        return package[0].lower()
    if ":" not in address:
        return normalised(re.split(r"[^\w.*-]", address)[0])
    if (url := _URL.fullmatch(_as_url(address))) is None:
        return address
    scheme = url["scheme"].lower()
    path = url["path"] if not address.startswith("git+") else re.sub(r"(?:@[^@]*)?(?:#.*)?$", "", url["path"], count=1)
    path = unquote(path).removesuffix("/").removesuffix(".git")
    if scheme == "file":
        return f"file://{url['host']}{os.path.realpath(path.replace('\0', ''))}"
    return f"{scheme}://{url['host'].lower().removesuffix(_PORTS.get(scheme, ''))}{path}"


def source_pattern(written: str, base: Path) -> str:
    """A pattern in the form that places have. A relative path starts from `base`."""
    text = written.strip()
    if not text or not text.isprintable() or re.search(r"^~|^\*.|^marketplace:", text):
        raise UsageError(f"In sources, {written[:200]!r} is not an address, an absolute path or a package's name.")
    if text.startswith((".", "/")):
        return place_of(os.path.join(base, text))
    url = _URL.fullmatch(_as_url(text)) if not text.lower().startswith("npm:") else None
    if re.search("[@#]", url["path"]) if url else not re.fullmatch(r"(?i:npm:(@[\w.*-]*/?)?)?[\w.*-]*", text):
        raise UsageError(
            f"In sources, {written[:200]!r} must name a place, such as git+https://HOST/TEAM/*, and no version."
        )
    return place_of(text)


def source_matches(address: str, pattern: str) -> bool:
    """A last `*` stands for all the rest, and any other for a part of one name."""
    place = place_of(address)
    if pattern == "*":
        return True
    if not address.startswith("/") and _misleads(address):
        return False
    fixed = re.escape(pattern.removesuffix("*")).replace(r"\*", r"[\w.-]*")
    rest = "" if not pattern.endswith("*") else ".*" if re.search("[:/]", pattern) else r"[\w-]*"
    return re.fullmatch(fixed + rest, place) is not None


def _as_url(address: str) -> str:
    address = re.sub(r"(?i)^github:", "https://github.com/", address.removeprefix("git+"))
    return f"ssh://{scp['host']}/{address[scp.end() :]}" if (scp := _SCP.match(address)) else address


def _misleads(address: str) -> bool:
    """Whether it may lead elsewhere than it seems to. git decodes an ssh address before it looks for the host."""
    hides_host = re.search(r"(?i)(?<!http)(?<!https)://[^/%\[]*+[%\[][^/]*@", address)
    return bool(hides_host or re.search(r"\\|[/:]\.\.(?:[/;?#@]|$)", unquote(address)))
