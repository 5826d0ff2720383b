"""The managed policy, and each way round it."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import mcp_fake
import pytest
from hypothesis import given
from hypothesis import strategies as st
from packages import blocking, commit, git, tool
from urllib3.util import parse_url

from harness_core.errors import HarnessError, Refused, Stopped
from harness_core.plugins import policy
from harness_core.plugins.attachments import Scope
from harness_core.plugins.plugin import Permissions
from harness_core.plugins.sources import patterns
from harness_core.testing.script import call
from hookspecs import Caller
from support import HARNESS, ROOT, eventually, is_alive

READ = call("read", path="payroll.txt")
REQUIRED = 'required = ["acme-guard"]\n'


@pytest.fixture
def manage(home, monkeypatch):
    """Writes the policy that HARNESS_POLICY names or, with `system`, a stand-in for the system's."""
    Path("payroll.txt").write_text("the figures")

    def write(text, *, system=False):
        path = home.folder / ("system.toml" if system else "policy.toml")
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        monkeypatch.setattr(policy, "SYSTEM_POLICY", str(path)) if system else monkeypatch.setenv(
            "HARNESS_POLICY", str(path)
        )
        return str(path)

    return write


@pytest.fixture
def guard(home):
    return home.load(blocking(home), blocked="payroll")


def is_blocked(home, **options):
    return "blocked by" in home.result_of(READ, **options)


def test_a_lead_rolls_out_updates_and_withdraws_a_guard(home, monkeypatch):
    """It runs the commands of docs/plugins.md, in two homes."""
    section = (ROOT / "docs/plugins.md").read_text().partition("## Rolling a guard out")[2].partition("\n## ")[0]
    shipped, repository = home.folder / "etc", home.folder / "acme/guard.git"
    section = section.replace("https://example.com", f"file://{home.folder}").replace("/etc/harness", str(shipped))
    roll_out, policy_text, on_laptop, update, revoke = re.findall(r"```\w*\n(.*?)```", section, re.DOTALL)
    shipped.mkdir()
    Path("payroll.txt").write_text("the figures")

    def release(version):
        shutil.copytree(blocking(home, f"{version}.0"), repository, dirs_exist_ok=True)
        commit(repository), git(repository, "tag", f"v{version}")

    def typed(commands):
        for line in commands.splitlines():
            if line.startswith("harness "):
                home.cli(*line.split()[1:])

    def as_lead(commands):
        with monkeypatch.context() as patch:
            patch.setenv("HARNESS_HOME", str(home.folder / "lead"))
            patch.delenv("HARNESS_POLICY", raising=False)
            typed(commands)
        shutil.copy("harness.lock", shipped)

    release(1), as_lead(roll_out)
    (shipped / "policy.toml").write_text(policy_text)
    monkeypatch.setenv("HARNESS_POLICY", str(shipped / "policy.toml"))
    assert on_laptop.splitlines()[0] in home.cli("run", "go", expect=3).stderr
    typed(on_laptop)
    assert "blocked by 1.0" in home.result_of(READ)
    assert str(shipped) in home.cli("plugins", "detach", "acme-guard", expect=1).stderr

    release(2), as_lead(update)
    assert "not the version that the policy" in home.cli("run", "go", expect=3).stderr
    assert [(one["version"], one["latest"]) for one in home.json("plugins", "outdated")] == [("1.0", "2.0")]
    home.cli("plugins", "update", "--all")
    assert "blocked by 2.0" in home.result_of(READ)

    bad = home.harness.plugins.show("acme-guard").hash
    (shipped / "policy.toml").write_text(policy_text + revoke.replace("HASH", bad))
    assert "revoked by the policy" in home.cli("run", "go", "--locked", "harness.lock", expect=3).stderr
    assert "revoked by the policy" in home.cli("doctor", expect=1).stdout
    release(3), as_lead(update.replace("@v2", "@v3"))
    typed(on_laptop)
    assert "blocked by 3.0" in home.result_of(READ)


# Required plugins


def test_nothing_that_was_said_earlier_switches_it_off(home, guard, manage):
    plugins = home.harness.plugins
    for scope in (Scope(), Scope(agent_id="a"), Scope(project_id="p"), Scope(unattended=True)):
        plugins.detach("acme-guard", scope)
    manage(REQUIRED)
    assert is_blocked(home, caller=Caller(agent_id="a", project_id="p"), unattended=True)


def test_each_command_that_would_weaken_it_is_refused(home, guard, manage):
    plugins, path = home.harness.plugins, manage(REQUIRED + '[settings.acme-guard]\nblocked = "payroll"')
    for attempt in (
        lambda: plugins.detach("Acme_Guard"),
        lambda: plugins.detach("acme-guard", Scope(unattended=True)),
        lambda: plugins.detach("acme-guard:tool:any", Scope(project_id="p")),
        lambda: plugins.remove("acme-guard"),
        lambda: plugins.revoke("acme-guard", Permissions(exec=True)),
        lambda: plugins.configure("acme-guard", {"blocked": "zzz"}),
        lambda: plugins.configure("acme-guard", {"blocked": None}),
        lambda: home.run(plugins=[home.folder / "sources/acme-guard"]),
    ):
        with pytest.raises(Refused, match=re.escape(path)):
            attempt()
    plugins.configure("acme-guard", {"token": "a-secret-of-mine"})
    home.settings('[plugins.acme-guard]\nblocked = "zzz"')
    assert is_blocked(home)


def test_a_permission_that_was_revoked_earlier_comes_back(home, manage):
    home.plugin("acme-guard", "", "[permissions]\nexec = true")
    home.harness.plugins.revoke("acme-guard", Permissions(exec=True))
    manage(REQUIRED)
    assert home.harness.plugins.show("acme-guard").permissions.exec


@pytest.mark.parametrize("way", ["untrust", "edit", "delete", "loose", "application", "lock"])
def test_no_turn_starts_without_it(home, manage, way):
    Path("empty.lock").write_text("version = 1")
    plugin, path = home.plugin("acme-guard", tool("t", "1")), manage(REQUIRED)  # no guard, and needed all the same
    if way == "untrust":
        home.harness.plugins.untrust("acme-guard")
    elif way == "edit":
        Path(plugin.path, "acme_guard/__init__.py").write_text("")
    elif way == "application":
        home.reopen(plugins={"acme-guard": SimpleNamespace()})
    elif way != "lock":
        shutil.rmtree(plugin.path)
    if way == "loose":
        (home.state / "extensions").mkdir()
        (home.state / "extensions/acme-guard.py").write_text("")
    with pytest.raises(Stopped, match=f"the policy {re.escape(path)} requires acme-guard"):
        home.run(locked="empty.lock" if way == "lock" else None)
    assert not home.server.requests


def test_it_hears_events_with_no_trust_or_attachment(home, manage):
    code = "@hookimpl\ndef history_run_ended(ctx, event): (ctx.data_dir / 'heard').touch()"
    plugin = home.harness.plugins.install(home.project("acme-guard", code))
    home.harness.plugins.lock()
    manage(REQUIRED + 'lock = "work/harness.lock"')
    home.run(), home.reopen()
    assert Path(plugin.data_dir, "heard").exists()


def test_one_of_the_harness_own_can_be_required(home, manage):
    manage('required = ["budget-guard"]')
    assert home.harness.plugins.show("budget-guard").enabled and home.run().status == "done"


def test_a_lock_file_of_the_person_s_does_not_undo_a_pin(home, guard, manage):
    home.harness.plugins.configure("acme-guard", {"blocked": "zzz"})
    home.harness.plugins.lock()
    manage(REQUIRED + '[settings.acme-guard]\nblocked = "payroll"')
    assert is_blocked(home, locked="harness.lock")


def test_a_misspelt_pin_stops_turns(home, guard, manage):
    manage(REQUIRED + '[settings.acme-guard]\nblokced = "payroll"')
    with pytest.raises(Stopped, match="pins the setting 'blokced'"):
        home.run()


def test_the_second_policy_only_tightens(home, guard, manage):
    manage(
        REQUIRED + f'sources = ["{home.folder}/sources/acme-*"]\n[settings.acme-guard]\nblocked = "payroll"',
        system=True,
    )
    manage(REQUIRED + 'sources = ["*"]\ndeny = ["ls"]\n[settings.acme-guard]\nblocked = "zzz"')
    assert is_blocked(home) and "policy.toml denies" in home.result_of(call("ls"))
    with pytest.raises(Refused, match=r"system\.toml"):
        home.harness.plugins.install(home.project("other", ""))


# Sources and revoked hashes


def test_nothing_from_elsewhere_installs(home, manage, index):
    index.plugin("p", "1.0", "")
    commit(repository := home.project("cloned", ""))
    (market := home.folder / "ours/market/.claude-plugin").mkdir(parents=True)
    entries = [{"name": "far", "source": {"source": "url", "url": f"file://{repository}"}}]
    (market / "marketplace.json").write_text(json.dumps({"name": "shop", "plugins": entries}))
    (home.folder / "ours/link").symlink_to(repository)
    path = manage(f'sources = ["./ours/*", "git+file://{home.folder}/ours/*"]')
    home.harness.marketplaces.add(market.parent)
    ours = f"{home.folder}/ours"
    for source in ("p", "npm:p", repository, f"{ours}/link", f"git+file://{ours}/../sources/cloned", "far@shop"):
        with pytest.raises(Refused, match=f"not among the sources of the policy {re.escape(path)}"):
            home.harness.plugins.install(source)
    for attempt in (
        lambda: home.harness.marketplaces.add(f"git+file://{repository}"),
        lambda: home.harness.apps.add("a", command=[sys.executable]),
        lambda: home.harness.apps.add("a", url=home.server.url),
        lambda: home.run(plugins=[repository]),
    ):
        with pytest.raises(Refused, match="not among the sources"):
            attempt()


def test_nothing_from_elsewhere_runs(home, manage):
    plugins = home.harness.plugins
    home.plugin("earlier", tool("earlier", "1"))
    edited = home.plugin("acme-edited", tool("edited", "1"))
    home.plugin("acme-kept", tool("kept", "1"))
    Path(edited.path, "more.txt").write_text("")
    shutil.move(home.project("lying", tool("lying", "1")), home.data / "plugins/lying")
    for folder, name in ((home.state / "extensions", "loose"), (Path(".harness/extensions"), "local")):
        folder.mkdir(parents=True)
        (folder / f"{name}.py").write_text("from hookspecs import *\n" + tool(name, "1"))
    for id in ("acme-edited", "lying", "workspace"):
        plugins.trust(id, plugins.review(id).hash), plugins.attach(id)
    home.harness.apps.add("fake", command=[sys.executable, mcp_fake.__file__])
    theirs = {"earlier", "edited", "kept", "lying", "loose", "local"}
    home.run()
    assert theirs <= set(home.offered())

    manage('sources = ["./sources/acme-*"]')
    home.run()
    assert theirs & set(home.offered()) == {"kept"}
    assert "not among the sources" in home.harness.apps.show("fake").error
    with pytest.raises(Refused, match="not among the sources"):
        plugins.trust("earlier", plugins.review("earlier").hash)


@pytest.mark.parametrize(
    ("address", "is_allowed"),
    [
        ("git+https://example.com/acme/guard.git@v1#subdirectory=x", True),
        ("git+https://me:p%2Fw@EXAMPLE.com:443/acme/guard@HEAD", True),
        ("marketplace:guard@git+https://example.com/acme/market@1234", True),
        ("git+git@example.com:acme/guard@HEAD", True),
        ("git+https://git.acme.example/x@HEAD", True),
        ("git+https://example.com/acme-evil/guard@HEAD", False),
        ("git+https://example.com/acme/../evil/guard@HEAD", False),
        ("git+https://example.com/acme/%2e%2E/evil@HEAD", False),
        ("git+https://example.com@evil.example/acme/guard@HEAD", False),
        ("git+https://evil.example#@example.com/acme/guard@HEAD", False),
        ("git+https://evil.example\\@example.com/acme/guard@HEAD", False),
        ("git+https://evil.example/.acme.example/x@HEAD", False),
        ("git+ssh://evil.example%2f@example.com/acme/guard@HEAD", False),
        ("git+http://example.com/acme/guard@HEAD", False),
        ("Acme_Notes[pdf]==1.0", True),
        ("npm:@acme/notes@1.0", True),
        ("npm:acme-notes@1.0", False),
    ],
)
def test_an_address_counts_as_the_place_that_it_leads_to(address, is_allowed):
    written = (
        "git+https://example.com/acme/*",
        "git@example.com:acme/*",
        "https://*.acme.example/*",
        "acme-*",
        "npm:@acme/*",
    )
    assert (
        any(patterns.source_matches(address, patterns.source_pattern(each, Path("/"))) for each in written)
        == is_allowed
    )


@given(st.text("@#?/\\:.%2fe", max_size=8), st.text("@#?\\:.%2fe", max_size=4))
def test_no_spelling_of_another_host_matches(before, after):
    url = f"https://evil.example{before}example.com{after}/acme/guard"
    if patterns.source_matches(f"git+{url}@HEAD", "https://example.com/acme/*"):
        assert parse_url(url).host == "example.com"


def test_a_revoked_plugin_stops_in_the_middle_of_a_turn(home, manage):
    plugin = home.plugin("p", tool("t", "'ran'"))
    home.harness.plugins.lock()
    manage("version = 1")

    def revoke() -> str:
        """Revokes it."""
        return manage(f'revoked = ["{plugin.hash.upper()[:12]}"]')

    home.harness.sessions.provide(lambda session: [revoke])
    home.run(call("t"), call("revoke"), call("t"), "Done.", allow=["t"], locked="harness.lock")
    assert home.results()[0] == "ran" and "revoked by the policy" in home.results()[2]
    home.harness.plugins.remove("p")
    for attempt in (home.harness.plugins.sync, lambda: home.harness.plugins.install(home.folder / "sources/p")):
        with pytest.raises(Refused, match="revoked by the policy"):
            attempt()


def test_a_guard_that_a_first_policy_ends_in_a_turn_does_not_start_afresh(home, manage, monkeypatch):
    monkeypatch.setattr("harness_core.host.workers.pool.WATCH_SECONDS", 0.01)
    home.plugin("p", "@hookimpl(tools=['ls'])\ndef tool_gate(): return Deny(str(os.getpid()))")

    def revoke():
        manage(f'revoked = ["{home.harness.plugins.show("p").hash}"]')
        eventually(lambda: not is_alive(home.results()[0].split()[-1]))

    home.harness.sessions.provide(lambda session: [revoke])
    home.run(call("ls"), call("revoke"), call("ls"), "Done.", allow=["revoke"])
    assert "revoked" in home.results()[2]


def test_a_child_turn_is_bound_too(home, manage):
    plugin = home.plugin("acme-guard", tool("t", "1"))
    manage(REQUIRED + 'deny = ["read(payroll.txt)"]')

    def delegate(ctx, revoke: bool = False) -> str:
        """Has a child do it."""
        if revoke:
            manage(REQUIRED + f'revoked = ["{plugin.hash}"]')
        return ctx.run("Do it.")

    home.harness.sessions.provide(lambda session: [delegate])
    home.run(call("delegate"), READ, "No luck.", call("delegate", revoke=True), "Done.")
    assert "of the policy" in home.server.requests[2]["messages"][-1]["content"]
    assert "requires acme-guard" in str([event.body for event in home.events])


# Rules, modes and the sandbox


def test_no_allowance_undoes_a_deny_rule(home, manage):
    path = manage('deny = ["read(payroll.txt)", "network(localhost)"]')
    home.harness.approvals.add("read")
    assert f"The rule read(payroll.txt) of the policy {path} denies it." in home.result_of(READ, allow=["*"])
    assert path in home.result_of(call("web_fetch", url=home.server.url), allow=["*"])
    home.harness.apps.add("remote", url=home.server.url)
    assert path in home.harness.apps.show("remote").error


def test_a_plugin_with_all_of_the_network_is_held_to_the_hosts(home, manage):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"socket.create_connection({server.getsockname()}) and 'connected'"
        home.plugin("p", tool("t", connect, "import socket"), "[permissions]\nnetwork = true")
        assert home.result_of(call("t"), allow=["t"], session_id="s") == "connected"
        manage('deny = ["network(localhost)"]')
        assert "connected" not in home.result_of(call("t"), allow=["t"], session_id="s")


def test_modes_and_unconfined_can_be_forbidden(home, manage):
    home.harness.modes.remember("auto")
    home.harness.apps.add("fake", command=[sys.executable, mcp_fake.__file__])
    home.harness.apps.grant("fake", unconfined=True)
    path = re.escape(manage('forbid = ["auto", "unconfined"]'))
    for attempt in (
        lambda: home.run(mode="auto"),
        lambda: home.harness.modes.set("s", "auto"),
        lambda: home.harness.apps.grant("fake", unconfined=True),
    ):
        with pytest.raises(HarnessError, match=f"The policy {path} forbids"):
            attempt()
    assert home.harness.modes.remembered() == "ask" and "forbids" in home.harness.apps.show("fake").error
    assert "forbids" in home.result_of(
        call("bash", command="touch ran", unconfined=True), allow=["*"], interactive=True
    )
    assert not Path("ran").exists()


def test_a_plugin_cannot_choose_a_forbidden_mode(home, manage):
    home.plugin("p", "@hookimpl\ndef turn_started(ctx): ctx.set_mode('plan')", "[permissions]\nsession = true")
    manage('forbid = ["plan"]')
    assert "needs approval" in home.result_of(call("bash", command="true"))


def test_the_agent_cannot_change_a_policy_in_its_working_folder(home, monkeypatch):
    files = {"policy.toml": 'lock = "team.lock"', "team.lock": "version = 1"}
    for name, text in files.items():
        Path(name).write_text(text)
    monkeypatch.setenv("HARNESS_POLICY", "policy.toml")
    writes = [call("write", path=name, content="") for name in files]
    home.run(*writes, call("bash", command="touch ran; : > policy.toml; rm team.lock"), "Done.", allow=["*"])
    assert Path("ran").exists() and {name: Path(name).read_text() for name in files} == files


# The file


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("required = [", "Cannot read"),
        ('requierd = ["x"]', "requierd"),
        ('required = "x"', "array"),
        ('revoked = ["HASH"]', "not a hash"),
        ('deny = ["bahs(rm *)"]', "Write bash"),
        ('forbid = ["yolo"]', "yolo"),
        ('sources = ["git+https://example.com/acme/guard@v1"]', "no version"),
        ('sources = ["example.com/acme/*"]', "must name a place"),
        ('lock = "none.lock"', "no lock file"),
        ("[settings.x]\na = 1", "does not require"),
        ("\n", "It is empty"),
        ("version = 2", "format version 2"),
        (REQUIRED.encode("utf-16"), "not UTF-8"),
        (None, "No such file"),
    ],
)
def test_a_damaged_policy_stops_every_turn(home, manage, text, cause):
    path = manage(text or "")
    if text is None:
        os.unlink(path)
    for attempt in (home.run, lambda: home.harness.plugins.install(home.project("p", ""))):
        with pytest.raises(Stopped, match=f"(?s)The policy {re.escape(path)} is damaged.*{cause}"):
            attempt()
    assert ("policy", "failed") in [(check.name, check.status) for check in home.harness.harness.doctor()]


def test_a_policy_as_people_save_it(home, guard, manage):
    manage(b'\xef\xbb\xbf\r\nrequired = [" Acme_Guard "]\r\n\r\n[settings.ACME-GUARD]\r\nblocked = "ls"\r\n')
    assert home.harness.plugins.show("acme-guard").settings["blocked"].value == "ls"


def test_with_no_policy_a_turn_looks_once(home, guard, monkeypatch):
    looks, paths = [], policy._paths
    monkeypatch.setattr(policy, "_paths", lambda: looks.append(threading.current_thread().name) or paths())
    home.run(READ, call("ls"), "Done.")
    assert len(looks) - looks.count("worker watchdog") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="It needs a mount namespace")
def test_the_system_s_policy_holds_whatever_the_variables_say(home):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("This system allows no mount namespace")
    mounted = f"mount -t tmpfs none /etc && mkdir /etc/harness && echo '{REQUIRED}' > {policy.SYSTEM_POLICY}"
    elsewhere = dict.fromkeys(("XDG_CONFIG_DIRS", "XDG_CONFIG_HOME"), str(home.folder)) | {"HARNESS_POLICY": ""}
    command = ["unshare", "-rm", "sh", "-c", f'{mounted} && exec "$@"', "sh", *HARNESS, "run", "go"]
    done = subprocess.run(command, env=os.environ | elsewhere, capture_output=True, text=True, input="")
    assert done.returncode == 3 and "the policy /etc/harness/policy.toml requires acme-guard" in done.stderr
