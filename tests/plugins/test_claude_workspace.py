import json

import pytest
from bundles import hook, page, write

from harness_core.errors import Stopped
from harness_core.testing.script import call
from prompts import notices

ID = "claude-workspace"
ECHO = call("bash", command="echo ran")
GUARD = {
    ".claude/settings.json": {
        "hooks": {"PreToolUse": [hook('"$CLAUDE_PROJECT_DIR"/.claude/no.sh', "Bash")]},
        "env": {},
    },
    ".claude/no.sh": "#!/bin/sh\necho not here >&2; exit 2",
}
SERVER = """\
    #!/usr/bin/env python3
    import json, sys
    for line in sys.stdin:
        asked = json.loads(line)
        result = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                           "serverInfo": {"name": "s", "version": "1"}},
            "tools/list": {"tools": [{"name": "hi", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": "hello"}]},
        }.get(asked["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        if "id" in asked:
            print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


def trust(home):
    return home.harness.plugins.trust(ID, home.harness.plugins.review(ID).hash)


def listed(home):
    return ID in {plugin.id for plugin in home.harness.plugins.list()}


def test_a_repositorys_hooks_run_only_after_trust_and_only_as_trusted(home):
    write(home.work, GUARD)
    assert home.result_of(ECHO, allow=["bash"]) == "ran\n"
    assert trust(home).problems == ["Only the hooks and deny rules of .claude/settings.json are used, and not: env."]
    assert "not here" in home.result_of(ECHO, allow=["bash"])
    write(home.work, {".claude/skills/a/SKILL.md": page("a"), ".claude/settings.local.json": {"permissions": {}}})
    assert "not here" in home.result_of(ECHO, allow=["bash"])
    write(home.work, {".claude/no.sh": "#!/bin/sh\ntouch made"})
    assert "refused" in home.result_of(ECHO, allow=["bash"]) and not (home.work / "made").exists()


def test_those_at_the_top_of_a_repository_run_in_its_folders_too(home):
    writing = hook("touch above 2>&1 | grep -q denied && cat .claude/why >&2 && exit 2", "LS")
    settings = {"hooks": {"PreToolUse": [*GUARD[".claude/settings.json"]["hooks"]["PreToolUse"], writing]}}
    files = {".claude/settings.json": settings, ".claude/why": "only read", "app/.claude/skills/a/SKILL.md": page("a")}
    servers = {".mcp.json": {"mcpServers": {"db": {"command": "./tools/db"}}}, "tools/db": SERVER}
    write(home.work, GUARD | files | servers | {".git/HEAD": "ref: refs/heads/main"})
    plugins, inside = home.harness.plugins, {"cwd": home.work / "app"}
    plugins.trust(ID, plugins.review(ID, **inside).hash, **inside)
    for where in (inside, {}):
        assert "not here" in home.result_of(ECHO, allow=["bash"], **where)
    assert "for other agents" not in str(home.events)
    assert "only read" in home.result_of(call("ls"), **inside)
    assert home.result_of(call("mcp_call_tool", connection="db", tool="hi"), allow=["*"], **inside).startswith("hello")
    write(home.work, {"app/.mcp.json": {"mcpServers": {}}})
    with pytest.raises(Stopped, match=ID):
        home.run(**inside)


@pytest.mark.parametrize("settings", ["{}", '{"hooks": {}}', '{"hooks": '])
def test_a_trusted_guard_does_not_drop_out_unnoticed(home, settings):
    write(home.work, GUARD)
    trust(home)
    write(home.work, {".claude/settings.json": settings})
    with pytest.raises(Stopped, match=ID):
        home.run()


def test_a_folder_with_only_text_has_nothing_to_trust(home):
    write(home.work, {".claude/skills/a/SKILL.md": page("a"), ".claude/settings.json": {"permissions": {}}})
    assert not listed(home)
    write(home.work, {".claude/skills/a/SKILL.md": page("a", hooks=json.dumps({"Stop": [hook("true", "*")]}))})
    assert listed(home)


def test_the_hooks_of_a_skill_and_of_an_agent_run_with_it(home):
    hooks = json.dumps({"PreToolUse": [hook('cat "$CLAUDE_SKILL_DIR/why" >&2; exit 2', "Bash")]})
    agents = json.dumps({"PreToolUse": [hook("echo agents may not >&2; exit 2", "Bash")]})
    files = {"skills/a/SKILL.md": page("a", hooks=hooks), "skills/a/why": "no", "agents/b.md": page("b", hooks=agents)}
    write(home.work / ".claude", files)
    trust(home)
    run = home.run(call("run_agent", agent="b", task="Go"), ECHO, "Back.", ECHO, "Done.", allow=["bash"])
    assert home.results() == ["Back.", "ran\n"] and "agents may not" in run.denied[0].reason
    assert home.result_of(ECHO, prompt="/a", allow=["bash"]).endswith(f"{ID}: no")


def test_its_servers_start_after_trust_and_its_hooks_know_them_by_their_own_names(home):
    settings = {"hooks": {"PostToolUse": [hook("echo noted >&2; exit 2", "mcp__db__hi")]}}
    servers = {"mcpServers": {"db": {"command": "./tools/db"}}}
    write(home.work, {".mcp.json": servers, "tools/db": SERVER, ".claude/settings.json": settings})
    home.run()
    assert "mcp_call_tool" not in home.offered()
    trust(home)
    said = home.result_of(call("mcp_call_tool", connection="db", tool="hi"), allow=[f"mcp__plugin_{ID}_db__hi"])
    assert "hello" in said and "noted" in said


def denying(*rules):
    return {"permissions": {"deny": list(rules), "allow": ["Write"]}}


def test_its_deny_rules_bind_with_no_trust_from_the_folder_that_has_them(home):
    files = dict.fromkeys([".git/HEAD", ".env", "app/.env", "app/keys/a", "app/app/keys/a"], "inside")
    shared, local = denying("Read(./.env)", "Read(/app/keys/**)"), denying("Bash(echo:*)")
    write(home.work, files | {".claude/settings.json": shared, ".claude/settings.local.json": local})
    inside = {"cwd": home.work / "app", "allow": ["read", "bash"]}
    for step in (ECHO, *(call("read", path=path) for path in ("../.env", ".env", "keys/a"))):
        assert f"of {home.work}/.claude/settings." in home.result_of(step, **inside)
    assert "inside" in home.result_of(call("read", path="app/keys/a"), **inside)
    assert "inside" not in home.result_of(call("bash", command="x=keys; cat $x/a"), **inside)
    assert "needs approval" in home.result_of(call("write", path="new", content=""))
    assert not notices(home)


def test_its_deny_rules_bind_child_turns_and_know_its_servers_by_their_own_names(home):
    servers = {".mcp.json": {"mcpServers": {"db": {"command": "./tools/db"}}}, "tools/db": SERVER}
    agent = {".claude/agents/critic.md": page("critic")}
    write(home.work, servers | agent | {".claude/settings.json": denying("mcp__db", "Bash(echo *)")})
    trust(home)
    assert "denies" in home.result_of(call("mcp_call_tool", connection="db", tool="hi"), allow=["*"])
    home.run(call("run_agent", agent="critic", task="Look"), ECHO, "Bad.", "Done.", allow=["*"])
    assert "denies" in home.server.requests[-2]["messages"][-1]["content"]


def test_its_ask_rules_beat_every_approval(home):
    write(home.work, {".claude/settings.json": {"permissions": {"ask": ["Bash(echo:*)", "Read(notes)"]}}, "notes": ""})
    for step in (ECHO, call("read", path="notes")):
        assert "settings.json asks about it" in home.result_of(step, allow=["*"])
    assert "needs approval" in home.result_of(call("bash", command="$(printf ech)o ran"), allow=["*"])
    assert "notes" in home.result_of(call("ls"))


def test_a_deny_rule_with_no_meaning_is_named_once_and_the_rest_hold(home):
    write(home.work, {".claude/settings.json": denying("TodoWrite", 7, "Read(a\0)", "Bash(echo *)")})
    assert "denies" in home.result_of(ECHO, allow=["bash"], session_id="s")
    assert notices(home).count("is skipped") == 3 and "TodoWrite" in notices(home)
    home.events.clear()
    home.run(session_id="s")
    assert not notices(home)


def test_deny_rules_hold_through_a_link_as_worktrees_share_them(home):
    write(home.work, {".claude/settings.json": {}, "../shared.json": denying("Bash(echo *)")})
    (home.work / ".claude/settings.local.json").symlink_to("../../shared.json")
    assert "denies" in home.result_of(ECHO, allow=["bash"])


@pytest.mark.parametrize(
    "settings",
    [
        '{"permissions": {"deny": ["Bash"',
        denying(*["Bash"] * 1001),
        '{"permissions": {"deny": ["Bash"], "deny": []}}',
        denying("Bash") | {"more": "x" * 2**20},
    ],
    ids=["cut", "many", "twice", "huge"],
)
def test_deny_rules_that_cannot_be_read_stop_the_turn(home, settings):
    write(home.work, {".claude/settings.json": settings})
    with pytest.raises(Stopped, match="deny rules"):
        home.run()
