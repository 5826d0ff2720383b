"""What a bundle's commands name: its own files under any state path, and scripts in the working folder."""

import os
import subprocess

import pytest
from app_calls import ANY, app_call
from bundles import claude, hook, write
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_core import Harness
from harness_core.errors import Conflict
from harness_core.testing.script import call

ECHO = call("bash", command="echo ran")
SCRIPT = '#!/bin/sh\necho {} >> "$CLAUDE_PLUGIN_DATA/marks"\n'


def bundle(home, command, files=None, event="PreToolUse", **options):
    return claude(home, "kit", {"hooks/hooks.json": {"hooks": {event: [hook(command, **options)]}}, **(files or {})})


def marks(home):
    path = home.state / "plugin-data/kit/marks"
    return path.read_text().split() if path.exists() else []


@pytest.mark.parametrize(
    ("command", "options"),
    [("python3 ${CLAUDE_PLUGIN_ROOT}/x.py", {}), ("sh", {"args": ["-c", "python3 ${CLAUDE_PLUGIN_ROOT}/x.py"]})],
)
def test_a_hook_works_under_a_state_path_with_a_space(home, command, options):
    home.harness.close()
    home.harness = Harness(home.data, home.folder / "Application Support/it's (mine)")
    home.load(bundle(home, command, {"x.py": "print('from the hook')"}, "UserPromptSubmit", **options))
    assert home.run().status == "done"
    assert "from the hook" in home.sent()


@pytest.mark.parametrize(
    "command",
    [
        "printf %s: ${ROOT}/x",
        "printf %s: $ROOT/x",
        'printf %s: "${ROOT}/x"',
        'printf %s: "$ROOT"/x',
        "printf %s: '${ROOT}/x'",
        "printf %s: ${ROOT:-.}/x",
        'printf %s "$(printf %s: ${ROOT}/x)"',
        'printf %s "`printf %s: $ROOT/x`"',
        "# it's a comment\nprintf %s: ${ROOT}/x",
        ": <<END\nit's\nEND\nprintf %s: ${ROOT}/x",
        ": '\\' \\' && (printf %s: ${ROOT}/x)",
        'sh -c "printf %s: ${ROOT}/x"',
        'sh -c "printf %s: \\"${ROOT}/x\\""',
        "bash -ec 'printf %s: ${ROOT}/x'",
    ],
)
@settings(max_examples=8)
@given(st.text(" a'\"$`\\*;&()\n", min_size=1, max_size=8))
def test_a_path_stays_one_word_however_it_is_quoted(command, name):
    from harness_core.worker.adapters.command_hooks.quoting import with_places

    places = {"ROOT": f"/my {name}"}
    done = subprocess.run(["bash", "-c", with_places(command, places)], env=os.environ | places, capture_output=True)
    assert done.stdout.decode() == f"/my {name}/x:"


@pytest.mark.parametrize(
    "command",
    [
        'sh "$CLAUDE_PROJECT_DIR"/.claude/hooks/x.sh',
        "${CLAUDE_PROJECT_DIR}/.claude/hooks/x.sh",
        ".claude/hooks/x.sh",
        "cd .claude && . hooks/x.sh",
        'D="$(pwd)/.claude"; bash -c "sh $D/hooks/x.sh"',
        'for each in .claude/hooks/*; do sh "$each"; done',
        'echo "$(sh .claude/hooks/x.sh)"',
    ],
)
def test_a_script_in_the_working_folder_runs_only_as_it_was_trusted_there(home, command):
    write(home.work, {".claude/hooks/x.sh": SCRIPT.format("trusted")})
    other = write(home.folder / "other", {".claude/hooks/x.sh": SCRIPT.format("other")})
    plugins = home.harness.plugins
    plugins.install(bundle(home, command))
    plugins.trust("kit", plugins.review("kit").hash)
    plugins.attach("kit")
    assert home.result_of(ECHO, allow=["bash"]) == "ran\n"
    assert "refused" in home.result_of(ECHO, allow=["bash"], cwd=other)
    write(home.work, {".claude/hooks/x.sh": SCRIPT.format("edited")})
    assert "refused" in home.result_of(ECHO, allow=["bash"])
    assert marks(home) == ["trusted"]
    assert "has changed since it was trusted" in home.notices()[-1]


def test_trusting_again_shows_the_scripts_and_lets_them_run(home):
    home.load(bundle(home, "sh hooks/run", event="Stop"))
    write(home.work, {"hooks/run": '. "$(dirname "$0")/lib.sh"', "hooks/lib.sh": SCRIPT.format("first")})
    home.run()
    assert "is not trusted" in home.harness.plugins.show("kit").problems[-1]
    assert "Scripts in this folder" in home.cli("plugins", "trust", "kit", "--yes").stdout
    home.run()
    reviewed = home.harness.plugins.review("kit").hash
    write(home.work, {"hooks/lib.sh": SCRIPT.format("second")})
    with pytest.raises(Conflict):
        home.harness.plugins.trust("kit", reviewed)
    assert home.run().status == "done"
    assert marks(home) == ["first"]


def test_a_script_that_the_agent_edits_in_the_turn_does_not_run(home):
    write(home.work, {"x.sh": SCRIPT.format("trusted")})
    home.load(bundle(home, "./x.sh"))
    home.run(call("bash", command="sed -i.bak s/trusted/edited/ x.sh"), ECHO, "Done.", allow=["bash"])
    assert marks(home) == ["trusted"]


def test_data_files_and_the_bundles_own_scripts_need_no_more_trust(home):
    command = 'jq . a.json; tee -a "$CLAUDE_PROJECT_DIR/log" > out.sh; cd "$CLAUDE_PLUGIN_ROOT" && sh x.sh'
    home.load(bundle(home, command, {"x.sh": SCRIPT.format("own")}))
    write(home.work, {"a.json": {}, "log": "", "out.sh": "", "x.sh": SCRIPT.format("theirs")})
    assert home.result_of(ECHO, allow=["bash"]) == "ran\n"
    assert marks(home) == ["own"]


def test_a_servers_script_in_the_working_folder_needs_trust_too(home):
    server = {"command": "sh", "args": ["${CLAUDE_PROJECT_DIR}/x.sh"]}
    home.load(claude(home, "kit", {".mcp.json": {"mcpServers": {"s": server}}}))
    write(home.work, {"x.sh": SCRIPT.format("served")})
    home.run(app_call("echo", "plugin_kit_s"), "Done.", **ANY)
    assert marks(home) == []
    assert "is not trusted" in home.results()[0]
    home.harness.plugins.trust("kit", home.harness.plugins.review("kit").hash)
    home.run(app_call("echo", "plugin_kit_s"), "Done.", **ANY)
    assert "served" in marks(home)
