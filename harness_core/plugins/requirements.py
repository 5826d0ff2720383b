"""What a plugin says it needs: checked against this host, and made safe to hand to the installer."""

import re
import sys
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from harness_core.errors import PluginError
from harness_core.plugins.plugin import normalised

if TYPE_CHECKING:
    from packaging.requirements import Requirement


PROVIDED = {"harness-host": "harness-host", "hookspecs": "harness-host", "msgspec": "msgspec", "pluggy": "pluggy"}
"""The names that are never fetched, each with the host's distribution that stands for it."""

_ARCHIVE = r"(?i)\.(?:whl|zip|egg|tar|tgz|tbz|txz|tlz|gz|bz2|xz|lz|lzma|zst)$"
_PLAIN = r"""(?a)(?:[\w.,;=<>!~*+()\[\]"'-]| (?!-))+"""
_EXTRA = r'extra == "([^"]*)"'
_ALWAYS, _NEVER = 'python_version > "0"', 'python_version < "0"'


def needs_building(reason: str, instead: str = "a wheel") -> PluginError:
    return PluginError(f"It needs building, which would run its code: {reason}.", f"Ask its author for {instead}.")


def parsed(text: str) -> Requirement:
    """A requirement that can only mean a project in a package index."""
    from packaging.requirements import Requirement

    try:
        requirement = Requirement(text)
        requirement.specifier.contains("0")  # its versions are read only now
    except (ValueError, RecursionError) as error:
        raise PluginError(f"{text[:200]!r} is not a requirement: {str(error).splitlines()[0]}.") from error
    if requirement.url or any(re.search(_ARCHIVE, str(part)) for part in (requirement.name, requirement.specifier)):
        raise PluginError(f"The requirement {text[:200]!r} is a URL or a file. Only wheels from an index are fetched.")
    if not re.fullmatch(_PLAIN, str(requirement)):
        raise PluginError(f"The requirement {text[:200]!r} has characters that an installer could take for an option.")
    return requirement


def needed(declared: Iterable[str], extras: Collection[str] = ()) -> tuple[str, ...]:
    """The requirements to fetch, for any platform. Those that the host provides are checked and left out."""
    found = []
    for requirement in map(parsed, filter(None, (_for_extras(text, extras) for text in declared))):
        if normalised(requirement.name) in PROVIDED:
            check_provided(requirement)
        else:
            found.append(str(requirement))
    return tuple(dict.fromkeys(found))


def check_provided(requirement: Requirement, by: str = "It") -> None:
    from importlib_metadata import version

    have = version(PROVIDED[normalised(requirement.name)])
    try:
        applies = requirement.marker is None or requirement.marker.evaluate({"extra": ""})
    except (ValueError, KeyError) as error:
        raise PluginError(f"The requirement {requirement} has a wrong marker: {error}.") from error
    if applies and not requirement.specifier.contains(have, prereleases=True):
        raise PluginError(f"{by} needs {requirement.name}{requirement.specifier}, and the harness provides {have}.")


def check_python(wanted: str) -> None:
    from packaging.specifiers import SpecifierSet

    if not wanted:
        return
    have = ".".join(map(str, sys.version_info[:3]))
    try:
        if have not in SpecifierSet(wanted):
            raise PluginError(f"It needs Python {wanted} (requires-python), and the harness runs on {have}.")
    except ValueError as error:
        raise PluginError(f"Its requires-python, {wanted[:100]!r}, is not a version range.") from error


def _for_extras(text: str, extras: Collection[str]) -> str | None:
    """The requirement with no word of extras in its marker, or None if it is only for others than these."""
    head, _, marker = text.rpartition(";")
    marker = re.sub(r"""\bextra\s*==\s*['"]([^'"]*)['"]""", lambda m: f'extra == "{normalised(m[1])}"', marker)
    if not head or not (named := re.findall(_EXTRA, marker)):
        return text
    chosen = set(map(normalised, extras))
    if chosen.isdisjoint(named):
        return None
    if re.fullmatch(_EXTRA, marker.strip()):
        return head
    return f"{head};{re.sub(_EXTRA, lambda match: _ALWAYS if match[1] in chosen else _NEVER, marker)}"
