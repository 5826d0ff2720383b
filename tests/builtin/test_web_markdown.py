"""The Markdown that `web_fetch` makes of a page."""

import subprocess
import sys

import pytest

from plugins_builtin.web import convert


def markdown(html):
    command = [sys.executable, "-P", convert.__file__, "https://site.example/docs/page"]
    return subprocess.run(command, input=html, capture_output=True, encoding="utf-8", check=True).stdout


CASES = {
    "nothing": ("", ""),
    "text": (
        "<h2>A\n <b>title</b></h2><p>snake_case *\n  <b>bold </b><i></i>x<sup>2</sup> <del>old</del>"
        "<br> &lt;é<p>Next<hr>",
        "## A **title**\n\nsnake_case * **bold** x^2 ~~old~~\n<é\n\nNext\n\n---",
    ),
    "what a reader does not see": (
        "<title>T</title><body style='display:none'><nav>Menu</nav><script>x()</script><noscript>N</noscript><!-- c -->"
        "<p hidden>H<p style='color: red; DISPLAY: none'>D</p><template>T</template><form><p>Kept</form>",
        "Kept",
    ),
    "what is hidden in code, and what is only folded away": (
        "<pre>a<nav hidden><b hidden>H</b></nav><script>x()</script>b</pre><p hidden=until-found>Folded",
        "```\nab\n```\n\nFolded",
    ),
    "formulas": (
        "<math alttext='a/b'><mfrac><mi>a</mi><mi>b</mi></mfrac></math> "
        "<math><mi>c</mi><annotation>\\sqrt c</annotation></math>",
        "$a/b$ $\\sqrt c$",
    ),
    "links": (
        "<base href='/v2/'><a href='a b'><div>One</div><div>line</div></a><a href='javascript:x()'>Run</a> "
        "<a href='http://[bad'>Bad</a> <a href=/ aria-label=Home></a> <code><a href=t>T</a></code>",
        "[One line](https://site.example/v2/a%20b)\n\n"
        "Run [Bad](http://[bad) [Home](https://site.example/) [T](https://site.example/v2/t)",
    ),
    "media": (
        "<img src='data:image/png,A' alt=Chart> <img src=dot.gif data-src=/a.png alt=A><video><source src=/v></video>",
        "Chart ![A](https://site.example/a.png)\n\n[video](https://site.example/v)",
    ),
    "lists": (
        "<ul><li>one<li>two<ol start=9><li>a<li><pre>x\n\n  y</pre></ol><li><input type=checkbox checked> done</ul>",
        "- one\n- two\n\n  9. a\n  10. ```\n      x\n\n        y\n      ```\n- [x] done",
    ),
    "code": (
        '<p><code>a`b</code><pre><code class="language-py">if x:\n\n\n    <b>y</b> = "```"<br>z</code></pre>'
        "<pre><div>one</div><div>two</div></pre>",
        '``a`b``\n\n````py\nif x:\n\n\n    y = "```"\nz\n````\n\n```\none\ntwo\n```',
    ),
    "quotation": ("<blockquote>one<p>two</blockquote>", "> one\n>\n> two"),
    "table": (
        "<table><caption>Tea</caption><tr><th>A<th>B"
        "<tr><td rowspan=2>a|b<td>1<br>2<tr><td>3<tr><td colspan=2>4</table>",
        "Tea\n\n| A | B |\n| --- | --- |\n| a\\|b | 1 2 |\n|  | 3 |\n| 4 |  |",
    ),
    "layout table": (
        "<table><tr><td>Side<td><table><tr><td>A<td>B</table></table>",
        "Side\n\n| A | B |\n| --- | --- |",
    ),
    "tags that are never closed": ("<span>a " * 5000, " ".join("a" * 5000)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_page_reads_as_it_looks(case):
    html, expected = CASES[case]
    assert markdown(html) == expected
