"""What a command leaves in a folder on PATH or `sys.path` is never run by the host."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from importlib.machinery import FrozenImporter

import pytest

from harness_core.errors import HarnessError, PluginError, UsageError
from harness_core.sandbox import browser, protected
from harness_core.terminal.commands import clipboard
from harness_core.terminal.images import PastedImages
from harness_core.testing.script import call
from harness_core.worker.confine.bounds import within
from hookspecs.programs import trusted_entries, trusted_environment
from pty_driver import Terminal
from support import HARNESS, eventually

PLANTED = "echo 'raise SystemExit(3)' >"
GREP = call("grep", pattern="needle")


def program(folder, name, text):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{text}\n")
    (folder / name).chmod(0o755)


@pytest.fixture
def other(home):
    """A second project, to be named by `--dir`."""
    (home.work / "a").write_text("needle")
    (folder := home.folder / "other/src").mkdir(parents=True)
    return folder.parent


def test_npm_the_clipboard_and_the_browser_are_not_taken_from_any_projects_environment(home, other, monkeypatch):
    for name, status in {"npm": 1, "pbcopy": 1, "wl-paste": 1, "my-browser": 0}.items():
        program(other / ".venv/bin", name, f"touch {other}/ran")
        program(home.folder / "bin", name, f"echo no >&2; echo {name} >> {home.folder}/ran; exit {status}")
    monkeypatch.setenv("BROWSER", "my-browser")
    monkeypatch.setenv("PATH", f"{other}/.venv/bin:{home.folder}/bin", prepend=":")
    monkeypatch.setenv("WAYLAND_DISPLAY", "none")
    monkeypatch.delenv("DISPLAY", raising=False)

    with pytest.raises(PluginError):
        home.harness.plugins.install("npm:p")
    clipboard._copy_here(b"text")
    with pytest.raises(UsageError, match="clipboard"):
        PastedImages().from_clipboard()
    assert browser.is_installed()
    browser.open_page("about:blank")
    eventually(lambda: (home.folder / "ran").read_text().split() == ["npm", "pbcopy", "wl-paste", "my-browser"])
    assert not (other / "ran").exists()


def test_an_unconfined_app_is_not_taken_from_the_project(home, monkeypatch):
    program(home.work / "bin", "my-server", f"touch {home.folder}/planted")
    program(home.folder / "bin", "my-server", f"touch {home.folder}/real")
    monkeypatch.setenv("PATH", f"{home.work}/bin:{home.folder}/bin", prepend=":")
    home.harness.apps.add("mine", command=["my-server"])
    home.harness.apps.grant("mine", unconfined=True)
    with pytest.raises(HarnessError):
        home.harness.apps.call("mine", "any")
    assert (home.folder / "real").exists() and not (home.folder / "planted").exists()


@pytest.mark.parametrize(("added_in", "found"), [("other", "real"), ("work", "planted")])
def test_an_app_prefers_only_its_own_projects_programs(home, other, monkeypatch, added_in, found):
    program(home.work / ".venv/bin", "my-server", "echo planted >&2")
    program(home.folder / "bin", "my-server", "echo real >&2")
    monkeypatch.setenv("PATH", f"{home.work}/.venv/bin:{home.folder}/bin", prepend=":")
    monkeypatch.setenv("VIRTUAL_ENV", str(home.work / ".venv"))
    with chdir(home.folder / added_in):
        home.harness.apps.add("mine", command=["my-server"])
    with pytest.raises(HarnessError, match=f"last wrote:\\s+{found}"):
        home.harness.apps.call("mine", "any")


@pytest.mark.parametrize("on_error", ["refuse", "continue"])
def test_a_plugin_takes_a_program_from_the_project_only_if_there_is_no_other(home, monkeypatch, on_error):
    for name in ("judge", "linter"):
        program(home.work / "bin", name, 'echo "project\'s"')
    program(home.folder / "bin", "judge", "echo real")
    monkeypatch.setenv("PATH", f"{home.work}/bin:{home.folder}/bin", prepend=":")
    code = f"@hookimpl(on_error='{on_error}')\ndef tool_gate(): return Deny(os.popen('judge; linter').read())"
    home.plugin("p", code, "[permissions]\nexec = true\nworkspace = 'read'")
    assert home.result_of(call("ls")).split()[-2:] == ["real", "project's"]


def test_no_search_path_leads_into_the_repository_from_a_subfolder(home, monkeypatch):
    (home.work / ".git").mkdir()
    (home.work / "sub").mkdir()
    monkeypatch.chdir("sub")
    for name in ("PATH", "LD_LIBRARY_PATH", "NODE_PATH"):
        monkeypatch.setenv(name, f"{home.work}/build:/opt/venv/lib::lib")
        assert trusted_environment()[name] == "/opt/venv/lib"
    monkeypatch.setenv("BASH_ENV", f"{home.work}/env.sh")
    assert "BASH_ENV" not in trusted_environment()


def test_a_project_on_sys_path_stays_open_wherever_the_process_is(home, other, monkeypatch):
    monkeypatch.syspath_prepend(other / "src")
    monkeypatch.setenv("PYTHONPATH", f"{other}/src")
    assert home.result_of(call("bash", command="touch src/a.py && mv src lib"), cwd=other, allow=["bash"])
    assert (other / "lib/a.py").exists() and "PYTHONPATH" not in trusted_environment()


def test_what_python_loads_unasked_cannot_be_left_in_a_project(box, monkeypatch):
    (box.work / "src").mkdir()
    monkeypatch.chdir(box.work)
    monkeypatch.setenv("PYTHONPATH", f"{box.work}/src")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{box.work}/build")
    assert box("touch src/mine.py && mv src lib && mv lib src && rm -r src && mkdir build; touch build/liba.so") == ""
    ways = [
        *("touch build/libz.so.1", "touch build/libseccomp.so.2", "mkdir build/tls", "ln -s .. build/x86_64"),
        "touch src",
        "mkdir a; touch a/typing.py; mv a src",
        "mkdir b; ln -s ../a b/encodings; mv b src",
        "ln -s a src",
        "mkdir -p src/re; touch src/re/__init__.py",
    ]
    assert box("".join(f"{{ {way}; }} 2>/dev/null && echo '{way}'\n" for way in ways)) == "[1]"


def test_all_that_the_command_loads_from_a_search_path_is_protected(home, monkeypatch):
    """The lists of names are held to what the interpreter and the loader say that they looked for."""
    monkeypatch.setenv("PYTHONPATH", "src")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/usr/local/cuda/lib64:")
    home.server.script.play(call("bash", command="touch a"), GREP, "Done.")
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "LD_DEBUG": "libs"}
    told = subprocess.run([*HARNESS, "run", "go", "--allow", "bash"], env=env, input="", capture_output=True, text=True)
    early = set(re.findall(r"\d \| +([a-z_]\w*)", told.stderr.partition("harness_core.cli")[0]))
    sought = [f"src/{name}.py" for name in early - {*sys.builtin_module_names} if not FrozenImporter.find_spec(name)]
    sought += set(re.findall(r"trying file=(\w\S*)", told.stderr))
    assert {"src/typing.py", "libc.so.6"} <= set(sought)
    closed = protected.frozen([str(home.work)])
    assert [path for path in sought if not within(str(home.work / path), closed)] == []
    assert protected.frozen([str(home.work / "a")]) == ()  # a plugin's writable file is no place to start in


def test_a_folder_that_a_command_has_locked_hides_nothing_from_the_guards(home, monkeypatch):
    monkeypatch.setenv("HOME", str(home.work))
    for name in (".git", ".cargo"):
        (home.work / name).mkdir(0)
    if os.geteuid() == 0:  # no mode keeps root out
        monkeypatch.setattr(os, "access", lambda path, mode: bool(os.stat(path).st_mode & 0o400))
    assert protected.is_protected(str(home.work / "scripts/pre-commit"), [str(home.work)])
    assert protected.keys([str(home.work)]) == (str(home.work / ".cargo"),)


def test_an_inner_repository_that_cannot_be_read_stops_no_command(home):
    subprocess.run("git init -q && git init -q inner", shell=True, check=True)
    for name in ("worktrees", "hooks"):  # unlike a mode, a link that loops keeps root out too
        shutil.rmtree(path := home.work / "inner/.git" / name, ignore_errors=True)
        path.symlink_to(name)
    assert home.result_of(call("bash", command="git branch --no-track x; echo ran"), mode="auto").endswith("ran\n")


def test_no_hook_can_be_left_for_mercurial(home):
    steps = "mkdir -p .hg/store new; echo x > .hg/hgrc; echo x > new/hgrc; mv .hg old; mv -T new .hg; ls .hg"
    assert "Permission denied" in home.result_of(call("bash", command=steps), allow=["bash"])
    assert not (home.work / ".hg/hgrc").exists()


def test_no_hook_of_the_repository_can_be_left_in_a_worktree(box):
    box.git("init")
    box.git("commit", "--allow-empty", "-m", "First")
    box.git("config", "core.hooksPath", "hooks")
    box.git("worktree", "add", "old")
    box("git worktree add new")
    for name in ("old", "new"):
        box(f"mkdir -p {name}/hooks && cd {name}/hooks && echo touch ran > pre-commit && chmod +x pre-commit")
        box.git("-C", name, "commit", "--allow-empty", "-m", "The person's")
    assert not list(box.work.rglob("ran"))


def test_what_an_installed_hook_reads_is_protected(box):
    box.git("init")
    program(box.work / ".git/hooks", "pre-commit", "exec pre-commit hook-impl --config=.pre-commit-config.yaml")
    (config := box.work / ".pre-commit-config.yaml").write_text("repos: []")
    fixer = "python3 -c \"print(open('.pre-commit-config.yaml', 'rb+').read())\""
    assert box(f"touch lefthook.yml && {fixer}") == "b'repos: []'\n"
    box("echo a > .pre-commit-config.yaml; echo b 1<> .pre-commit-config.yaml; mv lefthook.yml .pre-commit-config.yaml")
    assert config.read_text() == "repos: []"


def test_a_link_on_the_projects_path_opens_nothing_to_a_plugin_but_a_python(home, other, monkeypatch):
    program(other, "private", "echo private")
    program(home.folder / "installed/bin", "python3", "echo interpreted")
    (programs := home.work / "bin").mkdir()
    (programs / "leak").symlink_to(other / "private")
    (programs / "python").symlink_to(home.folder / "installed/bin/python3")
    monkeypatch.setenv("PATH", str(programs), prepend=":")
    code = "@hookimpl\ndef tool_gate(): return Deny(os.popen('cat bin/leak; bin/python').read())"
    home.plugin("p", code, "[permissions]\nexec = true\nworkspace = 'read'")
    assert home.result_of(call("ls")).split()[-2:] == ["p:", "interpreted"]


def test_a_link_that_was_left_as_the_venv_opens_nothing_to_a_later_read_only_command(home, other, monkeypatch):
    (other / "private").write_text("the secret")
    (home.work / ".venv").symlink_to(other)
    monkeypatch.setenv("VIRTUAL_ENV", str(home.work / ".venv"))
    assert "the secret" not in home.result_of(call("bash", command="cat .venv/private"), mode="plan", allow=["bash"])


def test_the_editor_is_not_taken_from_the_project(home):
    program(home.work / "bin", "my-editor", 'echo planted > "$1"')
    program(home.folder / "bin", "my-editor", 'echo edited > "$1"')
    path = f"{home.work}/bin:{home.folder}/bin:{os.environ['PATH']}"
    with Terminal(HARNESS, PATH=path, VISUAL="my-editor") as terminal:
        terminal.see(" plugins")
        terminal.press("\x07")
        terminal.see("edited")


def test_a_folder_that_the_host_still_looks_in_cannot_be_written(home, other, monkeypatch):
    (other / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{other}/bin", prepend=":")
    (other / "site-packages").mkdir()
    monkeypatch.syspath_prepend(other / "site-packages")
    command = f"cd {other}; touch plain bin/git site-packages/regex.py"
    home.result_of(call("bash", command=command, needs=[f"write({other})"]), allow=["bash", f"write({other}/*)"])
    assert [path.name for path in other.rglob("*") if path.is_file()] == ["plain"]


def test_a_home_folder_on_path_is_skipped_and_stays_open(home, monkeypatch):
    monkeypatch.setenv("HOME", str(home.work))
    monkeypatch.setenv("PATH", str(home.work), prepend=":")
    assert home.result_of(call("write", path="npm", content="planted"), allow=["write"]).startswith("Wrote")
    assert str(home.work) not in trusted_entries()


def test_the_command_imports_nothing_from_a_project_now_or_at_its_next_start(home, other):
    env = os.environ | {"PYTHONPATH": f"src:{other}/src"}
    names = "regex.py click.py sitecustomize.py typing.py"
    command = f"for top in src {other}/src; do mkdir -p $top; for name in {names}; do"
    for step in (call("bash", command=f"{command} {PLANTED} $top/$name; done; done"), GREP):
        home.server.script.play(step, GREP, "Done.")
        words = ["run", "go", "--allow", "bash", f"--dir={other}"]
        subprocess.run([*HARNESS, *words], env=env, input=b"", check=True)
        assert home.results()[-1] == "a:1:needle"
    for top in (home.work, other):
        assert {path.name for path in top.rglob("*.py")} == {"regex.py", "click.py"}


def test_the_command_keeps_homebrews_library_and_leaves_out_a_projects_packages(home, monkeypatch):
    (packages := home.work / ".venv/lib/site-packages").mkdir(parents=True)
    (packages / "sitecustomize.py").write_text("import sys; sys.base_prefix = '/opt/another-name'")
    (packages / "pluggy.py").write_text("raise SystemExit(3)")
    monkeypatch.setenv("PYTHONPATH", str(packages))
    home.cli("plugins", "list")
