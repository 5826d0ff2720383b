"""Wheels, source archives and git repositories for the tests of installing."""

import io
import os
import re
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

from support import PRELUDE

GUARD = "@hookimpl\ndef tool_gate(call): return Deny('no')\n"


def tool(name, expression, imports=""):
    return f"{imports}\n@hookimpl\ndef register_tools(register): register(lambda: {expression}, name={name!r})\n"


def touching(marker):
    return f"import pathlib; pathlib.Path({str(marker)!r}).touch()\n"


def needing(project, *requirements, more=""):
    """Give a project these dependencies."""
    lines = (project / "pyproject.toml").read_text().splitlines()
    lines = [line for line in lines if not line.startswith("dependencies")]
    (project / "pyproject.toml").write_text(
        "\n".join([lines[0], f"dependencies = {list(requirements)!r}", more, *lines[1:], ""])
    )
    return project


class Index:
    """A folder of wheels that stands in for the package index."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def wheel(self, name, version, files, *metadata, entry_points="", tag="py3-none-any"):
        stem = f"{name.replace('-', '_')}-{version}"
        head = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *metadata, ""]
        files = {
            **files,
            f"{stem}.dist-info/METADATA": "\n".join(head),
            f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
            f"{stem}.dist-info/entry_points.txt": entry_points,
        }
        record = f"{stem}.dist-info/RECORD"
        with zipfile.ZipFile(path := self.folder / f"{stem}-{tag}.whl", "w") as archive:
            for entry, content in {**files, record: "".join(f"{each},,\n" for each in [*files, record])}.items():
                archive.writestr(zipfile.ZipInfo(entry), content)
        return path

    def library(self, name, version, *metadata, **options):
        return self.wheel(name, version, {f"{name}/__init__.py": f"VERSION = {version!r}\n"}, *metadata, **options)

    def plugin(self, name, version, code, *metadata, files=None):
        files = {f"{name}/__init__.py": PRELUDE + code, **(files or {})}
        return self.wheel(name, version, files, *metadata, entry_points=f"[harness.plugins]\n{name} = {name}\n")

    def sdist(self, name, marker):
        """A source archive whose build leaves the marker."""
        files = {"pyproject.toml": backend_table(), "backend.py": touching(marker), "setup.py": touching(marker)}
        with tarfile.open(path := self.folder / f"{name}-1.0.tar.gz", "w:gz") as archive:
            for entry, text in files.items():
                (info := tarfile.TarInfo(f"{name}-1.0/{entry}")).size = len(text)
                archive.addfile(info, io.BytesIO(text.encode()))
        return path


def backend_table():
    return '\n[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


@pytest.fixture
def index(tmp_path, monkeypatch):
    made = Index(tmp_path / "index")
    monkeypatch.setenv("UV_FIND_LINKS", str(made.folder))
    monkeypatch.setenv("UV_NO_INDEX", "1")
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    return made


def git(folder, *words):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *words]
    return subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder):
    if not Path(folder, ".git").exists():
        git(folder, "init", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "--allow-empty", "-m", "Change")
    return git(folder, "rev-parse", "HEAD")


def blocking(home, version="1.0", name="acme-guard", more=""):
    """The source of a guard that refuses any call with the word in its setting `blocked`."""
    code = f"""
@hookimpl
def tool_gate(ctx, call):
    if ctx.settings["blocked"] in str(call.args):
        return Deny("blocked by {version}")
"""
    manifest = '[settings.blocked]\ndefault = "zzz"\n[settings.token]\ntype = "secret"\n'
    project = home.project(name, code + more, manifest)
    path = project / "pyproject.toml"
    path.write_text(re.sub(r"(?m)^version = .*", f'version = "{version}"', path.read_text()))
    return project


FOLLOWING = """
def more(ctx, args):
    ctx.send("Then this.", deliver="follow_up")
    return "Sent."

@hookimpl
def register_commands(register): register(more)
"""
"""A plugin whose command `/more` makes another turn due."""
