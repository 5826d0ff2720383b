"""The package indexes that the person has set for uv or pip. Their other settings are left out, as some run builds."""

import configparser
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from harness_core.errors import PluginError
from harness_core.sandbox.places import config_home
from harness_core.storage.text import read_toml

_YES = ("1", "true", "yes", "on")


class _Places(NamedTuple):
    """What one place of settings names, as URLs. An index may be `NAME=URL`, by which uv finds its credentials."""

    main: str
    extra: Sequence[str]
    links: Sequence[str]
    no_index: bool


class _Index(msgspec.Struct):
    url: str
    name: str = ""
    default: bool = False
    explicit: bool = False
    format: str = "simple"


class _UvTable(msgspec.Struct, rename="kebab"):
    index: list[_Index] = []
    index_url: str = ""
    extra_index_url: list[str] = []
    find_links: list[str] = []
    no_index: bool = False
    pip: _UvTable | None = None


def index_settings() -> tuple[dict[str, str], list[str]]:
    """uv's variables and options. An address may hold a password, so none is put on a command line.

    Variables come first, then uv's files, then pip's, as far as the first of them that settles the main index.
    """
    found: list[_Places] = []
    for read in (_in_variables, _in_uv_files, _in_pip_files):
        found += read()
        if any(one.main or one.no_index for one in found):
            break
    links = (link for one in found for link in one.links if not _is_missing(link))
    values = {
        "UV_DEFAULT_INDEX": next((one.main for one in found if one.main), ""),
        "UV_INDEX": " ".join(index for one in found for index in one.extra),
        "UV_FIND_LINKS": ",".join(link.replace(",", "%2C") for link in links),
    }
    options = ["--no-index"] if any(one.no_index for one in found) else []
    return {name: value for name, value in values.items() if value}, options


def _in_variables() -> Iterator[_Places]:
    uv, pip = (
        {name.removeprefix(prefix): value for name, value in os.environ.items() if name.startswith(prefix) and value}
        for prefix in ("UV_", "PIP_")
    )
    links = [_url(link) for link in uv.pop("FIND_LINKS", "").split(",") if link]
    yield _Places(uv.get("DEFAULT_INDEX", ""), uv.get("INDEX", "").split(), links, False)
    yield _from_text(pip | uv)


def _in_uv_files() -> Iterator[_Places]:
    is_off = os.environ.get("UV_NO_CONFIG", "").lower() in _YES
    usual = filter(os.path.isfile, [] if is_off else [f"{config_home()}/uv/uv.toml", "/etc/uv/uv.toml"])
    for path in map(Path, [given] if (given := os.environ.get("UV_CONFIG_FILE")) else usual):
        file = read_toml(path.expanduser(), _UvTable, PluginError) if path != Path(os.devnull) else _UvTable()
        yield from (_from_table(table, path.expanduser().parent) for table in (file.pip, file) if table)


def _from_table(table: _UvTable, folder: Path) -> _Places:
    def named(index: _Index) -> str:
        return f"{index.name}={_url(index.url, folder)}".removeprefix("=")

    used = [one for one in table.index if one.default or not one.explicit]
    simple = [one for one in used if one.format == "simple"]
    return _Places(
        next((named(one) for one in simple if one.default), _url(table.index_url, folder)),
        [*(named(one) for one in simple if not one.default), *(_url(one, folder) for one in table.extra_index_url)],
        [_url(link, folder) for link in (*table.find_links, *(one.url for one in used if one not in simple)) if link],
        table.no_index,
    )


def _in_pip_files() -> Iterator[_Places]:
    """Extra indexes are left out: pip pools them with the main one, while uv would let them hide its versions."""
    if (given := os.environ.get("PIP_CONFIG_FILE", "")) == os.devnull:
        return
    own = ["~/.pip", f"{config_home()}/pip", "~/Library/Application Support/pip"]
    folders = ["/etc/xdg/pip", "/etc", *([] if os.path.exists(given) else own), sys.prefix]
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in (*(os.path.expanduser(f"{folder}/pip.conf") for folder in folders), given):
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, "utf-8-sig")
        except configparser.Error, UnicodeError:  # its message quotes the line, which may hold a password
            raise PluginError(f"Cannot read {path}: it is not a valid INI file in UTF-8.") from None
        for section in sections.keys() & parser.sections():
            sections[section] |= {key.upper().replace("-", "_"): value for key, value in parser.items(section)}
    yield _from_text(sections["global"] | sections["install"] | {"EXTRA_INDEX_URL": ""})


def _from_text(values: Mapping[str, str]) -> _Places:
    extra, links = (list(map(_url, values.get(name, "").split())) for name in ("EXTRA_INDEX_URL", "FIND_LINKS"))
    return _Places(_url(values.get("INDEX_URL", "")), extra, links, values.get("NO_INDEX", "").lower() in _YES)


def _url(place: str, folder: Path = Path()) -> str:
    """uv runs in another folder, so a path is made absolute."""
    return place if "://" in place or not place else (folder / os.path.expanduser(place)).absolute().as_uri()


def _is_missing(link: str) -> bool:
    """uv would stop at a missing folder of wheels, which pip passes over."""
    return link.startswith("file:///") and not os.path.exists(Path.from_uri(link))
