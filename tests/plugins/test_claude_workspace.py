import json

import pytest
from bundles import hook, page, write

from harness_core.errors import Stopped
from harness_core.testing.script import call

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
    assert trust(home).problems == ["Only the hooks of .claude/settings.json are used, and not: env."]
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
