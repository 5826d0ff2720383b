import hashlib
import os
import shutil
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
from bundles import held, page, write

from harness_core.errors import Conflict, HarnessError, NotFound, UsageError
from harness_core.testing.loopback import LoopbackServer, QuietHandler
from harness_core.testing.script import call

LISTING = ".claude-plugin/marketplace.json"
REVIEW = {".claude-plugin/plugin.json": {"name": "review"}, "commands/review.md": "Review it."}


def market(home, *entries, files=None, folder="market", **top):
    return write(home.folder / folder, {LISTING: {"name": "shop", "plugins": entries, **top}, **(files or {})})


def commit(folder):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", "-C", folder]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "x"], ["rev-parse", "HEAD"]):
        done = subprocess.run([*git, *words], check=True, capture_output=True, text=True)
    return done.stdout.strip()


@pytest.fixture
def served(home):
    (folder := home.folder / "served").mkdir()
    with LoopbackServer(partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        yield folder, server.origin


def test_add_search_install_and_remove_from_the_command_line(home):
    entries = [
        {"name": "lint", "source": "./lint", "description": "Before a \x1b[31mREVIEW", "tags": ["python"]},
        {"name": "review", "source": "./review"},
        {"source": "./nameless"},
    ]
    folder = market(home, *entries, files={f"review/{name}": content for name, content in REVIEW.items()})
    assert "Entry 3 has no name" in home.cli("plugins", "marketplace", "add", folder).stderr
    assert [(one["name"], one["plugins"]) for one in home.json("plugins", "marketplace", "list")] == [("shop", 2)]
    found = home.cli("plugins", "search", "Review").stdout
    assert found.index("review@shop") < found.index("lint@shop") and "\x1b" not in found
    assert [offer.name for offer in home.harness.plugins.search("python review")] == ["lint"]
    assert home.json("plugins", "install", "review@shop")["contributions"][0]["id"] == "review:prompt:review"
    home.cli("plugins", "marketplace", "remove", "shop")
    assert home.harness.marketplaces.list() == [] and folder.exists() and home.harness.plugins.show("review")


def test_an_entry_can_be_the_whole_definition(home):
    entries = [
        {"name": "docs", "source": "./", "strict": False, "skills": ["./skills/pdf"], "description": "Papers"},
        {"name": "go-lsp", "source": "go", "strict": False, "lspServers": {"gopls": {}}},
    ]
    files = {"skills/pdf/SKILL.md": page("pdf"), "skills/art/SKILL.md": page("art"), "plugins/go/README.md": ""}
    folder = market(home, *entries, files=files, metadata={"pluginRoot": "./plugins"})
    home.harness.marketplaces.add(folder)
    docs = home.load("docs@shop")
    assert (docs.description, held(docs)) == ("Papers", {"skill:pdf"})
    by_path = home.harness.plugins.install(folder / "plugins/go")
    assert (by_path.id, by_path.problems) == ("go-lsp", ["Its language servers (lspServers) are not supported."])
    assert not list(folder.rglob("entry.json"))


def test_a_link_is_followed_only_within_the_marketplace(home):
    files = {f"{name}/.claude-plugin/plugin.json": {"name": name} for name in "ab"} | {"shared/x/SKILL.md": page("x")}
    folder = market(home, *({"name": name, "source": f"./{name}"} for name in "ab"), files=files)
    (folder / "a/skills").symlink_to("../shared")
    (folder / "b/skills").symlink_to(write(home.folder / "private", {"y/SKILL.md": page("y")}))
    home.harness.marketplaces.add(folder)
    assert held(home.harness.plugins.install("a@shop")) == {"skill:x"}
    with pytest.raises(HarnessError, match="leads out"):
        home.harness.plugins.install("b@shop")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("./../work", "leads out of the marketplace"),
        ("./gone", "has no folder gone"),
        ({"source": "command", "command": "touch ran"}, "installing runs no code"),
        ({"source": "url", "url": "ext::sh -c touch% ran"}, "is not an https"),
        ({"source": "archive", "url": "file:///etc/passwd"}, "is not an https"),
        ({"source": "npm", "package": "../local"}, "is not an npm package"),
        ({"source": "pigeon"}, "unknown kind"),
        (None, "Cannot read the source"),
    ],
)
def test_a_source_that_cannot_be_used_says_why(home, source, reason):
    home.harness.marketplaces.add(market(home, {"name": "a", "source": source}))
    with pytest.raises(HarnessError, match=reason):
        home.harness.plugins.install("a@shop")
    assert not list(home.folder.rglob("ran"))


def test_wrong_names_and_clashes(home):
    marketplaces, plugins = home.harness.marketplaces, home.harness.plugins
    marketplaces.add(folder := market(home, {"name": "review", "source": "./"}))
    marketplaces.add(folder / LISTING)
    with pytest.raises(Conflict, match="already a marketplace shop"):
        marketplaces.add(market(home, folder="other"))
    with pytest.raises(NotFound, match="Did you mean 'review'"):
        plugins.install("reviw@shop")
    with pytest.raises(NotFound, match="Did you mean 'shop'"):
        plugins.install("review@shp")
    with pytest.raises(HarnessError, match="marketplace add"):
        plugins.install(folder)
    shutil.rmtree(folder)
    assert marketplaces.list()[0].problems and plugins.search("") == []


def test_a_git_marketplace_with_a_plugin_pinned_elsewhere(home):
    elsewhere = write(home.folder / "elsewhere", {f"in/{name}": content for name, content in REVIEW.items()})
    source = {"source": "git-subdir", "url": elsewhere.as_uri(), "path": "in", "ref": "x", "sha": commit(elsewhere)}
    newer = commit(write(elsewhere, {"in/commands/new.md": "New."}))
    commit(folder := market(home, {"name": "renamed", "source": source}))
    home.harness.marketplaces.add(folder.as_uri())
    assert held(home.harness.plugins.install("renamed@shop")) == {"prompt:review"}
    commit(market(home, {"name": "renamed", "source": source | {"sha": newer}}))
    home.harness.marketplaces.update("shop")
    home.harness.plugins.update("renamed")
    assert held(home.harness.plugins.show("renamed")) == {"prompt:review", "prompt:new"}


def test_a_lock_file_works_where_the_marketplace_was_never_added(home):
    entry = {"name": "docs", "source": "./", "strict": False, "skills": ["./pdf"]}
    commit(folder := market(home, entry, files={"pdf/SKILL.md": page("pdf")}))
    home.harness.marketplaces.add(folder.as_uri())
    installed = home.load("docs@shop")
    home.harness.plugins.lock()
    home.reopen(data_root=home.folder / "data2", state_dir=home.folder / "state2")
    home.harness.plugins.sync()
    assert home.harness.plugins.show("docs").hash == installed.hash


def test_a_listing_may_lie_behind_a_login_or_a_token(home):
    class Guarded(QuietHandler):
        def do_GET(self):
            seen.append((self.path, self.headers["Authorization"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"name": "web", "plugins": []}')

    seen = []
    with LoopbackServer(Guarded) as server:
        home.harness.marketplaces.add(f"{server.origin.replace('//', '//bob:p%40ss@')}/m.json?token=t")
    assert seen == [("/m.json?token=t", "Basic Ym9iOnBAc3M=")]


def test_no_tool_reads_where_a_plugin_came_from(home):
    home.harness.plugins.install(str(write(home.folder / "review", REVIEW)))
    record = home.state / "installed/review/.harness-source.json"
    assert "pinned" in record.read_text()
    search = call("grep", pattern="pin+ed", path=str(record.parent))
    home.run([call("read", path=str(record)), call("bash", command=f"cat {record}"), search], "Done.", allow=["*"])
    assert ["pinned" in result for result in home.results()] == [False] * 3


def test_an_archive_must_have_the_digest_that_is_listed(home, served):
    folder, url = served
    shutil.make_archive(folder / "review", "zip", write(home.folder / "zip/review-1", REVIEW).parent)
    digests = {"good": hashlib.sha256((folder / "review.zip").read_bytes()).hexdigest(), "bad": "0" * 64}
    sources = {name: {"source": "archive", "url": f"{url}/review.zip", "sha256": one} for name, one in digests.items()}
    write(folder, {"m.json": {"name": "web", "plugins": [{"name": n, "source": s} for n, s in sources.items()]}})
    home.harness.marketplaces.add(f"{url}/m.json")
    assert held(home.harness.plugins.install("good@web")) == {"prompt:review"}
    with pytest.raises(HarnessError, match="SHA-256"):
        home.harness.plugins.install("bad@web")


@pytest.mark.skipif(not shutil.which("npm") and not os.environ.get("CI"), reason="npm is not installed")
def test_an_npm_package_installs_and_none_of_its_scripts_runs(home, served, monkeypatch):
    folder, url = served
    scripts = dict.fromkeys(("preinstall", "install", "postinstall", "prepare", "prepack"), f"touch {home.work}/ran")
    package = {"name": "pi-tools", "version": "1.2.0", "scripts": scripts, "pi": {"skills": ["skills"]}}
    files = {"package.json": package, "skills/x/SKILL.md": page("x")}
    shutil.make_archive(folder / "p", "gztar", write(home.folder / "npm/package", files).parent, "package")
    versions = {"1.2.0": package | {"dist": {"tarball": f"{url}/p.tar.gz"}}}
    write(folder, {"pi-tools": {"name": "pi-tools", "dist-tags": {"latest": "1.2.0"}, "versions": versions}})
    for name in [name for name in os.environ if name.lower().startswith("npm_config_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("npm_config_registry", url)
    monkeypatch.setenv("npm_config_cache", str(home.folder / "npm-cache"))
    plugin = home.harness.plugins.install("npm:pi-tools@^1")
    assert (plugin.id, plugin.version, held(plugin)) == ("pi-tools", "1.2.0", {"skill:x"})
    assert not (home.work / "ran").exists()


@pytest.mark.parametrize("spec", ["owner/repo", "a@github:o/r", "a@file:.", "a@.", "a.tgz", "a@npm:b", "--global", ""])
def test_npm_is_given_only_names_from_its_registry(home, spec):
    with pytest.raises(UsageError, match="not an npm package"):
        home.harness.plugins.install(f"npm:{spec}")


def test_a_download_that_is_cut_short_adds_nothing_even_if_what_came_is_a_listing(home):
    class Cut(QuietHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            self.end_headers()
            self.wfile.write(b'{"name": "web", "plugins": []}')

    with LoopbackServer(Cut) as server, pytest.raises(HarnessError, match="Cannot download"):
        home.harness.marketplaces.add(f"{server.origin}/m.json")
    assert home.harness.marketplaces.list() == []
