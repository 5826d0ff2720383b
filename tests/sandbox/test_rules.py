"""Hosts and paths under the rules and the person's answers. Every server is the test's own, on this machine."""

import os
import sys

import pytest

from harness_core import network
from harness_core.errors import UsageError
from harness_core.run_events import QuestionAsked
from harness_core.sandbox.running import Sandbox
from harness_core.testing.loopback import LoopbackServer, QuietHandler
from harness_core.testing.script import call
from support import eventually


class Site(QuietHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        _, _, target = self.path.partition("/to/")
        self.send_response(302 if target else 200)
        self.send_header("Location", f"http://{target}/")
        self.end_headers()
        self.wfile.write(b"served")


@pytest.fixture
def site(monkeypatch):
    """Names under `.test` lead here. With the fixture `public`, they pass for public."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(network, "resolve", lambda host, port: ["127.0.0.1"])
    with LoopbackServer(Site) as server:
        server.seen, server.port = [], server.server_port
        yield server


@pytest.fixture
def public(monkeypatch):
    monkeypatch.setattr(network, "is_public", lambda address: network.ip_address(address).is_loopback)


def bash(home, command, *rules, deny=(), needs=(), **options):
    return home.result_of(call("bash", command=command, needs=needs), allow=["bash", *rules], deny=deny, **options)


def answering(home, *answers):
    """Options for a turn in which the person gives these answers, and the list that gathers the questions."""
    asked, left = [], iter(answers)

    def on_event(event):
        if isinstance(event.body, QuestionAsked):
            asked.append(event.body)
            if answer := next(left, None):
                home.harness.questions.answer(event.body.id, answer)

    return {"interactive": True, "on_event": on_event, "session_id": "s"}, asked


@pytest.mark.parametrize(
    ("rule", "is_allowed"),
    [
        ("network(a.site.test)", True),
        ("network(A.Site.Test:{port})", True),
        ("network(*.site.test)", True),
        ("network", True),
        ("network(a.site.test:1)", False),
        ("network(site.test)", False),
        ("network(*.a.site.test)", False),
    ],
)
def test_a_rule_allows_a_host_to_commands_and_to_web_fetch(home, site, public, rule, is_allowed):
    url, rule = f"http://a.site.test:{site.port}/", rule.format(port=site.port)
    assert (bash(home, f"curl -fs {url}", rule) == "served") == is_allowed
    assert (home.result_of(call("web_fetch", url=url), allow=[rule]) == "served") == is_allowed
    assert len(site.seen) == 2 * is_allowed


def test_no_wildcard_reaches_this_machine_and_the_refusal_gives_the_rule(home, site):
    wide = ("network(*)", "network(*.test)", "web_fetch", "*")
    for host in (f"127.0.0.1:{site.port}", f"inner.test:{site.port}"):
        fetch = call("web_fetch", url=f"http://{host}/")
        for told in (bash(home, f"curl -fs http://{host}/", *wide), home.result_of(fetch, allow=wide)):
            assert f"--allow 'network({host})'" in told and not site.seen
        assert bash(home, f"curl -fs http://{host}/", f"network({host})") == "served"
        assert home.result_of(fetch, allow=[f"network({host})"]) == "served"
        site.seen.clear()


@pytest.mark.parametrize("rule", ["network(*.test)", "network", "WebFetch(domain:a.test)"])
def test_a_deny_rule_wins(home, site, public, rule):
    url = f"http://a.test:{site.port}/"
    assert f"The rule {rule} denies" in bash(home, f"curl -fs {url}", "network(a.test)", deny=[rule])
    assert f"The rule {rule} denies" in home.result_of(call("web_fetch", url=url), allow=["*"], deny=[rule])
    assert not site.seen


def test_a_redirect_to_another_host_needs_its_own_rule(home, site, public):
    fetch = call("web_fetch", url=f"http://a.test:{site.port}/to/b.test:{site.port}")
    for rule in ("network(a.test)", "WebFetch(domain:a.test)"):
        assert f"--allow 'network(b.test:{site.port})'" in home.result_of(fetch, allow=[rule])
    assert "/" not in site.seen
    assert home.result_of(fetch, allow=["network(a.test)", "network(b.test)"]).endswith("served")


def test_web_fetch_goes_through_the_companys_proxy(home, site, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{site.port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(network, "resolve", lambda host, port: [])
    assert home.result_of(call("web_fetch", url="http://a.invalid/x"), allow=["network(a.invalid)"]) == "served"
    assert site.seen == ["http://a.invalid/x"]


@pytest.mark.parametrize("rule", ["network(https://a.test/x)", "network(domain:a.test)", "network(a.*)"])
def test_a_rule_that_names_no_host_is_refused_with_what_to_write(home, rule):
    with pytest.raises(UsageError, match=r"Write network\((a.test|HOST, )"):
        home.run("Done.", allow=[rule])


def test_the_person_is_asked_once_for_each_command_until_a_rule_is_saved(home, site):
    host = f"127.0.0.1:{site.port}"
    twice = f"curl -fs http://{host}/; curl -fs http://{host}/"
    options, asked = answering(home, "no", "once", "session")
    assert "not approved by the person" in bash(home, twice, **options)
    assert [bash(home, twice, **options) for _ in range(3)] == ["servedserved"] * 3
    assert [(each.call.args, each.call.rule) for each in asked] == [
        ({"host": host, "command": twice}, f"network({host})")
    ] * 3


def test_a_jobs_question_is_withdrawn_when_the_turn_ends(home, site):
    options, asked = answering(home)
    job = f"(curl -fs http://127.0.0.1:{site.port}/; touch ended) >/dev/null 2>&1 &"
    wait = call("bash", command="until [ -e go ]; do sleep .02; done")
    options["on_event"] = lambda event, hear=options["on_event"]: hear(event) or (asked and (home.work / "go").touch())
    home.run(call("bash", command=job), wait, "Done.", allow=["bash"], **options)
    eventually((home.work / "ended").exists)
    assert len(asked) == 1 and not home.harness.questions.list() and not site.seen


def test_the_model_is_told_of_a_withheld_variable_that_its_command_misses(home, monkeypatch):
    for name in ("DB_PASSWORD", "CI_TOKEN", "OTHER_TOKEN"):
        monkeypatch.setenv(name, "hush")
    told = bash(home, "echo $DB_PASSWORD CI_TOKEN is not set; false")
    assert "person's DB_PASSWORD" in told and "person's CI_TOKEN" in told and "OTHER" not in told


def test_a_refusal_says_how_to_ask_for_a_path_and_asking_gives_that_path_alone(home):
    (data := home.folder / "data").mkdir()
    (data / "file").write_text("kept")
    assert f'needs=["read({data}/file)"]' in bash(home, f"cat {data}/file")
    assert str(data) in bash(home, f"touch {data}/new").partition("[Sandbox: ")[2]
    read, write = [f"read({data})"], [f"write({data})"]
    assert f"--allow 'write({data}/*)'" in bash(home, f"touch {data}/new", "write", "*", needs=write)
    assert "Exit status" in bash(home, f"touch {data}/new", f"read({data}/*)", needs=read)
    options, asked = answering(home, "always")
    assert [bash(home, f"touch {data}/new; cat {data}/file", needs=write, **options) for _ in range(2)] == ["kept"] * 2
    assert len(asked) == 1 and "Exit status" in bash(home, f"cat {data}/file", **options)


def test_no_need_opens_what_is_private_protected_or_denied(home, monkeypatch):
    (person := home.folder / "person").mkdir()
    monkeypatch.setenv("HOME", str(person))
    (person / ".bashrc").touch()
    wide = ("read(/*)", "write(/*)")
    assert "private" in bash(home, "true", *wide, needs=[f"read({home.state})"])
    assert "protected" in bash(home, "true", *wide, needs=["write(~/.bashrc)"])
    assert "Exit status" in bash(home, "echo x > ~/.bashrc", *wide, needs=["write(~)"])
    assert "closes" in bash(home, "true", *wide, needs=["read(~/.bashrc)"], deny=["read(~/.bashrc)"])
    assert "not a need" in bash(home, "true", *wide, needs=["network(*)"])


def test_an_added_folder_is_written_like_the_working_folder(home):
    (more := home.folder / "more").mkdir()
    home.server.script.play(call("bash", command=f"cd {more}; touch new; mkdir .vscode"), "Done.")
    home.cli("run", "go", "--allow", "bash", "--dir", "../more")
    assert os.listdir(more) == ["new"] and str(more) in home.server.requests[0]["messages"][0]["content"]
    assert "not a folder" in home.cli("run", "go", "--dir", "missing", expect=2).stderr


def test_a_denied_file_that_appears_later_is_closed_too(home):
    show = f"{sys.executable} -I -S -c \"print(open('deep/a.p' + 'em').read())\""
    options = {"deny": ["read(*.pem)"], "session_id": "s"}
    bash(home, "mkdir deep", **options)
    (home.work / "deep/a.pem").write_text("hush")
    assert "The rule read(*.pem) closes" in (told := bash(home, show, **options)) and "hush" not in told


@pytest.mark.parametrize(
    "path",
    [
        *(".git/hooks/pre-commit", ".git/config", "sub/.git/config", ".GIT/config", ".harness/x", ".mcp.json"),
        *(".claude/settings.json", ".vscode/tasks.json", "link/post-merge", "~/.bashrc", "../other/.codex/config.toml"),
    ],
)
def test_the_file_tools_do_not_write_what_runs_later(home, monkeypatch, path):
    monkeypatch.setenv("HOME", str(home.folder / "person"))
    for folder in (home.work / ".git/hooks", home.folder / "other"):
        folder.mkdir(parents=True)
    (home.work / "link").symlink_to(".git/hooks")
    assert "protected" in home.result_of(call("write", path=path, content="x"), allow=["*"])
    assert not os.path.exists(os.path.expanduser(path))


def test_a_session_has_one_sandbox_over_its_turns_and_a_turn_with_no_command_starts_none(home, monkeypatch):
    started, start = [], Sandbox.start
    monkeypatch.setattr(Sandbox, "start", lambda *args: started.append(args) or start(*args))
    home.run(call("ls"), "Done.", session_id="s")
    assert not started
    bash(home, "sleep 300 >/dev/null & echo $! > $TMPDIR/pid; seq 100000", session_id="s")
    assert bash(home, "kill $(cat $TMPDIR/pid)", session_id="s") == "[No output]"
    assert len(started) == 1


@pytest.mark.parametrize("linked", ["config", "config/settings.toml"])
def test_settings_that_are_linked_into_the_working_folder_cannot_be_changed(home, linked):
    target = home.work / "dotfiles" / linked
    (file := target if target.suffix else target / "settings.toml").parent.mkdir(parents=True)
    file.write_text("# mine")
    (home.data / linked).parent.mkdir(parents=True, exist_ok=True)
    (home.data / linked).symlink_to(target)
    bash(home, f"echo x >> {file}; mv dotfiles aside")
    assert "belongs to the harness" in home.result_of(call("edit", path=str(file), old="mine", new="x"), allow=["edit"])
    assert file.read_text() == "# mine"


def test_the_target_of_a_linked_setting_cannot_be_made(home):
    for link in (home.data / "config/settings.toml", home.work / ".claude/settings.local.json"):
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(home.work / link.name)
    bash(home, "echo x > settings.toml; echo {} > settings.local.json; echo x > other")
    assert sorted(os.listdir(home.work)) == [".claude", "other"]


def test_what_a_link_in_the_state_folder_leads_to_is_private(home):
    (home.work / "vault").mkdir()
    (home.work / "vault/key").write_text("hush")
    (home.state / "moved").symlink_to(home.work / "vault")
    assert "private to the harness" in home.result_of(call("read", path="vault/key"))
    assert "vault/key:" not in home.result_of(call("grep", pattern="hush"))
