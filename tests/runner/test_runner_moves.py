import os

import pytest

from harness_core.errors import StorageError
from harness_core.ports.workspaces import ScratchWorkspaces
from harness_core.runner import Client
from hookspecs import UserMessage


@pytest.mark.parametrize("shared", [False, True])
def test_the_model_is_told_of_files_that_stayed_on_another_runner(fleet, shared):
    first = fleet.thread(workspaces=ScratchWorkspaces(fleet.home.folder / "one"))
    fleet.run("$ echo draft > plan.md", session_id="s", allow=["bash"])
    fleet.retire(first)
    fleet.thread(workspaces=ScratchWorkspaces(fleet.home.folder / ("one" if shared else "two")))
    fleet.run("next", session_id="s")
    fleet.run("again", session_id="s")
    notes = [one.text for one in fleet.messages("s") if isinstance(one, UserMessage) and one.source == "workspace"]
    assert ["plan.md" in note for note in notes] == ([] if shared else [True])


def test_a_submitter_sends_none_of_the_harnesss_own_files(home, url):
    (secrets := home.harness.roots.state / "secrets").write_text("{}")
    with Client(url) as client:
        for path in (secrets, f"/proc/{os.getpid()}/environ"):
            with pytest.raises(StorageError, match="private to the harness"):
                client.submit("Look", attachments=[path])
        assert not client.fleet().turns
