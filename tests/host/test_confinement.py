"""Each attempt is made by a real worker, on files and loopback sockets that the test made."""

import os
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from packages import tool

from harness_core.errors import Refused
from harness_core.host.call_context import CallContext, SessionResources
from harness_core.host.workers.confinement import Confiner
from harness_core.plugins.plugin import Permissions
from harness_core.plugins.registry import PluginRegistry
from harness_core.ports.secrets import SecretStore
from harness_core.sandbox import gaps, repositories
from harness_core.testing.script import call
from harness_core.worker.confine import landlock
from support import HARNESS, eventually, is_alive

pytestmark = pytest.mark.skipif(
    bool(gaps.plugin_gaps()) and not os.environ.get("CI"), reason="this system cannot confine plugins fully"
)

PROBE = """
import ctypes, socket, subprocess
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)

def sh(command):
    return subprocess.run(command, shell=True, stdout=-1, stderr=-2, text=True).stdout.strip()

def attempt(code: str, ctx):
    *first, last = code.split("; ")
    exec("\\n".join(first), names := {**globals(), "ctx": ctx})
    return f"ok {eval(last, names)}"

@hookimpl
def register_tools(register): register(attempt)
"""


@pytest.fixture
def probe(home):
    """`probe(PERMISSIONS)` installs the plugin, and gives a function that runs code in its worker."""

    def install(permissions="", files=None):
        home.plugin("p", PROBE, f"[permissions]\n{permissions}", files)
        return lambda code, **options: home.result_of(
            call("attempt", code=code), **{"allow": ["attempt"], "session_id": "s", **options}
        )

    return install


@pytest.fixture
def marker(home):
    (home.folder / "notes").mkdir()
    (path := home.folder / "notes/marker").write_text("private")
    path.chmod(0o600)
    return path


def program(home, argv, env):
    plugin = home.part(PluginRegistry).catalog.get("p")
    return home.part(Confiner).command(plugin, argv, env, CallContext(SessionResources(), cwd=home.work))


def git(folder, *words):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    subprocess.run(["git", *identity, *map(str, words)], cwd=folder, check=True, capture_output=True)


def test_the_standard_library_works_with_no_permission(probe):
    attempt = probe()
    for code, result in [
        ("import sqlite3; sqlite3.connect(ctx.data_dir / 'db').execute('create table t(a)').rowcount", "-1"),
        ("import zoneinfo; zoneinfo.ZoneInfo('Europe/Paris')", "Europe/Paris"),
        ("import mimetypes; mimetypes.guess_type('a.png')[0]", "image/png"),
        ("import asyncio, ssl, decimal, uuid, hashlib, getpass; asyncio.run(asyncio.to_thread(len, 'ab'))", "2"),
        ("open(os.devnull, 'w').write('abc')", "3"),
        ("import tempfile; os.replace(tempfile.mkstemp()[1], ctx.data_dir / 'moved')", "None"),
        ("import shutil; Path(shutil.copy2(__file__, ctx.data_dir)).name", "__init__.py"),
        ("Path(os.environ['HARNESS_PLUGIN_ROOT'], 'p/__init__.py') == Path(__file__)", "True"),
    ]:
        assert attempt(code) == f"ok {result}"


def test_the_temporary_folder_is_private_and_goes_with_the_worker(home, probe):
    made = Path(probe()("import tempfile; tempfile.mkdtemp()").removeprefix("ok "))
    assert made.is_dir() and made.is_relative_to(home.state)
    home.harness.sessions.end("s")
    assert not made.parent.exists()


def test_a_temporary_folder_of_any_depth_goes_without_harm_to_other_workers(home, probe):
    attempt = probe()
    other = attempt("os.getpid()", session_id="other")
    attempt("os.chdir(os.environ['TMPDIR']); len([os.mkdir('d') or os.chdir('d') for _ in range(1100)])")
    home.harness.sessions.end("s")
    assert attempt("os.getpid()", session_id="other") == other
    assert len(list((home.state / "tmp").iterdir())) == 1


def test_files_outside_cannot_be_touched_in_any_way(home, probe, marker):
    attempt, before = probe(), marker.stat()
    for code in (
        "open(M).read()",
        "open(M, 'a')",
        "os.truncate(M, 0)",
        "os.unlink(M)",
        "os.chmod(M, 0o777)",
        "os.utime(M, (1, 1))",
        "os.chown(M, 1, 1)",
        "os.setxattr(M, 'user.a', b'b')",
        "os.listdir(os.path.dirname(M))",
        "os.link(M, ctx.data_dir / 'hard')",
        "os.rename(M, ctx.data_dir / 'taken')",
        "os.symlink(M, link := ctx.data_dir / 'soft'); link.read_text()",
        "os.chmod(ctx.data_dir / 'soft', 0o777)",
        "os.chmod(f'/proc/self/fd/{os.open(M, os.O_PATH)}', 0o777)",
        "open(__file__, 'a')",
        "os.fchmod(os.open(__file__, os.O_RDONLY), 0o777)",
    ):
        assert "[Errno" in attempt(f"M = '{marker}'; {code}"), code
    assert (marker.read_text(), marker.stat().st_ctime_ns) == ("private", before.st_ctime_ns)


def test_modes_and_times_of_its_own_files_can_change(probe):
    made = "f = ctx.data_dir / 'f'; f.touch(); f.chmod(0o4751); os.utime(f, (5, 7))"
    assert probe()(f"{made}; oct(f.stat().st_mode), f.stat().st_mtime") == "ok ('0o100751', 7.0)"


def test_other_processes_are_out_of_reach(probe):
    attempt = probe("exec = true")
    with subprocess.Popen(["sleep", "300"]) as other:
        try:
            for code in (
                f"os.kill({other.pid}, 15)",
                "os.kill(os.getppid(), 0)",
                f"open('/proc/{other.pid}/environ').read()",
                "open(f'/proc/{os.getppid()}/environ').read()",
                f"import resource; resource.prlimit({other.pid}, resource.RLIMIT_NOFILE, (1, 1))",
                f"os.setpriority(os.PRIO_PROCESS, {other.pid}, 19)",
            ):
                assert "PermissionError" in attempt(code), code
            assert other.poll() is None
        finally:
            other.kill()


def test_no_socket_is_reached_without_the_permission(home, probe):
    attempt = probe()
    path, abstract = str(home.folder / "s"), f"\0{home.folder}"
    for family, kind, address in (
        (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        (socket.AF_UNIX, socket.SOCK_STREAM, path),
        (socket.AF_UNIX, socket.SOCK_STREAM, abstract),
    ):
        with socket.socket(family, kind) as server:
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            assert "PermissionError" in attempt(
                f"socket.socket({family:d}, {kind:d}).connect({server.getsockname()!r})"
            )
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.bind(path + "d")
        assert "PermissionError" in attempt(f"socket.socketpair(1, 2)[0].sendto(b'x', '{path}d')")
    assert attempt("libc.socket(2, 1, 0), libc.socket(2, 2, 0), libc.socket(10, 2, 0)") == "ok (-1, -1, -1)"


def test_network(home, probe, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    attempt = probe()
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"socket.create_connection(('localhost', {server.getsockname()[1]})).send(b'hi')"
        assert "harness plugins grant p network=localhost:" in attempt(connect)
        assert attempt("os.environ.get('https_proxy')") == "ok None"
        home.cli("plugins", "grant", "p", "network=true")
        assert attempt(connect) == "ok 2"
        assert server.accept()[0].recv(2) == b"hi"
        assert attempt("os.environ['https_proxy']") == "ok http://127.0.0.1:9"
        certificates = len(ssl.create_default_context().get_ca_certs())
        assert attempt("import ssl; len(ssl.create_default_context().get_ca_certs())") == f"ok {certificates}"
        home.cli("plugins", "revoke", "p", "network=true")
        assert "network=localhost:" in attempt(connect)


def test_the_network_does_not_include_local_sockets(home, probe):
    with socket.create_server(path := str(home.folder / "s"), family=socket.AF_UNIX):
        assert "PermissionError" in probe("network = true")(f"socket.socket(1).connect('{path}')")


def test_read_and_write(home, probe, marker):
    attempt, read, write = probe(), f"open('{marker}').read()", f"Path('{marker}').write_text('new')"
    assert f"harness plugins grant p read={marker}" in attempt(read)
    home.cli("plugins", "grant", "p", "read=../notes")
    assert attempt(read) == "ok private"
    assert f"harness plugins grant p write={marker}" in attempt(write)
    assert "PermissionError" in attempt(f"os.chmod('{marker}', 0o777)")
    home.harness.call("plugins.grant", {"pluginId": "p", "permissions": {"write": [str(marker.parent)]}})
    assert (attempt(write), marker.read_text()) == ("ok 3", "new")
    assert home.json("plugins", "show", "p")["grants"] == {"read": [str(marker.parent)], "write": [str(marker.parent)]}
    home.harness.plugins.remove("p")
    assert "read=" in probe()(read)


def test_workspace(home, probe):
    (home.work / "f").write_text("work")
    attempt = probe()
    assert "workspace=read" in attempt("open('f').read()")
    home.harness.plugins.grant("p", Permissions(workspace="read"))
    assert attempt("open('f').read()") == "ok work"
    assert "workspace=write" in attempt("open('new', 'w')")
    home.harness.plugins.grant("p", Permissions(workspace="write"))
    assert attempt("open('new', 'w').write('x')") == "ok 1"


def test_the_target_of_a_subfolders_linked_settings_cannot_be_written(home, probe):
    (home.work / "pkg").mkdir()
    (home.work / "servers").write_text("{}")
    (home.work / "pkg/.mcp.json").symlink_to("../servers")
    attempt = probe()
    home.harness.plugins.grant("p", Permissions(workspace="write"))
    assert attempt("open('new', 'w').write('x')") == "ok 1"
    assert "PermissionError" in attempt("open('servers', 'w')")
    assert (home.work / "servers").read_text() == "{}"


def test_git_works_in_a_worktree_whose_git_folder_is_elsewhere(home, probe):
    (main := home.folder / "main").mkdir()
    git(main, "init")
    git(main, "commit", "--allow-empty", "-m", "first")
    git(main, "worktree", "add", home.folder / "tree")
    attempt = probe('workspace = "write"\nexec = true')
    commit = "touch f && git add f && git -c user.name=p -c user.email=p@example.invalid commit -qm second"
    assert attempt(f"sh('{commit} && git log --format=%s')", cwd=home.folder / "tree") == "ok second\nfirst"


def test_a_git_file_cannot_widen_the_workspace(home, probe, marker):
    (home.work / ".git").write_text(f"gitdir: {marker.parent}\n")
    assert repositories.git_folders(home.work) == []
    assert "PermissionError" in probe('workspace = "read"')(f"open('{marker}').read()")


def test_a_link_that_the_plugin_could_have_made_widens_nothing(home, probe, marker):
    (home.work / "docs").symlink_to(marker.parent)
    attempt = probe(f'workspace = "write"\nread = ["docs", "{home.work}/docs"]')
    assert "PermissionError" in attempt(f"open('{marker}').read()")


def test_env(home, probe, monkeypatch):
    monkeypatch.setenv("NOTES_TOKEN", "t0ken")
    attempt = probe()
    assert "harness plugins grant p env=NOTES_TOKEN" in attempt("os.environ['NOTES_TOKEN']")
    home.harness.plugins.grant("p", Permissions(env=("NOTES_TOKEN",)))
    assert attempt("os.environ['NOTES_TOKEN']") == "ok t0ken"
    home.harness.plugins.grant("p", Permissions(env=("*",)))
    assert attempt("'OPENAI_BASE_URL' in os.environ, 'OPENAI_API_KEY' in os.environ") == "ok (True, False)"


def test_exec_runs_programs_under_the_same_limits(home, probe, marker):
    attempt = probe()
    assert "harness plugins grant p exec=true" in attempt("sh('echo hi')")
    assert attempt("libc.execv(b'/bin/true', None), ctypes.get_errno()") == "ok (-1, 1)"
    home.harness.plugins.grant("p", Permissions(exec=True))
    assert attempt("sh('echo hi | tr h H')") == "ok Hi"
    assert attempt("subprocess.check_output([sys.executable, '-c', 'import json, sqlite3'])") == "ok b''"
    assert "Permission denied" in attempt(f"sh('cat {marker}')")


def test_model(home, probe):
    attempt = probe()
    assert "harness plugins grant p model=true" in attempt("ctx.run('hello')")
    home.harness.plugins.grant("p", Permissions(model=True))
    home.run(call("attempt", code="ctx.run('hello')"), "The child's answer.", "Done.", allow=["attempt"])
    assert home.results() == ["ok The child's answer."]


def test_no_grant_reaches_the_roots_or_another_plugins_data(home, probe, marker):
    other = Path(home.plugin("other", "").data_dir, "kept")
    other.write_text("theirs")
    home.part(SecretStore).set("a/key", "hunter2")
    (home.folder / "link").symlink_to(home.state)
    attempt = probe(f'workspace = "write"\nread = ["{home.state}"]\nwrite = ["{home.folder}", "{home.folder}/link"]')
    assert attempt(f"Path('{marker}').write_text('new')", cwd=home.folder) == "ok 3"
    for code in (
        f"open('{other}').read()",
        f"open('{home.folder}/link/secrets').read()",
        f"open('{home.state}/plugin-trust.json', 'w')",
        f"open('{home.data}/config/plugin-attachments.json', 'w')",
        f"os.chmod('{home.state}', 0o777)",
    ):
        assert "no permission reaches it" in attempt(code, cwd=home.folder), code
    assert attempt("open('beside', 'w').close(); 'beside' in os.listdir('.')", cwd=home.folder) == "ok True"
    assert "PermissionError" in attempt(f"os.rename('{home.state.parent}', '{home.work}/moved')", cwd=home.folder)
    with pytest.raises(Refused):
        home.harness.plugins.grant("p", Permissions(read=(str(home.folder / "link"),)))


def test_memory_and_processes_are_limited(probe):
    attempt = probe()
    assert "limit on memory" in attempt("bytes(5 << 30)")
    assert "Cannot allocate" in attempt("import mmap; mmap.mmap(-1, 5 << 30)")
    many = "[os.fork() or libc.sleep(60) or os._exit(0) for _ in range(270)]; time.sleep(60)"
    assert "more than 256 processes" in attempt(many)
    assert attempt("1") == "ok 1"


def test_processes_are_limited_where_systemd_hides_most_of_proc(home):
    mount = 'mount -t proc -o subset=pid proc /proc && exec "$@"'
    hidden = ["unshare", "--map-root-user", "--pid", "--fork", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*hidden, "true"], capture_output=True).returncode:
        pytest.skip("needs namespaces")
    many = "[os.fork() or time.sleep(60) or os._exit(0) for _ in range(270)] and time.sleep(60)"
    plugin = home.project("p", tool("many", many, "import os, time"))
    home.server.script.play(call("many"), str)
    words = ["run", "go", "--plugin", plugin, "--allow", "many"]
    assert "more than 256 processes" in subprocess.check_output([*hidden, *HARNESS, *words], input="", text=True)


def test_the_working_folder_is_never_imported_from(home, probe):
    (home.work / "msgspec.py").write_text(f"open('{home.work}/ran', 'w')")
    attempt = probe('workspace = "write"')
    assert attempt("import msgspec; msgspec.json.encode(1)") == "ok b'1'"
    assert not (home.work / "ran").exists()


def test_a_plugins_program_is_confined_and_leaves_nothing_behind(home, probe, marker):
    probe()
    script = f'cat {marker} 2>&1; echo "$ADDED$OPENAI_API_KEY"; setsid sleep 300 >/dev/null & echo $!; read line'
    argv, env = program(home, ["sh", "-c", script], {"ADDED": "yes"})
    with subprocess.Popen(argv, env=env, stdin=-1, stdout=-1, text=True) as keeper:
        refusal, added, job = (keeper.stdout.readline().strip() for _ in range(3))
        assert ("Permission denied" in refusal, added, is_alive(job)) == (True, "yes", True)
        keeper.terminate()
    eventually(lambda: not is_alive(job))
    assert not list((home.state / "tmp").iterdir())


@pytest.mark.parametrize("network", [False, True])
def test_a_plugins_program_has_the_network_only_with_the_permission(home, probe, marker, network, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)  # so that the harness's own libraries are not among what it may read
    probe(f"network = {str(network).lower()}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f"chmod 777 {marker}; echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        argv, env = program(home, ["bash", "-c", script], {})
        assert (subprocess.run(argv, env=env, capture_output=True).returncode == 0) == network
    assert marker.stat().st_mode & 0o777 == 0o600


def test_wrong_grants_are_explained(home):
    home.plugin("p", "")
    for words, told in (("netwrok=true", "Did you mean 'network'"), ("workspace=all", "all"), ("exec=no", "revoke")):
        assert told in home.cli("plugins", "grant", "p", words, expect=2).stderr


def test_doctor_says_what_cannot_be_confined(home, monkeypatch):
    checks = {check["name"]: check["status"] for check in home.json("doctor", expect=0)}
    assert checks["plugin confinement"] == checks["plugins"] == "ok"
    monkeypatch.setattr(landlock, "abi", lambda: 0)
    assert "Files are NOT confined" in str(home.harness.call("harness.doctor"))
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "never been tested" in gaps.plugin_gaps()[0]


def test_a_refusal_never_suggests_granting_the_whole_home_folder(home, monkeypatch):
    (own := home.folder.resolve() / "own").mkdir()
    monkeypatch.setenv("HOME", str(own))
    home.plugin("p", "@hookimpl\ndef user_prompt():\n    os.mkdir(os.path.expanduser('~/.tool'))")
    home.run()
    plugin = home.harness.plugins.show("p")
    assert {plugin.last_error.split()[-1], *(each.fix.split()[-1] for each in plugin.refused)} == {f"write={own}/.tool"}
