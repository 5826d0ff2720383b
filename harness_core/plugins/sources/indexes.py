"""The package indexes that the person has set for uv or pip. Their other settings are left out, as some run builds."""

import configparser
import os
import sys
from collections.abc import Mapping
from pathlib import Path

import msgspec

from harness_core.errors import PluginError
from harness_core.sandbox.places import config_home
from harness_core.storage.text import read_toml


class _Index(msgspec.Struct):
    url: str
    name: str = ""
    default: bool = False
    explicit: bool = False
    format: str = "simple"


class Indexes(msgspec.Struct, rename="kebab"):
    """Where packages come from, in the terms of `uv.toml`."""

    index: list[_Index] = []
    index_url: str = ""
    extra_index_url: list[str] = []
    find_links: list[str] = []
    no_index: bool = False
    pip: Indexes | None = None

    def variables(self) -> dict[str, str]:
        """An address may hold a password, so it is not put on a command line. uv finds credentials by the name."""
        used = [one for one in self.index if one.format == "simple" and (one.default or not one.explicit)]
        named = [(f"{one.name}={one.url}" if one.name else one.url, one.default) for one in used]
        values = {
            "UV_DEFAULT_INDEX": next((text for text, default in named if default), self.index_url),
            "UV_INDEX": " ".join([*(text for text, default in named if not default), *self.extra_index_url]),
        }
        return {name: value for name, value in values.items() if value}

    def options(self) -> list[str]:
        """uv runs in another folder, and would stop at a missing folder of wheels, which pip passes over."""
        places = [*self.find_links, *(one.url for one in self.index if one.format == "flat")]
        found = (place if "://" in place else os.path.abspath(os.path.expanduser(place)) for place in places if place)
        options = [f"--find-links={place}" for place in found if "://" in place or os.path.exists(place)]
        return [*options, "--no-index"] if self.no_index else options


def chosen_indexes() -> Indexes:
    """The first of these that names an index counts, with the folders of wheels that it and those before it name."""
    links: list[str] = []
    for read in (_in_variables, _in_uv_files, _in_pip_files):
        indexes = read()
        links += indexes.find_links
        if indexes.index or indexes.index_url or indexes.extra_index_url or indexes.no_index:
            break
    return msgspec.structs.replace(indexes, find_links=links)


def _in_variables() -> Indexes:
    uv, pip = (
        {name.removeprefix(prefix): value for name, value in os.environ.items() if name.startswith(prefix) and value}
        for prefix in ("UV_", "PIP_")
    )
    both = _from_text(pip | uv)
    return Indexes(
        index_url=uv.get("DEFAULT_INDEX", both.index_url),
        extra_index_url=[*uv.get("INDEX", "").split(), *both.extra_index_url],
        find_links=[*uv.get("FIND_LINKS", "").split(","), *pip.get("FIND_LINKS", "").split()],
        no_index=both.no_index,
    )


def _in_uv_files() -> Indexes:
    given = os.environ.get("UV_CONFIG_FILE")
    merged = Indexes()
    for path in filter(os.path.isfile, [given] if given else [f"{config_home()}/uv/uv.toml", "/etc/uv/uv.toml"]):
        file = read_toml(Path(path), Indexes, PluginError)
        for table in (file.pip or Indexes(), file):
            merged = Indexes(
                merged.index + table.index,
                merged.index_url or table.index_url,
                merged.extra_index_url + table.extra_index_url,
                merged.find_links + table.find_links,
                merged.no_index or table.no_index,
            )
    return merged


def _in_pip_files() -> Indexes:
    """Extra indexes are left out: pip pools them with the main one, while uv would let them hide its versions."""
    if (given := os.environ.get("PIP_CONFIG_FILE", "")) == os.devnull:
        return Indexes()
    own = ["~/.pip", f"{config_home()}/pip", "~/Library/Application Support/pip"]
    folders = ["/etc/xdg/pip", "/etc", *([] if os.path.exists(given) else own), sys.prefix]
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in (*(os.path.expanduser(f"{folder}/pip.conf") for folder in folders), given):
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, "utf-8-sig")
        except (configparser.Error, UnicodeError) as error:  # its message quotes the line, which may hold a password
            raise PluginError(f"Cannot read {path}: it is not a valid INI file in UTF-8.") from error
        for section in sections.keys() & parser.sections():
            sections[section] |= {key.upper().replace("-", "_"): value for key, value in parser.items(section)}
    return _from_text(sections["global"] | sections["install"] | {"EXTRA_INDEX_URL": ""})


def _from_text(values: Mapping[str, str]) -> Indexes:
    return Indexes(
        index_url=values.get("INDEX_URL", ""),
        extra_index_url=values.get("EXTRA_INDEX_URL", "").split(),
        find_links=values.get("FIND_LINKS", "").split(),
        no_index=values.get("NO_INDEX", "").lower() in ("1", "true", "yes", "on"),
    )
