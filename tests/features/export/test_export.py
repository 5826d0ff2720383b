import pytest
from markdown_it import MarkdownIt
from selectolax.lexbor import LexborHTMLParser

from harness_core.errors import UsageError
from harness_core.testing.script import call

MARKUP = "<script>alert(1)</script> ![x](http://example.com/x.png) [y](javascript:alert(1))"


@pytest.fixture
def sessions(home):
    (home.work / "a.md").write_text(f"```\n# not a heading\n{MARKUP}")
    home.run(call("read", path="a.md"), f"It is **bold**. {MARKUP}", prompt="Read <b>it</b>", session_id="s")
    return home.harness.sessions


def test_markdown_keeps_a_result_inside_its_fence(home, sessions):
    exported = sessions.export("s")
    page = LexborHTMLParser(MarkdownIt().render(exported.text))
    assert [node.text() for node in page.css("h1, h2")] == ["Read <b>it</b>", "You", "Agent"]
    assert "# not a heading" in page.css("pre")[1].text() and exported.name == "read-b-it-b.md"
    assert home.cli("sessions", "export", "s").stdout == exported.text


@pytest.mark.parametrize("opening", ["```py", "~~~", "<!--", "<pre>"])
def test_a_message_that_leaves_a_block_open_does_not_free_the_results_after_it(home, opening):
    (home.work / "a.md").write_text(f"~~~\n--></pre>\n{MARKUP}")
    home.run(call("read", path="a.md"), "Done.", prompt=f"See this:\n{opening}\nx = 1", session_id="s")
    page = LexborHTMLParser(MarkdownIt().render(home.harness.sessions.export("s").text))
    assert [node.text() for node in page.css("h2")] == ["You", "Agent"] and not page.css("script")


def test_html_runs_nothing_and_loads_nothing(sessions):
    page = LexborHTMLParser(sessions.export("s", "html").text)
    assert not page.css("script, img, b, link, [src], [href^=javascript]")
    assert page.css_first("strong").text() == "bold" and MARKUP in page.css_first("details").text()


def test_an_unknown_format_is_refused(sessions):
    with pytest.raises(UsageError):
        sessions.export("s", "pdf")
