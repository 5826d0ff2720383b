"""A Pi package's npm dependencies, from a registry on the loopback address."""

import base64
import hashlib
import json
import os
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from bundles import hook, hooked

from harness_core.errors import PluginError
from harness_core.testing.loopback import LoopbackServer, QuietHandler
from harness_core.testing.script import call


class Files(QuietHandler, SimpleHTTPRequestHandler):
    pass


@pytest.fixture
def publish(pi, home, monkeypatch):
    (served := home.folder / "registry").mkdir()
    for name in [name for name in os.environ if name.lower().startswith("npm_config_")]:
        monkeypatch.delenv(name)
    with LoopbackServer(partial(Files, directory=served)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("npm_config_registry", url)
        monkeypatch.setenv("npm_config_userconfig", str(home.folder / "npmrc"))
        monkeypatch.setenv("npm_config_cache", str(home.folder / "npm-cache"))
        monkeypatch.setenv("npm_config_prefer_online", "true")
        listings = {}

        def publish(name, version, files, **manifest):
            manifest |= {"name": name, "version": version}
            folder = pi.write(home.folder / f"{name}-{version}/package", files | {"package.json": manifest})
            archive = shutil.make_archive(served / f"{name}-{version}", "gztar", folder.parent, "package")
            with open(archive, "rb") as file:
                digest = base64.b64encode(hashlib.file_digest(file, "sha512").digest()).decode()
            dist = {"tarball": f"{url}/{name}-{version}.tar.gz", "integrity": f"sha512-{digest}"}
            versions = listings.setdefault(name, {})
            versions[version] = manifest | {"dist": dist}
            (served / name).write_text(
                json.dumps({"name": name, "dist-tags": {"latest": version}, "versions": versions})
            )
            os.utime(served / name, (0, 1e9 + 1000 * len(versions)))
            return {"version": version, "integrity": dist["integrity"]}

        yield publish


USES_IT = """
const { word } = await import("outer");
pi.registerTool({ name: "word", description: "A word", parameters: { type: "object" },
  execute: () => ({ content: [{ type: "text", text: word }] }) });
"""


def test_dependencies_run_no_script_and_are_hashed_and_locked(pi, home, publish):
    marker = home.folder / "ran"
    scripts = {"postinstall": f"touch {marker}"}
    publish("inner", "1.0.0", {"index.js": "exports.word = 'first'"}, scripts=scripts)
    only_for_import = {"type": "module", "exports": {".": {"import": "./main.js"}}}
    publish(
        "outer", "1.0.0", {"main.js": "export { word } from 'inner'"}, dependencies={"inner": "^1"}, **only_for_import
    )
    wanted = {"outer": "^1", "@earendil-works/pi-tui": "*"}
    plugin, plugins = pi.load(USES_IT, dependencies=wanted, scripts=scripts), home.harness.plugins
    assert pi.result_of(call("word")) == "first" and not marker.exists()
    assert plugins.review("ext").dependencies == {"inner": "1.0.0", "outer": "1.0.0"}

    plugins.lock()
    assert "127.0.0.1" not in (home.work / "harness.lock").read_text()
    publish("inner", "1.1.0", {"index.js": "exports.word = 'second'"})
    assert plugins.update("ext").trust == "changed"
    plugins.sync()
    assert plugins.show("ext").hash == plugin.hash


def test_a_claude_code_hook_imports_the_versions_that_its_author_locked(home, publish):
    marker = home.folder / "ran"
    pin = publish("inner", "1.0.0", {"index.js": "exports.word = 'first'"}, scripts={"install": f"touch {marker}"})
    publish("inner", "1.1.0", {"index.js": "exports.word = 'second'"})
    publish("native", "1.0.0", {"binding.gyp": "{}"})
    pins = {"node_modules/inner": pin | {"resolved": "file:elsewhere.tgz"}, "node_modules/for-tests": pin}
    pins["node_modules/native"] = {"version": "1.0.0"}  # npm sometimes writes no digest
    files = {
        "package.json": {"dependencies": {"inner": "^1", "native": "1"}},
        "package-lock.json": {"lockfileVersion": 3, "packages": pins},
        "say.mjs": "import { word } from 'inner'; console.log('The word is', word)",
    }
    plugin = hooked(home, files, UserPromptSubmit=hook('node "$CLAUDE_PLUGIN_ROOT/say.mjs"'))
    assert home.run().status == "done" and "The word is first" in home.sent() and not marker.exists()
    assert home.harness.plugins.review("kit").dependencies == {"inner": "1.0.0", "native": "1.0.0"}
    Path(plugin.path, ".harness-deps/node_modules/inner/index.js").write_text("exports.word = 'planted'")
    assert home.harness.plugins.show("kit").trust == "changed"


def test_what_needs_building_is_refused_with_the_reason(pi, home, publish):
    publish("native", "1.0.0", {"binding.gyp": "{}"})
    unbuilt = {"pi": {"extensions": ["dist/index.js"]}, "scripts": {"build": "tsc"}}
    for manifest, reason in (
        ({"dependencies": {"native": "1"}}, "needs building.*native has native code"),
        ({"dependencies": {"loose": "file:../loose"}}, "loose is 'file:../loose'.*may need building"),
        (unbuilt, "needs building.*until 'tsc' has made them"),
    ):
        with pytest.raises(PluginError, match=reason):
            home.harness.plugins.install(pi.package("", **manifest))
