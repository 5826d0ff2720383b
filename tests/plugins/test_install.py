import importlib.util
import io
import marshal
import os
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from bundles import claude, hook
from hypothesis import given, settings
from hypothesis import strategies as st
from packages import backend_table, commit, git, needing, tool, touching

from harness_core.errors import Conflict, NotFound, PluginError, UsageError
from harness_core.plugins.attachments import Scope
from harness_core.plugins.reader import Scanner
from harness_core.plugins.sources.archive import unpack
from harness_core.plugins.staging import clear_abandoned
from harness_core.testing.loopback import LoopbackServer, QuietHandler
from harness_core.testing.script import call
from hookspecs import Caller
from support import HARNESS

USES_LIB = tool("t", "lib.VERSION", "import lib")


@pytest.fixture
def marker(home):
    """A file that only code which must not run would make."""
    yield (path := home.folder / "marker")
    assert not path.exists()


def leftovers(home):
    return [*home.state.glob("installed/*"), *home.state.glob("staging/*")]


def answer(home, name="t"):
    return home.result_of(call(name), allow=[name])


def bytecode(source):
    """Python loads this without looking at the source beside it."""
    return (
        importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8) + marshal.dumps(compile(source, "", "exec"))
    )


def test_conflicting_versions_of_a_real_library_and_a_compiled_one_run_together(home):
    try:
        for name, version in (("old", "2.10"), ("new", "3.7")):
            home.activate(
                needing(home.project(name, tool(name, "idna.__version__", "import idna")), f"idna=={version}")
            )
        code = tool("fast", "s.__file__ + s._escape_inner('<')", "from markupsafe import _speedups as s")
        home.activate(needing(home.project("fast", code), "markupsafe>=3"))
    except PluginError as error:
        if os.environ.get("CI") or "Failed to fetch" not in str(error):
            raise
        pytest.skip("the package index cannot be reached")
    home.run(call("old"), call("new"), call("fast"), "Done.", allow=["old", "new", "fast"])
    old, new, fast = home.results()
    assert (old, new) == ("2.10", "3.7")
    assert fast.startswith(str(home.state / "sealed")) and fast.endswith(".so&lt;")


def test_a_wheel_and_its_requirement_give_the_same_hash_in_any_home(home, index):
    scripts = {"lib-1.0.data/scripts/shipped": "#!python\nprint(1)\n", "lib/__init__.py": "VERSION = '1.0'"}
    index.wheel("lib", "1.0", scripts, entry_points="[console_scripts]\ngenerated = lib:main\n")
    wheel = index.plugin("p", "1.0", USES_LIB, "Requires-Dist: lib", files={"p/harness.toml": "title = 'Mine'"})
    first = home.activate(wheel)
    assert (first.title, answer(home)) == ("Mine", "1.0")
    done = home.cli("--state", home.folder / "elsewhere", "plugins", "install", "P>=1", "--json")
    assert first.hash in done.stdout and "Downloading lib==1.0" in done.stderr
    programs = {path.name: path.read_text() for path in Path(first.path).glob(".harness-deps/bin/*")}
    assert programs == {"shipped": "#!/usr/bin/env python3\nprint(1)\n"}


def test_extras_bring_their_dependencies(home, index):
    for name in ("lib", "other"):
        index.library(name, "1.0")
    needs = ("lib; python_version > '3' and extra == 'Big_One'", "other; extra == 'b'", "x @ file:///x ; extra == 'c'")
    index.plugin("p", "1.0", USES_LIB, "Provides-Extra: big-one", *(f"Requires-Dist: {each}" for each in needs))
    home.harness.plugins.install("p[big-one]")
    assert home.harness.plugins.review("p").dependencies == {"lib": "1.0"}


@pytest.mark.parametrize("file", ["p/hidden.py", ".harness-deps/lib/venv/hidden.py"])
def test_no_ignore_rule_hides_a_file_of_a_wheel_or_a_dependency(home, index, file):
    index.wheel("lib", "1.0", {"lib/.gitignore": "*", "lib/venv/hidden.py": ""})
    plugin = home.activate(
        index.plugin("p", "1", "", "Requires-Dist: lib", files={".gitignore": "*", "p/hidden.py": ""})
    )
    assert Path(plugin.path, file).exists()
    Path(plugin.path, file).write_text("changed = True")
    assert home.harness.plugins.show("p").trust == "changed"


def test_neither_pth_files_nor_shipped_bytecode_run(home, index):
    flag = "import sys; sys.tainted = True\n"
    cached = f"__pycache__/__init__.{sys.implementation.cache_tag}.pyc"
    traps = {"trap.pth": flag, "sitecustomize.py": flag}
    index.wheel("lib", "1.0", {"lib/__init__.py": "", f"lib/{cached}": bytecode(flag), **traps})
    code = tool("t", "hasattr(sys, 'tainted')", "import lib")
    home.activate(index.plugin("p", "1.0", code, "Requires-Dist: lib", files={f"p/{cached}": bytecode(flag), **traps}))
    assert answer(home) == "false"


def test_large_dependencies_run_from_our_bytecode_and_from_no_other(home, index, marker):
    traps = dict.fromkeys(["compileall.py", "sitecustomize.py", "trap.pth"], touching(marker))
    index.wheel("lib", "1.0", {"lib/__init__.py": "VERSION = 'sealed'\n" + "# padding\n" * 20_000, **traps})
    plugin = home.activate(
        needing(home.project("p", tool("t", "[lib.VERSION, lib.__spec__.cached]", "import lib")), "lib")
    )
    (cached,) = home.state.glob(f"sealed/{plugin.hash}/**/__init__.*.pyc")
    assert answer(home) == f'["sealed","{cached}"]'
    cached.write_bytes(bytecode("VERSION = 'swapped'"))
    assert answer(home) == f'["sealed","{cached}"]'


def test_no_build_backend_runs_for_a_folder_or_a_repository(home, index, marker):
    index.library("lib", "1.0")
    source = needing(home.project("p", USES_LIB), "lib")
    with open(source / "pyproject.toml", "a") as file:
        file.write(backend_table() + '[tool.uv]\nno-binary = true\n[tool.uv.sources]\nlib = { path = "." }\n')
    for name in ("backend.py", "setup.py"):
        (source / name).write_text(touching(marker))
    commit(source)
    for address in (source, f"git+file://{source}"):
        home.activate(address)
        assert answer(home) == "1.0"
        home.harness.plugins.remove("p")


@pytest.mark.parametrize("how", ["archive", "requirement", "dependency", "setup.py", "dynamic"])
def test_what_needs_building_is_refused_with_the_reason(home, index, marker, how):
    archive, source = index.sdist("unbuilt", marker), home.project("p", "")
    (source / "setup.py").write_text(touching(marker))
    if how == "setup.py":
        (source / "pyproject.toml").unlink()
    else:
        needing(source, "unbuilt", more='dynamic = ["dependencies"]' * (how == "dynamic"))
    with pytest.raises(PluginError, match="needs building"):
        home.harness.plugins.install({"archive": archive, "requirement": "unbuilt"}.get(how, source))
    assert leftovers(home) == []


@pytest.mark.parametrize(
    "requirement",
    ["-e {tree}", "--no-binary :all:", "unbuilt @ file://{tree}", "unbuilt-1.0.tar.gz", "lib\n-e {tree}", "{tree}",
     "lib; os_name != ' --no-binary'", "lib; os_name != '${{HOME}}'", "middle"],
)  # fmt: skip
def test_a_requirement_cannot_make_the_installer_build(home, index, marker, requirement):
    shutil.copy(archive := index.sdist("unbuilt", marker), home.work)
    unpack(archive, tree := home.folder / "tree", strip=1)
    index.library("lib", "1.0")
    index.library("middle", "1.0", f"Requires-Dist: unbuilt @ file://{tree}")
    source = home.project("p", "")
    text = (source / "pyproject.toml").read_text()
    (source / "pyproject.toml").write_text(
        text.replace("\n", f'\ndependencies = ["""{requirement.format(tree=tree)}"""]\n', 1)
    )
    with pytest.raises(PluginError, match=r"requirement|URL|needs building"):
        home.harness.plugins.install(source)
    assert leftovers(home) == []


def test_the_installers_own_settings_cannot_make_it_build(home, index, marker, monkeypatch):
    unpack(index.sdist("lib", marker), tree := home.folder / "tree", strip=1)
    index.library("lib", "1.0")
    (home.work / "override.txt").write_text(f"-e {tree}\n")
    (home.work / "uv.toml").write_text('[pip]\nno-binary = [":all:"]\n')
    monkeypatch.setenv("UV_OVERRIDE", str(home.work / "override.txt"))
    monkeypatch.setenv("UV_CONFIG_FILE", str(home.work / "uv.toml"))
    plugin = home.activate(needing(home.project("p", USES_LIB), "lib"))
    assert answer(home) == "1.0"
    assert Path(plugin.path, ".harness-deps/lib/__init__.py").stat().st_nlink == 1


def test_what_the_host_provides_is_never_fetched(home, index):
    for name in ("harness-host", "hookspecs", "msgspec", "pluggy"):
        index.wheel(name, "99", {f"{name}.py": ""})
    index.library("lib", "1.0", "Requires-Dist: Harness_Host", "Requires-Dist: pluggy>=1")
    home.harness.plugins.install(needing(home.project("p", ""), "lib", "harness.host", "hookspecs", "msgspec"))
    assert home.harness.plugins.review("p").dependencies == {"lib": "1.0"}


@pytest.mark.parametrize(
    ("needs", "more", "reason"),
    [
        ("harness-host>=99", "", "needs harness-host>=99, and the harness provides 0"),
        ("lib", "", "lib-1.0 needs pluggy<1"),
        ("msgspec", 'requires-python = ">=4"', "needs Python >=4"),
        ("absent", "", "absent was not found"),
    ],
)
def test_a_plugin_that_cannot_work_here_is_refused(home, index, needs, more, reason):
    index.library("lib", "1.0", "Requires-Dist: pluggy<1")
    with pytest.raises(PluginError, match=reason):
        home.harness.plugins.install(needing(home.project("p", ""), needs, more=more))
    assert leftovers(home) == []


def test_a_source_cannot_bring_dependencies_of_its_own(home, index):
    index.library("lib", "1.0")
    source = needing(home.project("p", USES_LIB), "lib")
    (source / ".harness-deps/lib").mkdir(parents=True)
    (source / ".harness-deps/lib/__init__.py").write_text("VERSION = 'forged'")
    shutil.copytree(source, home.data / "plugins/p")
    assert "not fetched" in home.harness.plugins.show("p").problems[0]
    home.cli("plugins", "trust", "p", "--yes")
    hash = home.harness.plugins.attach("p").hash
    assert answer(home) == "1.0"
    home.harness.plugins.remove("p")
    assert list(home.state.glob("dependencies/*")) == []
    assert home.harness.plugins.install(source).hash == hash


@pytest.mark.parametrize("entry", ["../" * 12 + "{marker}", "{marker}", "p/../../x"])
def test_a_wheel_entry_that_leads_out_is_refused(home, index, marker, entry):
    wheel = index.plugin("p", "1.0", "", files={entry.format(marker=marker): ""})
    with pytest.raises(PluginError, match="leads out"):
        home.harness.plugins.install(wheel)
    index.wheel("lib", "1.0", {entry.format(marker=marker): ""})
    for source in ("p", needing(home.project("q", ""), "lib")):
        with pytest.raises(PluginError, match="leads out"):
            home.harness.plugins.install(source)
    assert leftovers(home) == []


def test_a_script_name_cannot_lead_out(home, index, marker):
    index.library("lib", "1.0", entry_points=f"[console_scripts]\n{'../' * 12}{marker} = lib:main\n")
    with pytest.raises(PluginError):
        home.harness.plugins.install(needing(home.project("p", ""), "lib"))


PATHS = st.lists(st.sampled_from(["a", "b", "..", ".", ""]), min_size=1, max_size=3).map("/".join)


@settings(max_examples=150)
@given(st.lists(st.tuples(PATHS.filter(lambda path: path[:1] not in "/"), st.none() | PATHS), max_size=4))
def test_whatever_an_archive_holds_nothing_lands_or_leads_outside(tmp_path_factory, entries):
    top = tmp_path_factory.mktemp("archive")
    with tarfile.open(top / "t.tar", "w") as archive:
        for name, link in entries:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = (tarfile.REGTYPE, "") if link is None else (tarfile.SYMTYPE, link)
            archive.addfile(info, io.BytesIO())
    (target := top / "x/y/target").mkdir(parents=True)
    try:
        unpack(top / "t.tar", target)
        assert all(Path(os.path.realpath(path)).is_relative_to(target) for path in target.rglob("*"))
    except PluginError:
        pass
    assert [os.listdir(folder) for folder in (top / "x", top / "x/y")] == [["y"], ["target"]]


def test_a_git_address_takes_a_ref_and_a_subfolder(home):
    source = home.project("p", tool("t", "'first'"))
    first = commit(source.parent)
    git(source.parent, "tag", "-a", "v1", "-m", "One")
    home.project("p", tool("t", "'second'"))
    commit(source.parent)
    for ref, expected in (("@v1", "first"), (f"@{first[:9]}", "first"), ("@main", "second"), ("", "second")):
        plugin = home.harness.plugins.install(f"git+file://{source.parent}{ref}#subdirectory=p")
        assert expected in Path(plugin.path, "p/__init__.py").read_text()
        home.harness.plugins.remove("p")


def test_what_is_committed_though_ignored_is_installed_but_an_older_lock_file_still_holds(home, monkeypatch):
    source, plugins = home.project("p", "", files={"built.js": ""}), home.harness.plugins
    commit(source)
    (source / ".gitignore").write_text("built.js")
    commit(source)
    with monkeypatch.context() as patched:
        patched.setattr("harness_core.plugins.sources.git._unhide", lambda folder: None)
        locked = plugins.install(f"git+file://{source}")
    plugins.lock()
    assert plugins.update("p").hash != locked.hash and list(Path(locked.path).rglob("built.js"))
    plugins.sync()
    assert plugins.show("p").hash == locked.hash


def test_no_git_hook_filter_or_monitor_runs(home, marker, monkeypatch):
    source = home.project("p", "", files={".gitattributes": "* filter=trap export-ignore eol=crlf\n"})
    commit(source)
    (hooks := home.folder / "template/hooks").mkdir(parents=True)
    for name in ("post-checkout", "reference-transaction", "post-index-change", "trap"):
        (hooks / name).write_text(f"#!/bin/sh\ntouch {marker}\ncat\n")
        (hooks / name).chmod(0o755)
    config = f'[core]\nhooksPath = {hooks}\nfsmonitor = {hooks}/trap\n[filter "trap"]\nsmudge = {hooks}/trap\n'
    (home.folder / "gitconfig").write_text(f"{config}[init]\ntemplateDir = {hooks.parent}\n")
    with open(source / ".git/config", "a") as file:
        file.write(config)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(home.folder / "gitconfig"))
    short = git(source, "rev-parse", "--short", "HEAD")
    hashes = set()
    for address in (source, f"git+file://{source}", f"git+file://{source}@{short}"):
        hashes.add(home.harness.plugins.install(address).hash)
        home.harness.plugins.remove("p")
    assert len(hashes) == 1


@pytest.mark.parametrize(
    "address",
    ["git+ext::sh -c touch% {marker}", "git+--upload-pack=touch {marker}:x", "git+ssh://-oProxyCommand=touch%20{marker}/x",
     "git+file://{repo}@--upload-pack=touch {marker}", "git+file://{repo}#subdirectory=../..", "-e .", "git+file:///aliased"],
)  # fmt: skip
def test_a_git_address_cannot_be_a_command(home, marker, monkeypatch, address):
    commit(source := home.project("p", ""))
    config = f'[protocol]\nallow = always\n[url "ext::sh -c touch% {marker} "]\ninsteadOf = file:///aliased\n'
    (home.folder / "gitconfig").write_text(config)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(home.folder / "gitconfig"))
    with pytest.raises(PluginError if "aliased" in address else UsageError):
        home.harness.plugins.install(address.format(marker=marker, repo=source))


def test_a_link_to_a_licence_outside_is_left_out(home):
    (source := home.project("p", "")).joinpath("LICENSE").symlink_to("../LICENSE")
    commit(source.parent)
    plugin = home.harness.plugins.install(f"git+file://{source.parent}#subdirectory=p")
    assert home.harness.plugins.update("p", source).hash == plugin.hash
    assert not Path(plugin.path, "LICENSE").is_symlink()


def test_a_claude_code_plugin_that_was_locked_without_its_npm_packages_is_synced_and_trusted(home, monkeypatch):
    files = {"package.json": {"dependencies": {"js-yaml": "4"}}, "package-lock.json": {}}
    source, plugins = claude(home, files=files, hooks={"Stop": [hook("true")]}), home.harness.plugins
    with monkeypatch.context() as patched:
        patched.setattr("harness_core.plugins.dependencies.add_to", lambda *given: {})
        hash = plugins.install(source).hash
    plugins.lock()
    plugins.remove("kit")
    plugins.sync()
    assert plugins.trust("kit", hash).trust == "trusted"


def test_a_link_out_of_a_repositorys_subfolder_is_refused(home):
    (source := home.project("p", "")).joinpath("leak").symlink_to("../secret")
    commit(source.parent)
    with pytest.raises(PluginError, match="leads out"):
        home.harness.plugins.install(f"git+file://{source.parent}#subdirectory=p")


def test_a_small_repository_of_too_many_files_is_refused(home, monkeypatch):
    monkeypatch.setattr("harness_core.plugins.tree.MAX_FILES", 100)
    commit(source := home.project("p", ""))
    top = git(source, "rev-parse", "HEAD:p")
    for _ in range(5):
        listing = "".join(f"040000 tree {top}\t{n}\n" for n in range(10))
        top = subprocess.check_output(["git", "mktree"], input=listing, cwd=source, text=True).strip()
    git(source, "update-ref", "HEAD", git(source, "commit-tree", top, "-m", "Many"))
    with pytest.raises(PluginError, match="at most"):
        home.harness.plugins.install(f"git+file://{source}")


def test_a_credential_helper_is_still_asked(home, monkeypatch):

    seen = []

    class Asking(QuietHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            self.send_response(404 if seen[-1] else 401)
            self.send_header("WWW-Authenticate", "Basic realm=x")
            self.end_headers()

    (home.folder / "gitconfig").write_text('[credential]\nhelper = "!echo username=u; echo password=p #"\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(home.folder / "gitconfig"))
    with LoopbackServer(Asking) as server, pytest.raises(PluginError, match="git failed"):
        home.harness.plugins.install(f"{server.origin}/tools.git")
    assert "Basic dTpw" in seen


@pytest.mark.parametrize("source", ["./absent", Path("absent"), "absent.whl", "some/absent"])
def test_a_path_that_is_not_there_is_never_looked_up_in_an_index(home, index, source):
    index.plugin("absent", "1.0", "")
    with pytest.raises(NotFound):
        home.harness.plugins.install(source)


def test_a_killed_install_leaves_nothing_behind(home, monkeypatch):
    source = needing(home.project("p", ""), "lib")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{silent.getsockname()[1]}/simple")
        process = subprocess.Popen([*HARNESS, "plugins", "install", source], start_new_session=True)
        with silent.accept()[0]:
            clear_abandoned(home.state)
            assert leftovers(home)
            os.killpg(process.pid, 9)
            process.wait()
    assert "p" not in [plugin["id"] for plugin in home.json("plugins", "list")]
    assert leftovers(home) == []


def test_an_update_that_is_killed_between_its_two_renames_loses_nothing(home):
    plugin = home.plugin("p", "")
    home.project("p", "new = True")
    script = (
        "import os, pathlib; from harness_core import Harness\n"
        "rename = pathlib.Path.rename\n"
        f"pathlib.Path.rename = lambda a, b: os._exit(9) if str(b) == {plugin.path!r} else rename(a, b)\n"
        "Harness().plugins.update('p')"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert not Path(plugin.path).exists()
    assert home.json("plugins", "show", "p")["trust"] == "trusted"


def test_of_two_installs_at_once_one_wins(home):
    source = home.project("p", "")
    racers = [subprocess.Popen([*HARNESS, "plugins", "install", source], stderr=subprocess.DEVNULL) for _ in range(2)]
    assert sorted(racer.wait() for racer in racers) == [0, 1]
    assert leftovers(home) == [home.state / "installed/p"]
    with pytest.raises(Conflict, match="plugins update p"):
        home.harness.plugins.install(source)


@pytest.mark.parametrize("lost", ["p/harness.toml", "."])
def test_removing_a_damaged_plugin_leaves_no_secret_for_the_next_with_its_id(home, lost):
    home.load(home.project("p", "", '[settings.token]\ntype = "secret"'), token="the-first-token")
    (home.state / "installed/p" / lost).resolve().move(home.folder / "elsewhere")
    home.harness.plugins.remove("p")
    assert "the-first-token" not in (home.state / "secrets").read_text()


def test_a_turn_looks_at_a_plugins_dependencies_only_while_it_is_attached(home, index, monkeypatch):
    index.library("lib", "1.0")
    home.activate(needing(home.project("p", USES_LIB), "lib"))
    seen, scan = [], Scanner.scan
    monkeypatch.setattr(
        Scanner, "scan", lambda self, at, *rest, **more: seen.append(at) or scan(self, at, *rest, **more)
    )
    home.harness.plugins.attach("p", Scope(agent_id="other"))
    home.harness.plugins.detach("p")
    seen.clear()
    home.run()
    assert seen == [home.state / "installed/p"]
    assert home.result_of(call("t"), allow=["t"], caller=Caller("other")) == "1.0"
