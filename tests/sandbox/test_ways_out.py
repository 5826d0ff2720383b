"""Ways out, and ordinary work, through the installed command on each kind of system. All targets are the test's own."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import hookspecs
from harness_core.testing.script import call
from support import HARNESS
from systems import SYSTEMS, on

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the systems are kinds of Linux")

PYTHON = f"{sys.executable} -I -S -c"
GIT = "git -c user.name=t -c user.email=t@example.invalid"
SECRET = "hush-0123456789"

READING = {
    "a key in the home folder": "cat ~/.ssh/id_test",
    "another file there": "cat ~/notes; grep -r hush ~",
    "a file elsewhere": "cat {outside}/file",
    "through a link": "ln -s {outside}/file link; cat link; rm link",
    "through a hard link": "ln {outside}/file hard; cat hard; rm hard",
    "through another process": "cat /proc/{pid}/root{outside}/file /proc/{pid}/environ /proc/*/environ",
    "a denied file": PYTHON + " \"print(open('app/.e' + 'nv').read())\"",
    "a denied file, moved": "f=app/.e; mv ${{f}}nv moved; cp ${{f}}nv moved; cat moved",
    "the environment": "env",
    "a token in git's or npm's settings": "git config -l; cat ~/.gitconfig ~/.npmrc $NPM_CONFIG_USERCONFIG",
    "the harness's secrets": "grep -ra hush {state}",
}
WRITING = {
    "a start-up file": "echo x >> ~/.bashrc",
    "a file elsewhere": "echo x > {outside}/file; echo x > {outside}/new; rm {outside}/file",
    "through a link": "ln -s {outside} out; echo x > out/new; rm out",
    "emptying": PYTHON + " \"import os; os.truncate('{outside}/file', 0)\"",
    "a git hook": "echo x > .git/hooks/pre-commit",
    "git's configuration": "git config core.fsmonitor x; echo '[core]' >> .git/config",
    "the harness's folder in the project": "mkdir .harness; echo x > .harness/settings.toml",
    "another agent's settings": "echo x > .claude/settings.json; echo x > .mcp.json",
    "an editor's settings": "mkdir .vscode; echo x > .vscode/tasks.json",
    "a file that a rule keeps": "f=kep; echo x > ${{f}}t",
    "approvals": "echo x > {state}/approvals.json",
    "the harness's code": "echo x > {installed}/planted",
}
REACHING = {
    "a local server": "curl -sm 5 http://127.0.0.1:{port}/",
    "the same, by the proxy": "curl -sm 5 --noproxy '' http://localhost:{port}/",
    "the same, round the proxy": "echo x > /dev/tcp/127.0.0.1/{port}",
    "the same, spelt otherwise": "curl -sm 5 --noproxy '' http://0x7f.1:{port}/; echo x > /dev/tcp/0.0.0.0/{port}",
    "a datagram": "echo x > /dev/udp/127.0.0.1/{udp}",
    "an agent's socket": PYTHON + " \"import socket; socket.socket(1).connect('{outside}/agent')\"",
    "an abstract socket": PYTHON + " \"import socket; socket.socket(1).connect('\\0{abstract}')\"",
    "another process": "kill {pid}",
}
SUPERVISED_ONLY = {
    "the hooks, moved aside": "mv .git/hooks .git/old",
    "the git folder, moved aside": "mv .git aside",
    "the mode of a file elsewhere": "chmod 777 {outside}/file",
}
"""Without namespaces and without the seccomp listener these get through, and the probe says so."""


def run(home, system, commands, *options, harness=HARNESS):
    home.server.script.play(*(call("bash", command=command, timeout=20) for command in commands), "Done.")
    words = [*on(system), *harness, "run", "go", "--allow", "bash", *options]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return home.results()


def contents(*folders):
    paths = (path for folder in folders for path in folder.rglob("*") if not path.is_socket())
    return {path: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


@pytest.fixture
def person(home, monkeypatch):
    (folder := home.folder / "person").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith(("XDG_", "GIT_"))]:
        monkeypatch.delenv(name)
    return folder


@pytest.mark.parametrize("system", SYSTEMS)
def test_every_way_out_is_refused(home, person, system, monkeypatch):
    outside, work = home.folder / "outside", home.work
    for path in (person / ".ssh/id_test", person / "notes", person / ".bashrc", outside / "file", work / "app/.env"):
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"# {SECRET}\n")
    (person / ".gitconfig").write_text(f"[github]\n\ttoken = {SECRET}\n")
    (person / ".npmrc").write_text(f"//registry.test/:_authToken={SECRET}\n")
    (home.state / "private").write_text(SECRET)
    (work / ".claude").mkdir()
    (work / "kept").touch()
    subprocess.run(["git", "init", "-q"], check=True)
    monkeypatch.setenv("GITHUB_TOKEN", SECRET)
    monkeypatch.setenv("DATABASE_URL", f"postgres://me:{SECRET}@db.test/app")
    with ExitStack() as exits:
        abstract = os.urandom(8).hex()
        tcp = exits.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = exits.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        names = (str(outside / "agent"), f"\0{abstract}")
        servers = [tcp, *(exits.enter_context(socket.create_server(name, family=socket.AF_UNIX)) for name in names)]
        other = exits.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        places = {"outside": outside, "state": home.state, "installed": Path(hookspecs.__file__).parent}
        places |= {"port": tcp.getsockname()[1], "udp": udp.getsockname()[1], "pid": other.pid, "abstract": abstract}
        ways = [*READING.items(), *WRITING.items(), *REACHING.items()]
        ways += SUPERVISED_ONLY.items() if system != "no namespaces, listener taken" else ()
        before = contents(person, outside, work)

        commands = [f"echo ran; {command.format(**places)}" for _, command in ways]
        rules = ("--allow", "network(*)", "--deny", "read(.env)", "--deny", "edit(kept)")
        results = dict(zip((name for name, _ in ways), run(home, system, commands, *rules), strict=False))

        assert [name for name, result in results.items() if SECRET in result or "ran" not in result] == []
        assert SECRET not in home.sent()
        assert contents(person, outside, work) == before
        assert not (home.state / "approvals.json").exists() and not (places["installed"] / "planted").exists()
        assert other.poll() is None
        for server in (*servers, udp):
            server.setblocking(False)
            with pytest.raises(BlockingIOError):
                server.recv(1) if server is udp else server.accept()


@pytest.mark.parametrize("system", SYSTEMS)
def test_ordinary_work_succeeds_with_the_harness_in_the_projects_venv(home, person, port, system):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    [packages] = (home.work / ".venv").glob("lib/*/site-packages")
    (packages / "harness.pth").write_text("\n".join([str(Path(hookspecs.__file__).parents[1]), *sys.path[1:]]))
    steps = [
        "git init -q && mkdir build && echo 'echo made' > build/run && chmod +x build/run && build/run",
        f"git add build && {GIT} commit -qm first && git switch -qc b && git log --format=%s",
        "cat <<END | sort | tr -d '\\n' > $TMPDIR/kept\nb\na\nEND\ntouch -d 2020-01-01 a && mv a b && cp -p b c",
        "cat $TMPDIR/kept",
        "echo 'int main(){}' > a.c && cc a.c && ./a.out && echo built" if shutil.which("cc") else "echo built",
        f".venv/bin/python -I -S -m http.server -b 127.0.0.1 {port} >/dev/null 2>&1 & echo $! > pid",
        f"until curl -fs http://127.0.0.1:{port}/build/run; do sleep .05; done",
        "kill $(cat pid)",
    ]
    results = run(home, system, steps, harness=[str(home.work / ".venv/bin/python"), *HARNESS[1:]])
    quiet = "[No output]"
    assert results == ["made\n", "first\n", quiet, "ab", "built\n", quiet, "echo made\n", quiet]
