"""What repositories already have: CLAUDE.md, imports, nested instructions and the .claude folder."""

import subprocess
import time

import pytest

from harness_core.models.tokens import tokens
from harness_core.testing.script import call
from prompts import everything, last_said, notices, system, write


@pytest.fixture
def repo(home):
    subprocess.run(["git", "init", "-qb", "trunk", home.work], check=True)
    return home


def test_the_prompt_is_short_and_says_where_the_agent_is(repo):
    write(repo.work, {"new.txt": ""})
    repo.run(session_id="s")
    first = system(repo)
    assert tokens(first) <= 1000
    assert time.strftime("%Y-%m-%d") in first and "trunk, with uncommitted changes (0 modified, 1 untracked)" in first
    write(repo.work, {"another.txt": ""})
    repo.run(session_id="s")
    assert system(repo) == first and "Context update" not in repo.sent()


def test_coding_advice_comes_only_with_the_coding_tools(repo):
    repo.run(tools=["web_fetch"])
    assert "Working on code" not in system(repo) and "trunk" not in system(repo)
    repo.run()
    assert "Working on code" in system(repo)


def test_looking_at_the_git_state_runs_nothing_of_the_repositorys(repo):
    write(repo.work, {"a": "one", ".gitattributes": "* filter=x"})
    subprocess.run(["git", "add", "."], check=True)
    for name in ("filter.x.clean", "filter.x.process", "core.fsmonitor"):
        subprocess.run(["git", "config", name, f"touch {repo.folder}/ran; cat"], check=True)
    write(repo.work, {"a": "two"})
    repo.run()
    assert "trunk" in system(repo) and not (repo.folder / "ran").exists()


def test_claude_md_serves_where_there_is_no_agents_md(repo):
    write(repo.work, {"CLAUDE.md": "TOP", "api/AGENTS.md": "OURS", "api/CLAUDE.md": "THEIRS", ".cursorrules": "x"})
    for _ in range(2):
        repo.run(cwd=repo.work / "api", session_id="s")
    assert "TOP" in system(repo) and "OURS" in system(repo) and "THEIRS" not in everything(repo)
    assert (notices(repo).count("api/CLAUDE.md"), notices(repo).count(".cursorrules")) == (1, 1)


@pytest.mark.parametrize("text", ["@AGENTS.md\n", "OURS\n"])
def test_a_claude_md_that_only_repeats_agents_md_is_no_news(repo, text):
    write(repo.work, {"AGENTS.md": "OURS", "CLAUDE.md": text})
    repo.run()
    assert system(repo).count("OURS") == 1 and not notices(repo)


def test_imports_are_followed_once_and_not_from_code(repo):
    text = "\ufeffSee @docs/a.md.\r\nAsk @kim or kim@b.md, not `@b.md`.\r\n```\r\n@b.md\r\n```\r\n"
    files = {"docs/a.md": "FIRST @c.md", "docs/c.md": "SECOND @a.md @../CLAUDE.md", "b.md": "NEVER"}
    write(repo.work, {"CLAUDE.md": text, **files})
    repo.run()
    assert [system(repo).count(word) for word in ("FIRST", "SECOND", "NEVER")] == [1, 1, 0] and not notices(repo)


@pytest.mark.parametrize("target", ["../out.md", "{folder}/out.md", "~/out.md", "link.md", ".git/in.md", "closed.md"])
def test_an_import_stays_inside_the_repository_and_the_rules(repo, target, monkeypatch):
    monkeypatch.setenv("HOME", str(repo.folder))
    write(repo.folder, {"out.md": "PRIVATE", "work/.git/in.md": "PRIVATE", "work/closed.md": "PRIVATE"})
    (repo.work / "link.md").symlink_to("../out.md")
    write(repo.work, {"AGENTS.md": f"@{target.format(folder=repo.folder)}"})
    repo.run(deny=["read(closed.md)"])
    assert "PRIVATE" not in everything(repo) and notices(repo)


@pytest.mark.parametrize(
    "first",
    [
        call("read", path="api/v1/a.py"),
        call("write", path="api/v1/new/b.py", content=""),
        call("grep", pattern="x", path="api/v1"),
        call("bash", command="cat api/v1/a.py"),
    ],
    ids=lambda sent: sent.name,
)
def test_a_nested_files_instructions_come_once_when_the_agent_first_works_below_it(repo, first):
    write(repo.work, {"api/AGENTS.md": "OUTER", "api/v1/CLAUDE.md": "INNER", "web/AGENTS.md": "NO", "api/v1/a.py": "x"})
    repo.run(call("ls"), first, "Done.", session_id="s", allow=["write", "bash"])
    assert "OUTER" not in str(repo.server.requests[1]) and last_said(repo).index("OUTER") < last_said(repo).index(
        "INNER"
    )
    repo.reopen()
    repo.run(call("read", path="api/v1/a.py"), "Done.", session_id="s")
    assert [repo.sent().count(word) for word in ("OUTER", "INNER", "NO\n")] == [1, 1, 0]


@pytest.mark.parametrize("name", ["api/AGENTS.md", "api/more.md", "api/.harness/AGENTS.md"])
def test_nested_instructions_that_change_in_a_turn_come_again(repo, monkeypatch, name):
    monkeypatch.setattr("harness_core.features.nested_instructions.hooks.is_settled", lambda *_: True)
    write(repo.work, {"api/AGENTS.md": "See @more.md" if "more" in name else "OUTER", "api/more.md": "x"})

    def change(event):
        if event.type == "tool.started" and event.body.name == "read":
            write(repo.work, {name: "CHANGED SINCE"})

    repo.run(call("ls", path="api"), call("read", path="api/AGENTS.md", offset=1, limit=1), "Done.", on_event=change)
    assert "CHANGED SINCE" in last_said(repo) and "[Instructions for your work" in last_said(repo)


def test_nested_instructions_follow_a_link_and_can_be_switched_off(repo):
    write(repo.work, {"api/AGENTS.md": "OUTER", "api/a.py": "x"})
    (repo.work / "link.py").symlink_to("api/a.py")
    repo.run(call("read", path="link.py"), "Done.")
    assert "OUTER" in repo.sent()
    repo.harness.plugins.detach("nested-instructions")
    repo.run(call("read", path="api/a.py"), "Done.")
    assert "OUTER" not in repo.sent()


def test_a_dependencys_instructions_are_not_followed(repo):
    write(repo.work, {"node_modules/x/AGENTS.md": "THEIRS", "node_modules/x/a.js": "x"})
    repo.run(call("read", path="node_modules/x/a.js"), "Done.")
    assert "THEIRS" not in repo.sent()


def test_the_claude_folder_brings_skills_commands_and_agents(repo):
    files = {
        ".claude/skills/ship/SKILL.md": "---\ndescription: Shipping\n---\nRun ${CLAUDE_SKILL_DIR}/go.sh",
        ".claude/commands/git/fix.md": "Fix $0 on $1",
        ".claude/agents/critic.md": "---\nname: critic\ndescription: Finds faults\ntools: Read\n---\nBe harsh.",
        ".claude/settings.json": "{}",
    }
    write(repo.work, files)
    steps = call("skill", name="ship"), call("run_agent", agent="critic", task="Look"), "Bad.", "Done."
    repo.run(*steps, prompt="/git:fix 12 main")
    assert "- ship: Shipping" in system(repo) and "- critic: Finds faults" in system(repo)
    assert "Fix 12 on main" in repo.sent() and repo.results()[0].endswith(f"{repo.work}/.claude/skills/ship/go.sh")
    assert repo.server.requests[2]["messages"][0]["content"].startswith("Be harsh.")
    assert ".claude/settings.json" in notices(repo)
    repo.harness.plugins.detach("project-claude")
    repo.run()
    assert "Shipping" not in system(repo)


def test_a_skill_in_both_folders_is_listed_once_and_no_link_leads_out(repo):
    write(repo.folder, {"work/.agents/skills/ship/SKILL.md": "Shipping", "out.md": "PRIVATE"})
    (repo.work / ".claude/agents").mkdir(parents=True)
    (repo.work / ".claude/skills").symlink_to("../.agents/skills")
    (repo.work / ".claude/agents/spy.md").symlink_to(repo.folder / "out.md")
    repo.run()
    assert system(repo).count("Shipping") == 1 and "PRIVATE" not in everything(repo)


def test_a_skill_in_use_and_the_task_list_outlast_compactions(repo):
    write(repo.work, {".agents/skills/ship/SKILL.md": "---\ndescription: Shipping\n---\nALWAYS TAG"})
    lists = [call("update_tasks", tasks=[{"text": text}]) for text in ("OLD STEP", "NEW STEP")]
    repo.run(call("skill", name="ship"), *lists, "Done.", session_id="s")
    for _ in range(2):
        repo.run(session_id="s")
        repo.server.script.play("A summary.")
        repo.harness.sessions.compact("s")
    repo.run(session_id="s")
    assert [repo.sent().count(text) for text in ("ALWAYS TAG", "OLD STEP", "NEW STEP")] == [1, 0, 1]
    assert not repo.results()


def test_instructions_under_a_wrong_name_are_pointed_out(home):
    (home.work / "AGENT.md").write_text("Use tabs.")
    (home.work / ".harness/skills").mkdir(parents=True)
    told = " ".join(home.harness.prompt.preview().notices)
    assert "belongs in AGENTS.md" in told and "belongs in .agents/skills" in told
