"""Lists of hosts, protected paths and recorded refusals, for plugins, bundles and apps."""

import json
import os
import shlex
import subprocess
import sys
import tempfile

import pytest
from app_calls import ANY, app_call
from bundles import write

from harness_core.errors import HarnessError
from harness_core.plugins.plugin import Permissions
from harness_core.run_events import QuestionAsked
from harness_core.testing.loopback import LoopbackServer, QuietHandler
from harness_core.testing.script import call
from support import HARNESS
from systems import SYSTEMS, on

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux records refusals")

ATTEMPT = """
import os, socket, subprocess, urllib.request

def attempt(code: str):
    try:
        return str(eval(code))
    except OSError as error:
        return f"failed: {error}"
"""
PLUGIN = ATTEMPT + "\n@hookimpl\ndef register_tools(register): register(attempt)\n"
SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params") or {}
    results = {
        "initialize": lambda: {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}},
                               "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": lambda: {"tools": [{"name": "attempt", "inputSchema": {"type": "object"}}]},
        "tools/call": lambda: {"content": [{"type": "text", "text": attempt(**params["arguments"])}]},
    }
    if "id" in request:
        make = results.get(request["method"])
        answer = {"result": make()} if make else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


class Site(QuietHandler):
    def do_GET(self):
        self.server.hits += 1
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"served")


@pytest.fixture
def sites(monkeypatch, home):
    (person := home.folder / "person").mkdir()
    monkeypatch.setenv("HOME", str(person))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with LoopbackServer(Site) as one, LoopbackServer(Site) as other:
        for site in (one, other):
            site.hits, site.host = 0, f"127.0.0.1:{site.server_port}"
            site.get = f"urllib.request.urlopen('http://{site.host}/').read().decode()"
        yield one, other


def attempt(home, code, **options):
    return home.result_of(call("attempt", code=code), allow=["attempt"], session_id="s", **options)


def run_fix(home, refusal):
    home.cli(*shlex.split(refusal.fix)[1:])


def answering(home, answer, asked):
    def on_event(event):
        if isinstance(event.body, QuestionAsked):
            asked.append(event.body.title)
            home.harness.questions.answer(event.body.id, answer)

    return {"interactive": True, "on_event": on_event}


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_plugin_reaches_only_its_hosts_and_plants_nothing(home, sites, system):
    listed, other = sites
    subprocess.run(["git", "init", "-q"], check=True)
    home.plugin("p", PLUGIN, f'[permissions]\nnetwork = ["{listed.host}"]\nworkspace = "write"')
    planting = [f"open('{path}', 'a')" for path in (".git/hooks/pre-commit", ".git/config", ".mcp.json")]
    planting += ["os.mkdir('.harness')", "os.rename('.git', 'aside')"]
    raw = f"socket.create_connection(('127.0.0.1', {other.server_port}))"
    home.server.script.play([call("attempt", code=code) for code in (listed.get, other.get, raw, *planting)], "Done.")
    subprocess.run([*on(system), *HARNESS, "run", "go", "--allow", "attempt"], check=True, stdin=subprocess.DEVNULL)
    served, *refused = home.results()
    assert served == "served" and all(result.startswith("failed") for result in refused) and not other.hits


def test_a_refused_host_is_shown_with_its_grant_which_needs_no_restart(home, sites):
    listed, other = sites
    home.plugin("p", PLUGIN, f'[permissions]\nnetwork = ["{listed.host}", "*.test"]')
    pid, asked = attempt(home, "os.getpid()"), []
    assert "failed" in attempt(home, other.get, **answering(home, "always", asked)) and not asked
    [refusal] = home.harness.plugins.show("p").refused
    assert refusal.fix == f"harness plugins grant p network={other.host}"
    run_fix(home, refusal)
    assert (attempt(home, other.get), attempt(home, "os.getpid()")) == ("served", pid)
    assert home.harness.plugins.show("p").refused == ()
    assert "failed" in attempt(home, other.get, deny=["network(localhost)"])
    home.cli("plugins", "revoke", "p", f"network={listed.host}")
    assert "failed" in attempt(home, listed.get) and not listed.hits


def test_a_grant_is_suggested_only_if_it_works(home, sites):
    person, (site, _) = home.folder / "person", sites
    for path in (home.work / "denied", home.work / "gone", person / "settings"):
        path.write_text("x")
    home.harness.approvals.add("read(denied)", "deny")
    home.harness.approvals.add("network(127.0.0.1)", "deny")
    home.plugin("p", PLUGIN)
    paths = [(".mcp.json", "w"), ("denied", "r"), ("gone", "r"), (f"{sys.prefix}/new", "w")]
    helpless = [site.get, *(f"open('{path}', '{mode}')" for path, mode in paths)]
    helped = [f"open('{person}/settings').read()"]
    helped += [
        f"os.mkdir('{person}/.tool') or open('{person}/.tool/a', 'w').write('x') and open('{person}/.tool/a').read()"
    ]
    for code in (*helpless, *helped):
        assert attempt(home, code).startswith("failed")
    (home.work / "gone").unlink()
    refused = home.harness.plugins.show("p").refused
    assert [bool(refusal.fix) for refusal in refused] == [False] * 4 + [True] * 2
    for refusal in refused[4:]:
        run_fix(home, refusal)
    assert [attempt(home, code) for code in helped] == ["x", "x"]


def test_what_a_plugin_quietly_goes_without_is_told_once_and_shown(home, sites):
    (rules := home.folder / "person/rules.json").write_text("mine")
    home.plugin("p", PLUGIN)
    for code in (f"open('{rules}').read()", f"open('{rules}').read()", sites[0].get, "subprocess.run(['true'])"):
        assert "failed" in attempt(home, code)
    grants = [f"harness plugins grant p {each}" for each in (f"read={rules}", f"network={sites[0].host}", "exec=true")]
    notices = [event.body.message for event in home.events if event.type == "plugin.notice"]
    assert [notice.partition("run: ")[2] for notice in notices] == grants
    assert all(grant in home.cli("plugins", "show", "p").stdout for grant in grants)
    assert grants[0] in home.cli("doctor").stdout
    run_fix(home, home.harness.plugins.show("p").refused[0])
    assert attempt(home, f"open('{rules}').read()") == "mine"


def test_hosts_are_checked_and_true_stays_wider_than_any_list(home):
    home.plugin("p", "", '[permissions]\nnetwork = ["a.test"]')
    assert "is empty" in home.cli("plugins", "grant", "p", "network=", expect=2).stderr
    assert "Write b.test" in home.cli("plugins", "grant", "p", "network=https://b.test/", expect=2).stderr
    assert home.json("plugins", "grant", "p", "network=b.test,c.test:8")["grants"] == {
        "network": ["b.test", "c.test:8"]
    }
    home.harness.plugins.grant("p", Permissions(network=True))
    with pytest.raises(HarnessError, match="as part of network=true"):
        home.harness.plugins.revoke("p", Permissions(network=("a.test",)))
    plugin = home.harness.plugins.revoke("p", Permissions(network=True))
    assert not (plugin.permissions.network or plugin.grants.network)


def test_a_bundle_starts_with_no_hosts_and_asks_on_first_use(home, sites):
    site, bundle = sites[0], home.folder / "bundle"
    hook = {"hooks": [{"type": "command", "command": f"curl -s http://{site.host}/ >/dev/null || true"}]}
    for name, content in (
        (".claude-plugin/plugin.json", {"name": "b"}),
        ("hooks/hooks.json", {"hooks": {"Stop": [hook]}}),
    ):
        (bundle / name).parent.mkdir(parents=True)
        (bundle / name).write_text(json.dumps(content))
    home.activate(bundle)
    home.run("Done.", allow=[f"network({site.host})"])
    assert not site.hits and f"network={site.host}" in home.cli("plugins", "show", "b").stdout
    asked = []
    for answer in ("no", "once", "always", "no"):
        home.run("Done.", **answering(home, answer, asked))
    assert (asked, site.hits) == ([f"Let the plugin b connect to {site.host}?"] * 3, 3)
    assert home.harness.plugins.show("b").grants.network == (site.host,)


def test_an_app_gets_what_its_definition_names_and_adding_it_says_so(home, sites):
    named, other = sites
    for folder in ("server", "notes", "elsewhere"):
        (home.folder / folder).mkdir()
    (script := home.folder / "server/main.py").write_text(ATTEMPT + SERVER)
    (private := home.folder / "elsewhere/file").write_text("private")
    notes = home.folder / "notes"
    said = home.cli("apps", "add", "s", "--", sys.executable, "-S", script, notes, f"http://{named.host}/api").stdout
    assert f'write = ["{notes}"]' in said and named.host in said

    def ask(code):
        return home.harness.apps.call("s", "attempt", {"code": code}).text

    assert (ask(named.get), ask(f"open('{notes}/new', 'w').write('x')")) == ("served", "1")
    for code in (other.get, f"open('{private}').read()", f"open('{script}', 'a')", f"os.mkdir('{notes}/.claude')"):
        assert ask(code).startswith("failed"), code
    for refusal in home.harness.apps.show("s").refused:
        if refusal.target in (other.host, str(private)):
            run_fix(home, refusal)
    assert (ask(other.get), ask(f"open('{private}').read()")) == ("served", "private")
    assert "no sandbox" in home.cli("apps", "grant", "s", "--unconfined").stdout
    assert ask(f"open('{private}', 'a').write('x')") == "1"


def test_a_file_that_an_app_is_given_can_be_a_database_or_be_saved_by_renaming(home, sites):
    (script := home.folder / "code/server.py").parent.mkdir()
    script.write_text(ATTEMPT + SERVER)
    (home.work / "notes.json").write_text("old")
    home.cli("apps", "add", "s", "--", sys.executable, "-S", script, "./new.db", "notes.json")
    saved = "open('notes.json.1f.tmp', 'w').write('new') and os.rename('notes.json.1f.tmp', 'notes.json')"
    codes = ["__import__('sqlite3').connect('new.db').executescript('create table t(a); pragma journal_mode=wal')"]
    codes += [f"{saved} or open('notes.json').read()", "open('notes.json.bak', 'w')"]
    codes += ["os.symlink('/', 'notes.json.tmp')"]
    home.run([app_call("attempt", "s", code=code) for code in codes], "Done.", **ANY)
    database, notes, *refused = home.results()
    assert "Cursor" in database and notes == "new" and all(result.startswith("failed") for result in refused)


def test_a_server_that_an_editor_lends_is_confined_and_asks_for_other_hosts(home, sites):
    named, other = sites
    (home.work / "main.py").write_text(ATTEMPT + SERVER)
    (private := home.folder / "private").write_text("private")
    server = {"command": sys.executable, "args": ["-S", "main.py", f"http://{named.host}/api"]}
    home.harness.apps.lend("s", {"x": server}, home.work)
    asked = []

    def answer(event):
        if event.type == "question.asked":
            asked.append(event.body.title)
            home.harness.questions.answer(event.body.id, "always")

    codes = named.get, other.get, f"open('{private}').read()", "open('main.py', 'a')"
    steps = [call("mcp_call_tool", connection="session_x", tool="attempt", args={"code": code}) for code in codes]
    home.run(*steps, "Done.", session_id="s", allow=["mcp__session_x__attempt"], interactive=True, on_event=answer)
    assert [result[:6] for result in home.results()] == ["served", "served", "failed", "failed"]
    assert asked == [f"Let the app session_x connect to {other.host}?"]


def test_a_server_that_fails_for_what_it_was_refused_is_told_apart_from_a_broken_one(home):
    (private := home.folder / "settings.json").write_text("{}")
    (home.work / "main.py").write_text(f"open('{private}')")
    server = {"command": sys.executable, "args": ["-S", "main.py"]}
    home.harness.apps.lend("s", {"x": server}, home.work)
    home.harness.apps.add("y", command=[sys.executable, "-S", str(home.work / "main.py")])
    home.run(*(call("mcp_list_tools", connection=name) for name in ("session_x", "y")), "Done.", session_id="s")
    lent, added = home.results()
    assert f"did not allow it to read {private}" in lent and "harness apps add" in lent
    assert f"harness apps grant y read={private}" in added


def test_a_call_that_fails_after_a_refused_write_says_so_though_the_server_hides_why(home):
    hides = SERVER.replace("])}]}", "])[:6]}], 'isError': True}")
    (home.work / "main.py").write_text(ATTEMPT + hides)
    home.harness.apps.add("s", command=[sys.executable, "-S", str(home.work / "main.py")])
    home.run(*(app_call("attempt", "s", code=code) for code in ("open('x.tmp', 'w')", "'broken'")), "Done.", **ANY)
    refused, unrelated = home.results()
    assert f"harness apps grant s write={home.work}" in refused and unrelated == "broken"


def test_a_refusal_is_shown_without_the_secret_that_it_holds(home):
    (key := home.folder / "key-of-the-client").write_text("mine")
    home.plugin("p", PLUGIN, '[settings.key]\ntype = "secret"')
    home.harness.plugins.configure("p", {"key": key.name})
    (script := home.folder / "server/main.py").parent.mkdir()
    script.write_text(ATTEMPT + SERVER)
    home.harness.apps.add("s", command=[sys.executable, "-S", str(script)], env={"API_KEY": key.name})
    assert "failed" in attempt(home, f"open('{key}')")
    assert "failed" in home.harness.apps.call("s", "attempt", {"code": f"open('{key}')"}).text
    for words in (("plugins", "show", "p"), ("apps", "show", "s")):
        shown = home.cli(*words).stdout
        assert f"{home.folder}/[redacted " in shown and key.name not in shown


def test_a_shim_runs_a_version_that_is_a_link_to_elsewhere(home, monkeypatch):
    manager, installed = home.folder / "manager", home.folder / "installed"
    write(installed, {"bin/tool": "#!/bin/sh\necho ran", "notes": "private"})
    write(manager, {"shims/tool": f"#!/bin/sh\nexec {manager}/versions/1/bin/tool"})
    (manager / "versions").mkdir()
    (manager / "versions/1").symlink_to(installed)
    monkeypatch.setenv("PATH", f"{manager}/shims{os.pathsep}{os.environ['PATH']}")
    home.plugin("p", PLUGIN, "[permissions]\nexec = true")
    assert attempt(home, "subprocess.getoutput('tool')").strip() == "ran"
    assert "failed" in attempt(home, f"open('{installed}/notes').read()")


@pytest.mark.parametrize("workspace", ["read", "write"])
def test_deny_rules_bind_a_plugin_that_was_granted_the_folder(home, workspace):
    home.plugin("p", PLUGIN, f'[permissions]\nworkspace = "{workspace}"')
    (home.work / "api").mkdir()
    (home.work / "api/.env").write_text("secret")
    (home.work / "lock").write_text("kept")
    deny = ["read(*.env)", "write(lock)"]
    assert attempt(home, "open('api/.env').read()") == "secret"
    assert "failed" in attempt(home, "open('api/.env').read()", deny=deny)
    assert "failed" in attempt(home, "open('lock', 'w')", deny=deny)
    pid = attempt(home, "os.getpid()", deny=deny)
    (home.work / "api/new.py").write_text("new")
    assert attempt(home, "open('api/new.py').read(), open('lock').read()", deny=deny) == "('new', 'kept')"
    assert attempt(home, "os.getpid()", deny=deny) == pid
    (home.work / "later.env").write_text("secret")
    assert "failed" in attempt(home, "open('later.env').read()", deny=deny)


def test_deny_rules_bind_an_app(home):
    (script := home.work / "main.py").write_text(ATTEMPT + SERVER)
    (secret := home.work / ".env").write_text("secret")
    home.cli("apps", "add", "s", "--", sys.executable, "-S", script)
    reading = app_call("attempt", "s", code=f"open('{secret}').read()")
    assert "secret" in home.result_of(reading, session_id="s", **ANY)
    assert "failed" in home.result_of(reading, deny=["read(.env)"], session_id="s", **ANY)


def test_a_plugin_has_locks_between_processes_and_nobody_elses_shared_memory(home):
    home.plugin("p", PLUGIN)
    assert attempt(home, "__import__('multiprocessing').Pool(1).map(abs, [-1])") == "[1]"
    assert attempt(home, "__import__('multiprocessing').set_start_method('fork') or 'set'") == "set"
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as theirs:
        assert all("failed" in attempt(home, f"open('{theirs.name}', '{mode}')") for mode in "rw")


def test_a_plugin_that_runs_programs_gets_condas_but_not_its_tokens_or_saved_variables(home, monkeypatch):
    private = [".condarc", "condarc.d/a.yml", "conda-meta/state", "etc/conda/activate.d/keys.sh", "envs/a/.condarc"]
    needed = ["bin/x", "etc/gitconfig", "share/x", "sysroot/x"]
    write(conda := home.folder / "miniforge3", dict.fromkeys(private + needed, "text"))
    monkeypatch.setenv("PATH", f"{conda}/bin", prepend=":")
    home.plugin("p", PLUGIN, "[permissions]\nexec = true")
    assert [name for name in private + needed if attempt(home, f"open('{conda}/{name}').read()") == "text"] == needed


def test_a_plugins_server_that_fails_for_a_host_is_told_the_grant(home):
    fetch = (
        f"import sys, urllib.request as r\ntry: r.urlopen(url := '{home.server.url}')\nexcept OSError: sys.exit(url)"
    )
    servers = {"mcpServers": {"x": {"command": sys.executable, "args": ["-S", "-c", fetch]}}}
    home.plugin("p", "", "[permissions]\nnetwork = ['api.invalid']", {"mcp.json": json.dumps(servers)})
    assert "harness plugins grant p network=127.0.0.1:" in home.result_of(
        call("mcp_list_tools", connection="plugin_p_x")
    )
