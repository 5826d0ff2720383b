"""A turn that names no folder is kept from the machine that runs it."""

import json
import subprocess
from pathlib import Path

import pytest

from harness_core import Attachment, AttachmentRules, Workspace
from harness_core.errors import UsageError
from harness_core.testing.script import call
from hookspecs import hookimpl

OUTWARD = {"read", "write", "edit", "bash", "bash_job", "grep", "find", "ls", "web_fetch"}
PEEK = """
@hookimpl
def register_tools(register):
    register(lambda path: "", name="peek", description="Peek.", effect="read")
    register(lambda a: a, name="add", description="Add.")
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def failures(home):
    return [event.body.message for event in home.events if event.type == "attachment.failed"]


def test_it_has_no_file_shell_or_web_tool_in_any_turn(home):
    def note(path: str) -> str:
        """Keep a note."""

    vars(note)["tool_options"] = {"effect": "write"}
    home.harness.sessions.provide(lambda session: [note])
    home.plugin("peek", PEEK)
    write(home.work / "server.env", "the server's password")
    for _ in range(2):
        told = home.result_of(call("read", path="server.env"), cwd=None, session_id="s", allow=["*"])
        assert "password" not in told
        assert not (OUTWARD | {"peek"}) & set(home.offered()) and {"note", "add", "memory_search"} <= set(
            home.offered()
        )
    for options in ({"cwd": "."}, {"workspace": Workspace()}):
        home.run("Done.", **options)
        assert OUTWARD | {"peek"} <= set(home.offered())


def test_an_empty_path_never_stands_for_the_current_folder(home):
    for options in ({"cwd": ""}, {"dirs": [""]}, {"locked": ""}, {"plugins": [""]}):
        with pytest.raises(UsageError, match="path is empty"):
            home.run(**options)
    for root in ("--data", "--state"):
        assert "path is empty" in home.cli(root, "", "sessions", expect=2).stderr


def test_a_tool_that_it_names_works_in_a_scratch_folder_that_ends_with_the_session(home):
    write(home.work / "server.env", "the server's password")
    steps = [call("write", path="a.txt", content="mine"), call("read", path="server.env")]
    steps.append(call("read", path=str(home.work / "server.env")))
    run = home.run(steps, "Done.", cwd=None, tools=["read", "write"], allow=["write"])
    assert home.offered() == ["read", "write"] and "password" not in home.sent() and len(run.denied) == 1
    scratch = Path(home.harness.sessions.get(run.session_id).cwd)
    assert (scratch / "a.txt").read_text() == "mine" and not (home.work / "a.txt").exists()
    home.harness.sessions.end(run.session_id)
    assert not scratch.exists()


def test_its_prompt_has_no_path_and_nothing_of_a_project_that_holds_the_roots(home):
    subprocess.run(["git", "init", "-q", home.folder], check=True)
    for folder in (home.folder, home.work):
        for name in ("AGENTS.md", "SYSTEM.md", ".agents/skills/deploy/SKILL.md", ".claude/agents/helper.md"):
            write(folder / name, "Of the PROJECT.")
    write(home.data / "config/AGENTS.md", "Be kind.")
    home.harness.memory.set_block("tone", "Short answers.")
    home.harness.memory.save("Parcels go by ship.")
    run = home.run("Done.", prompt="How do parcels go?", cwd=None)
    sent = json.dumps(home.server.requests[-1])
    assert "Be kind." in sent and "PROJECT" not in sent and str(home.folder) not in sent
    assert home.harness.sessions.get(run.session_id).caller.project_id is None
    home.run("Done.")
    assert "PROJECT" in home.sent() and str(home.work) in home.sent()


def test_compacting_or_forking_its_session_opens_nothing(home):
    home.run("Done.", cwd=None, session_id="s")
    home.harness.sessions.compact("s")
    for id in ("s", home.harness.sessions.fork("s").id):
        home.run("Done.", cwd=None, session_id=id)
        assert not OUTWARD & set(home.offered()) and str(home.folder) not in home.sent()


def test_it_takes_no_path_or_private_address_as_an_attachment(home):
    write(file := home.work / "server.env", "the server's password")
    home.run("Done.", cwd=None, attachments=[file, f"{home.server.url}/models"])
    assert len(failures(home)) == 2 and "outside the folders" in failures(home)[0] and "public" in failures(home)[1]
    assert "password" not in home.sent()

    home.reopen(attachments=AttachmentRules(folders=(str(home.work),)))
    home.run("Done.", cwd=None, attachments=[file, f"{home.server.url}/models"])
    assert "  > the server's password" in home.sent() and "public" in failures(home)[2]


@pytest.mark.parametrize(
    ("data", "told"),
    [
        (b"\xef\xbb\xbfcard 4242\r\nthanks", "which says:\n  > card ####\n  > thanks"),
        (b"\0\1", "no tool to read"),
        (b"x" * 100_001, "no tool to read"),
    ],
    ids=["text", "binary", "long"],
)
def test_a_model_with_no_read_tool_is_given_the_text_of_an_attachment_past_the_hooks(home, data, told):
    class Masking:
        @hookimpl
        def user_prompt(self, prompt):
            return prompt.replace(text=prompt.text.replace("4242", "####"))

    home.reopen(plugins={"masking": Masking()})
    home.run("Done.", cwd=None, attachments=[Attachment(data=data, name="note.txt")])
    assert told in home.sent()


def test_the_command_works_in_its_folder_and_a_call_does_not(home):
    home.server.script.play("Done.", "Done.")
    home.cli("run", "go")
    assert set(home.offered()) >= OUTWARD and str(home.work) in home.sent()
    home.cli("call", "sessions.run", '{"prompt": "go"}')
    assert not OUTWARD & set(home.offered())


def test_a_closed_bare_session_can_be_rewound(home):
    run = home.run(session_id="s", cwd=None)
    home.reopen()
    assert home.harness.sessions.rewind("s", run.run_id).turns == [run.run_id]
