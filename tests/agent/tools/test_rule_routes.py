"""A rule binds every route to its subject, and one in Claude Code's form means what it means there."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_core.agent.tools import subjects
from harness_core.agent.tools.rules import Rule
from harness_core.errors import UsageError
from harness_core.testing.script import call


@pytest.fixture
def project(home):
    for name in (".env", "app/.env", "app/prod.env", "src/a.py", "lib/src/b.py", "docs/a.md", "docs/deep/b.md"):
        (home.work / name).parent.mkdir(parents=True, exist_ok=True)
        (home.work / name).write_text(f"inside {name}\n")
    return home


def denied(home, calls, **rules):
    """Which of the calls were refused."""
    refused = [one.args for one in home.run(calls, "Done.", **rules).denied]
    return [one.args in refused for one in calls]


@pytest.mark.parametrize("rule", ["read(*.env)", "Read(*.env)", "Read(**/*.env)", "read(**/*.ENV)"])
def test_no_tool_shows_or_changes_a_file_that_may_not_be_read(project, rule):
    (project.work / "alias").symlink_to("app/prod.env")
    calls = [
        call("grep", pattern="inside"),
        call("find"),
        call("ls", path="app"),
        *(call("grep", pattern="inside", path=path) for path in ("app/prod.env", "alias")),
        call("edit", path="app/prod.env", old="inside", new="changed"),
        call("write", path="app/prod.env", content=""),
        *(call("bash", command=command) for command in ("cat app/prod.env", "head -1 <alias", "ls; cat app/p*")),
    ]
    assert denied(project, calls, allow=["*"], deny=[rule]) == [False] * 3 + [True] * 7
    assert "inside src/a.py" in project.results()[0]
    assert not any(".env" in result for result in project.results()[:3])
    assert (project.work / "app/prod.env").read_text() == "inside app/prod.env\n"


@pytest.mark.parametrize(
    ("pattern", "closed"),
    [
        (".env", {".env", "app/.env"}),
        ("./.env", {".env"}),
        ("/.env", {".env"}),
        ("/{work}/app/**", {"app/.env"}),
        ("{work}/app", {"app/.env"}),
        ("//**/.env", {".env", "app/.env"}),
        ("src/**", {"src/a.py", "lib/src/b.py"}),
        ("/src/**", {"src/a.py"}),
        ("src", {"src/a.py", "lib/src/b.py"}),
        ("docs/*.md", {"docs/a.md"}),
        ("docs/**/*.md", {"docs/a.md", "docs/deep/b.md"}),
        ("[ab].p?", {"src/a.py", "lib/src/b.py"}),
    ],
)
def test_a_path_in_claude_codes_form_is_read_as_in_gitignore(project, pattern, closed):
    paths = [".env", "app/.env", "src/a.py", "lib/src/b.py", "docs/a.md", "docs/deep/b.md"]
    rule = f"Read({pattern.format(work=project.work)})"
    refused = denied(project, [call("read", path=path) for path in paths], deny=[rule])
    assert {path for path, is_refused in zip(paths, refused, strict=True) if is_refused} == closed


@pytest.mark.parametrize(("typed", "stored"), [("caf\xe9", "cafe\u0301"), ("cafe\u0301", "CAF\xc9")])
def test_a_path_is_closed_however_its_accents_are_encoded(home, typed, stored):
    (home.work / stored).mkdir()
    (home.work / stored / "a").write_text("inside")
    calls = [call("read", path=f"{stored}/a"), call("grep", pattern="ins"), call("bash", command="grep -r ins .")]
    assert denied(home, calls, allow=["*"], deny=[f"Read({typed}/**)"]) == [True, False, False]
    assert "inside" not in "".join(home.results())


def test_an_edit_rule_is_about_every_tool_that_writes(project):
    writes = [call("write", path=path, content="") for path in ("src/new.py", "lib/src/new.py")]
    assert denied(project, writes, allow=["Edit(src/**)"]) == [False, True]
    assert denied(project, writes, allow=["Edit(/src/**/*.py)"]) == [False, True]
    others = [call("edit", path="src/a.py", old="inside", new=""), call("bash", command="echo > src/a.py")]
    for rule in ("Edit(src/**)", "write(src/**)"):
        assert denied(project, [*writes, *others], allow=["*"], deny=[rule]) == [True] * 4
    assert denied(project, [call("read", path="src/a.py")], deny=["Edit(src/**)"]) == [False]


def test_a_whole_read_rule_denies_every_tool_that_reads(project):
    assert denied(project, [call("grep", pattern="inside"), call("ls")], deny=["Read"]) == [True, True]


def test_a_closed_file_reaches_the_model_neither_attached_nor_as_instructions(project):
    (project.work / "AGENTS.md").symlink_to(".env")
    project.harness.approvals.add("Read(.env)", "deny")
    project.run("Done.", attachments=[project.work / "app/.env"])
    assert "inside" not in project.sent()
    assert "Read(.env) denies" in project.sent()
    assert not (project.work / "attachments").exists()


def test_an_applications_tool_is_bound_through_host_files(project):
    def peek(host, name: str):
        with host.files.open(name) as file:
            return file.read()

    project.harness.sessions.provide(lambda session: [peek])
    assert project.result_of(call("peek", name="app/.env"), deny=["Read(.env)"]) == "The rule Read(.env) denies it."


@pytest.mark.parametrize(
    ("rule", "host", "is_denied"),
    [
        ("WebFetch", "127.0.0.1", True),
        ("WebFetch(domain:localhost)", "LOCALHOST.", True),
        ("WebFetch(domain:127.0.0.*)", "127.0.0.1", True),
        ("WebFetch(domain:*.0.1)", "127.0.0.1", True),
        ("WebFetch(domain:127.*)", "127.0.0.1", False),
        ("WebFetch(domain:*.localhost)", "localhost", False),
    ],
)
def test_a_fetch_rule_names_a_host(home, rule, host, is_denied):
    with socket.create_server(("127.0.0.1", 0)) as server:
        fetch = call("web_fetch", url=f"http://{host}:{server.getsockname()[1]}/")
        assert denied(home, [fetch], allow=["*"], deny=[rule]) == [is_denied]
        assert denied(home, [fetch], allow=[rule]) == [not is_denied]


def test_a_denied_address_is_not_reached_by_a_redirect(home):
    asked = []

    class Redirecting(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(302 if self.path == "/open" else 200)
            self.send_header("Location", "/closed")
            self.end_headers()

    def get(host, address: str):
        return host.download(address, {}, limit=100, seconds=30, reach="named").body

    home.harness.sessions.provide(lambda session: [get])
    with HTTPServer(("127.0.0.1", 0), Redirecting) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/open"
        told = home.result_of(call("get", address=url), attachments=[url], deny=["web_fetch(*/closed)"])
        server.shutdown()
    assert "web_fetch(*/closed) denies" in told
    assert asked == ["/open", "/open"]


def test_a_command_rule_in_claude_codes_form_allows_and_denies(home):
    calls = [
        call("bash", command="echo a"),
        call("bash", command="echoes"),
        call("bash", command="echo", background=True),
    ]
    assert denied(home, calls, allow=["Bash(echo:*)"], deny=["Bash(run_in_background:true)"]) == [False, True, True]


@pytest.mark.parametrize(
    ("rule", "spelling"),
    [
        ("raed(.env)", "read(.env)"),
        ("web-fetch", "web_fetch"),
        ("webfetch", "web_fetch"),
        ("NotebookEdit", "Edit"),
        ("Shell(rm *)", "bash(rm *)"),
        ("WebFetch(example.com)", "WebFetch(domain:example.com)"),
        ("WebFetch(domain:https://example.com/a)", "WebFetch(domain:example.com)"),
        ("Bash(command:rm *)", "Bash(rm *)"),
        ("read('.env')", "read(.env)"),
        ('Bash("rm *")', "Bash(rm *)"),
        ("read(secrets\\key)", "/ between"),
        ("read($HOME/.ssh/*)", "the path itself"),
        ("mcp:tracker", "mcp__tracker__*"),
        ("mcp__tracker__", "mcp__tracker__*"),
    ],
)
def test_a_rule_that_can_match_nothing_is_refused_with_the_right_spelling(home, rule, spelling):
    for give in (lambda: home.harness.approvals.add(rule, "deny"), lambda: home.run("Done.", deny=[rule])):
        with pytest.raises(UsageError) as raised:
            give()
        assert f"Write {spelling}" in str(raised.value)
    assert home.harness.approvals.list() == []


def test_a_rule_for_a_tool_that_only_claude_code_has_is_refused(home):
    assert "can match nothing" in home.cli("approvals", "deny", "TodoWrite", expect=2).stderr


def test_a_rule_may_name_a_tool_that_this_turn_lacks(home):
    def get_order():
        return "here"

    home.harness.sessions.provide(lambda session: [get_order])
    assert home.result_of(call("get_order"), deny=["set_order"]) == "here"
    with pytest.raises(UsageError, match="Write get_order"):
        home.run("Done.", deny=["get-order"])


def test_a_saved_rule_that_would_now_be_refused_still_opens(home):
    saved = '{"version": 1, "approvals": [{"id": "1", "rule": "WebFetch(example.com)", "effect": "deny"}]}'
    (home.state / "approvals.json").write_text(saved)
    assert denied(home, [call("ls")]) == [False]
    assert len(home.harness.approvals.remove("WebFetch(example.com)")) == 1


@pytest.mark.parametrize("mode", ["ask", "auto"])
def test_nobody_is_asked_about_a_write_that_would_be_refused(home, mode):
    (home.work / ".mcp.json").write_text("{}")
    calls = [
        call("edit", path=".mcp.json", old="{}", new="[]"),
        *(call("write", path=path, content="") for path in (".vscode/tasks.json", str(home.data / "x"))),
    ]
    asked = []

    def on_event(event):
        if event.type == "question.asked":
            asked.append(event)
            home.harness.questions.answer(event.data["id"], "no")

    assert denied(home, calls, mode=mode, interactive=True, on_event=on_event) == [True] * 3
    assert not asked and ["is protected" in result for result in home.results()] == [True, True, False]
    assert denied(home, [call("write", path="../plain", content="")], mode=mode, interactive=True, on_event=on_event)
    assert len(asked) == 1


PATTERNS = st.lists(st.sampled_from([*"aB/*?.~ ", "**", "..", "[ab]", "\\*", "w"]), min_size=1, max_size=5).map("".join)
PATHS = st.lists(st.sampled_from([*"Ab/.*", "w/"]), max_size=5).map("".join)


@settings(max_examples=400)
@given(st.sampled_from(["read", "Read"]), PATTERNS.filter(str.strip), st.lists(PATHS, min_size=10, max_size=10))
def test_looking_for_a_rules_last_word_first_opens_no_path(tool, pattern, names):
    rule, paths = Rule(tool, pattern), [top + name for name in names for top in ("/", "/w/")]
    quick = subjects.closed_by(rule, "/w")
    thorough = msgspec.structs.replace(quick, words=frozenset([""]))
    assert list(map(quick, paths)) == list(map(thorough, paths))


@pytest.mark.parametrize(
    ("rule", "made"), [("read", call("grep", pattern="a")), ("Edit", call("stamp", path="new.txt"))]
)
def test_a_rule_for_all_reading_or_editing_covers_every_tool_that_does_it(home, rule, made):
    code = """
    def stamp(path: str): "Make a file."
    @hookimpl
    def register_tools(register): register(stamp, effect="write", subject="path")
    """
    home.plugin("p", code)
    assert f"The rule {rule} denies it" in home.result_of(made, allow=["*"], deny=[rule])
