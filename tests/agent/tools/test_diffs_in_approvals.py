import pytest

from harness_core.testing.script import call


@pytest.fixture
def ask(home):
    """The approval that one call brings, which is refused."""

    def ask(sent, **options):
        asked = []

        def refuse(event):
            if event.type == "question.asked":
                asked.append(event.body)
                home.harness.questions.answer(event.body.id, "no")

        home.run(sent, "Done.", interactive=True, on_event=refuse, **options)
        return asked[0]

    return ask


def test_a_write_shows_all_that_it_would_remove(home, ask):
    (home.work / "a").write_text("".join(f"line {n}\n" for n in range(3000)))
    question = ask(call("write", path="a", content="oops\n"))
    assert (question.call.diff.count("\n-line"), question.call.diff.count("\n+")) == (3000, 1)
    assert "-line 2999" in question.detail and "line 2999" not in home.sent()


def test_an_edit_shows_every_place_that_it_would_change(home, ask):
    (home.work / "a").write_bytes(b"\xef\xbb\xbfx = 1\r\nkeep\r\nx = 2\r\n")
    diff = ask(call("edit", path="a", old="x", new="y", replace_all=True)).call.diff
    assert diff == "@@ -1,3 +1,3 @@\n-x = 1\n+y = 1\n keep\n-x = 2\n+y = 2\n"
    diff = ask(call("edit", path="a", edits=[{"old": "1", "new": "3"}, {"old": "2", "new": "4"}])).call.diff
    assert diff == "@@ -1,3 +1,3 @@\n-x = 1\n+x = 3\n keep\n-x = 2\n+x = 4\n"


def test_a_diff_does_not_record_what_a_plugin_would_redact(home, ask):
    home.plugin("mask", "@hookimpl\ndef tool_result(result): return result.replace(text=result.text[:-9])")
    (home.work / "a").write_text("pin=1234\n")
    question = ask(call("write", path="a", content="oops\n"))
    assert question.call.diff is None and "+1 -1" in question.call.reason and "pin=1234" not in home.stored_text()


def test_a_file_that_was_only_previewed_has_not_been_read(home, ask):
    (home.work / "a").write_text("mine\n")
    ask(call("write", path="a", content="oops\n"), session_id="s")
    home.result_of(call("write", path="a", content="oops\n"), session_id="s", allow=["write"])
    assert (home.work / "a").read_text() == "mine\n"
