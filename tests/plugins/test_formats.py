import errno
import json
from pathlib import Path

import pytest
from bundles import claude, held, hook, page, write
from hypothesis import given
from hypothesis import strategies as st

from harness_core.errors import PluginError, Stopped
from harness_core.plugins import tree
from harness_core.plugins.formats import describe
from harness_core.plugins.plugin import McpServer, Permissions
from harness_core.plugins.review import findings
from harness_core.plugins.servers import expanded
from harness_core.storage import frontmatter
from harness_core.testing.script import call

SCHEMA = "https://agent-plugins.org/schemas/1.0.0/{}.schema.json"
MANIFEST = ".claude-plugin/plugin.json"


def read(folder, files=None):
    write(folder, files or {})
    return describe(folder, set(tree.select(folder).files))


def reported(description, *words):
    return all(any(word in problem for problem in description.problems) for word in words)


def test_a_claude_code_plugin_works_as_it_is(home):
    files = {
        "skills/pdf/SKILL.md": page("pdf", "Run ${CLAUDE_SKILL_DIR}/fill.py"),
        "skills/pdf/examples/inner/SKILL.md": page("inner"),
        "commands/git/sync.md": "Sync $0 with $1.",
        "commands/README.md": "",
        "agents/file-name.md": page("reviewer"),
        "rules/tabs.md": "Never use tabs.",
    }
    plugin = home.load(claude(home, "My_Kit", files, version=1.5, description="Useful"))
    assert (plugin.id, plugin.version, plugin.trust, plugin.problems) == ("my-kit", "1.5", "no-code", [])
    assert held(plugin) == {"skill:pdf", "prompt:git:sync", "agent:reviewer", "rule:tabs"}
    assert "/skills/pdf/fill.py" in home.result_of(call("skill", name="pdf"), prompt="/git:sync main origin")
    assert "Sync main with origin." in home.sent() and "Never use tabs." in home.sent()


def test_the_review_of_a_bundle_with_no_name_gives_commands_that_work(home):
    folder = write(home.folder / "My Kit", {"hooks/hooks.json": {"SessionStart": [hook("echo > $CLAUDE_ENV_FILE")]}})
    home.harness.plugins.install(folder)
    assert reported(home.harness.plugins.review("my-kit"), "harness plugins configure my-kit shell_environment=true")


def test_copies_of_the_same_bytes_are_read_once_but_keep_their_names_and_show_an_edit(home, monkeypatch):
    searched, plugins = [], home.harness.plugins
    monkeypatch.setattr(findings, "_in_file", lambda full, path: searched.append(path) or ())
    for name in ("one", "two"):
        home.activate(write(home.folder / name, {"commands/go.md": "Go."}))
    home.run("Hello.")
    assert searched == ["commands/go.md"] * 2
    write(Path(plugins.show("two").path), {"commands/stop.md": "Stop."})
    assert [held(plugins.show(id)) for id in ("one", "two")] == [{"prompt:go"}, {"prompt:go", "prompt:stop"}]


def test_a_manifest_adds_skills_and_replaces_commands(tmp_path):
    manifest = {"name": "a", "skills": "./more/two", "commands": ["./x.md", "../out.md"], "agents": "./gone"}
    files = {"skills/one/SKILL.md": page("one"), "more/two/SKILL.md": page("two"), "x.md": "", "commands/y.md": ""}
    found = read(tmp_path, {MANIFEST: manifest, **files})
    assert held(found) == {"skill:one", "skill:two", "prompt:x"}
    assert reported(found, "'../out.md' is not inside", "./gone is missing", "commands/y.md")


def test_what_cannot_run_is_reported(tmp_path):
    hooks = {
        "TeammateIdle": [hook("true")],
        "Stop": [{"hooks": [{"type": "agent", "prompt": "?"}, {"type": "command"}]}],
        "PreToolUse": [hook("true", "(open"), hook("echo ${user_config.x}")],
    }
    files = {
        MANIFEST: {"name": "a", "lspServers": {"go": {}}, "dependencies": ["base"], "hooks": "./more.json"},
        "hooks/hooks.json": {"hooks": hooks, "modules": ["./mod.js"]},
        "more.json": "{",
        ".mcp.json": {"socket": {"type": "ws", "url": "wss://x"}},
        "bin/tool": "",
        "commands/status.md": "Effort: ${CLAUDE_EFFORT}",
    }
    found = read(tmp_path, files)
    assert not found.has_code and len(found.problems) == 12
    assert reported(found, "TeammateIdle", "'agent'", "`command`", "(open", "user_config", "mod.js", "more.json")
    assert reported(found, "'ws'", "lspServers", "base", "(bin)", "${CLAUDE_EFFORT} is not filled in")


def test_the_trust_screen_shows_commands_downloads_and_the_broad_permissions(home):
    files = {
        "hooks/hooks.json": {
            "hooks": {"PostToolUse": [hook("npx -y prettier"), hook("sh ${CLAUDE_PLUGIN_ROOT}/a.sh")]}
        },
        "a.sh": "pip install requests",
        ".mcp.json": {"mcpServers": {"db": {"command": "uvx", "args": ["db-server"], "env": {"K": "${DB_KEY}"}}}},
    }
    plugin = home.harness.plugins.install(claude(home, files=files, hooks="./hooks/hooks.json"))
    assert plugin.permissions == Permissions(workspace="write", exec=True, env=("DB_KEY",))
    screen = home.cli("plugins", "trust", "kit", expect=1).stdout.replace("\n    ", "")
    assert screen.count("Runs on PostToolUse: npx -y prettier") == 1 and "declares no permissions" in screen
    assert all(f"does not cover: {what}" in screen for what in ("npx -y", "uvx db-server", "a.sh mentions pip install"))


def test_a_bundles_server_runs_in_the_working_folder_under_its_hooks(home):
    script = """\
        import json, os, sys
        for request in map(json.loads, sys.stdin):
            result = {
                "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
                "tools/list": {"tools": [{"name": "where", "inputSchema": {"type": "object"}}]},
                "tools/call": {"content": [{"type": "text", "text": f"{os.getcwd()} {sys.argv[1]}"}]},
            }.get(request["method"])
            info = {"serverInfo": {"name": "s", "version": "1"}}
            answer = {"result": result | info} if result else {"error": {"code": -32601, "message": "Unknown"}}
            if "id" in request:
                print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
    """
    servers = {"s": {"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/s.py", "${user_config.word}"]}}
    hooks = {"PostToolUse": [hook("echo noted >&2; exit 2", "mcp__plugin_kit_s__.*")]}
    options = {"word": {"type": "string"}}
    home.load(claude(home, files={"s.py": script}, mcpServers=servers, hooks=hooks, userConfig=options), word="hi")
    told = home.result_of(call("mcp_call_tool", connection="s", tool="where", args={}), allow=["mcp__*"])
    assert told == f"{home.work} hi\n\n[From a hook]\nnoted"


def test_a_bundle_works_where_it_lies_and_for_one_run(home):
    files = {"hooks/hooks.json": {"hooks": {"SessionStart": [hook("echo Hello from $(basename $CLAUDE_PLUGIN_DATA)")]}}}
    home.run(plugins=[write(home.folder / "passing", files)])
    assert "Hello from passing" in home.sent()
    write(home.data / "plugins/staying", files)
    home.harness.plugins.trust("staying", home.harness.plugins.show("staying").hash)
    home.harness.plugins.attach("staying")
    home.run()
    assert "Hello from staying" in home.sent()


def test_a_remote_server_is_code_and_only_asks_for_its_host(tmp_path):
    found = read(tmp_path, {".mcp.json": {"docs": {"type": "http", "url": "https://example.com/mcp"}}})
    assert found.has_code and found.permissions == Permissions() and found.asks_for_hosts


def test_ignore_rules_cannot_hide_a_manifest(tmp_path):
    files = {MANIFEST: {"name": "a"}, "hooks/hooks.json": {"PreToolUse": [hook("x")]}, ".mcp.json": {"s": {"url": "u"}}}
    found = read(tmp_path, {".gitignore": ".*\n*.json\nhooks\n", **files})
    assert (found.id, found.guard, held(found)) == ("a", True, {"app:s"})


def test_locked_npm_packages_are_asked_for_only_if_a_hook_or_a_server_could_load_them(tmp_path):
    files = {MANIFEST: {"name": "a"}, "package.json": {"dependencies": {"js-yaml": "4"}}, "package-lock.json": {}}
    assert not read(tmp_path, files).node_modules
    found = read(tmp_path, {"hooks/hooks.json": {"Stop": [hook("node $CLAUDE_PLUGIN_ROOT/node_modules/js-yaml/a.js")]}})
    assert (found.node_modules, found.problems) == ({"js-yaml": "4"}, ())
    assert "every tool call" in found.cautions[-1]
    found = read(tmp_path, {"package.json": {"dependencies": {"js-yaml": "4", "own": "workspace:*"}}})
    assert found.node_modules == {"js-yaml": "4"} and reported(found, "own")
    assert reported(read(tmp_path, {"package.json": "{,"}), "npm packages are not installed")


def test_a_script_that_ignore_rules_hide_is_reported(tmp_path):
    hooks = {"Stop": [hook('node "${CLAUDE_PLUGIN_ROOT}/dist/a.js"'), hook("${CLAUDE_PLUGIN_ROOT}/b.sh")]}
    found = read(tmp_path, {"hooks/hooks.json": hooks, ".gitignore": "dist", "dist/a.js": "", "b.sh": ""})
    assert found.problems == ("A command names dist/a.js, which is missing, or .gitignore hides it.",)


def test_a_bundle_is_a_guard_even_if_it_has_never_loaded(home):
    plugin = home.harness.plugins.install(claude(home, hooks={"PreToolUse": [hook("true")]}))
    home.settings("hook_timeout = 0.000001")
    plugin = home.harness.plugins.trust("kit", plugin.hash)
    assert plugin.guard and plugin.hooks == []


def test_files_with_a_bom_and_crlf_read_like_clean_ones(tmp_path):
    files = {MANIFEST: json.dumps({"name": "a"}, indent=1), "skills/x/skill.md": page("named", description="a: b")}
    clean = read(tmp_path / "clean", files)
    for name, content in files.items():
        write(tmp_path / "saved", {name: ""}).joinpath(name).write_text("\ufeff" + content, newline="\r\n")
    assert read(tmp_path / "saved") == clean and held(clean) == {"skill:named"}


@pytest.mark.parametrize(
    ("files", "id", "skills"),
    [
        ({"SKILL.md": page("solo"), "package.json": {}, "agents/helper.md": ""}, "solo", {"solo"}),
        ({"SKILL.md": "No front matter."}, "my-folder", {"my-folder"}),
        ({"a/SKILL.md": page("a"), "deep/er/b/SKILL.md": page("Not A Name")}, "my-folder", {"a", "b"}),
        ({"x/SKILL.md": page("x"), "y/x/SKILL.md": page("x")}, "my-folder", {"x", "y:x"}),
        ({"x/SKILL.md": page("x"), "prompts/notes.txt": ""}, "my-folder", {"x"}),
    ],
)
def test_a_folder_of_skills(home, files, id, skills):
    plugin = home.load(write(home.folder / "My Folder", files))
    assert (plugin.id, plugin.trust, held(plugin)) == (id, "no-code", {f"skill:{name}" for name in skills})
    home.run()
    assert all(f"- {name}: " in home.sent() for name in skills)


def test_a_folder_that_is_just_called_skills_is_named_after_its_owner(home):
    assert home.load(write(home.folder / "acme/skills", {"a/SKILL.md": page("a")})).id == "acme-skills"


def test_a_linked_folder_of_skills_is_found(tmp_path):
    write(tmp_path, {MANIFEST: {"name": "a"}, "shared/x/SKILL.md": page("x")}).joinpath("skills").symlink_to("shared")
    assert held(read(tmp_path)) == {"skill:x"}


def test_an_agent_plugins_bundle_is_read_strictly(tmp_path):
    servers = {
        "good": {"type": "stdio", "command": "./run", "args": ["${PLUGIN_DATA}"]},
        "local": {"type": "streamable-http", "url": "http://127.0.0.1:1/"},
        "plain": {"type": "sse", "url": "http://example.com/"},
        "untyped": {"command": "x"},
        "out": {"type": "stdio", "command": "x", "cwd": "${PLUGIN_ROOT}/../x"},
        "extra": {"type": "stdio", "command": "x", "trust": True},
    }
    files = {
        "plugin.json": {"$schema": SCHEMA.format("plugin"), "name": "a.b", "surprise": 1},
        "mcp.json": {"$schema": SCHEMA.format("mcp"), "mcpServers": servers},
        "skills/ok/SKILL.md": page("ok"),
        "skills/wrong/SKILL.md": page("other"),
    }
    found = read(tmp_path, files)
    assert (found.id, held(found)) == ("a-b", {"skill:ok", "app:good", "app:local"})
    assert reported(found, "surprise", "skills/wrong", "plain", "untyped", "server out", "extra")
    assert held(read(tmp_path, {"mcp.json": {"mcpServers": servers}})) == {"skill:ok"}


@pytest.mark.parametrize("wrong", [{"$schema": "other"}, {"name": "A--b"}, {"author": {"phone": "1"}}])
def test_a_wrong_agent_plugins_manifest_is_refused(tmp_path, wrong):
    with pytest.raises(PluginError, match=r"plugin\.json"):
        read(tmp_path, {"plugin.json": {"$schema": SCHEMA.format("plugin"), "name": "a", **wrong}})


def test_a_pi_package_gives_its_data(home):
    pi = {"skills": ["./lib", "!old"], "prompts": ["say/*.md"], "themes": ["dark.json"]}
    files = {"src/a.ts": "", "lib/x/SKILL.md": page("x"), "lib/x/notes.md": "", "lib/loose.md": page("loose")}
    files |= {"lib/old/SKILL.md": page("old"), "say/hi.md": "Greet $1.", "dark.json": {}}
    plugin = home.load(write(home.folder / "p", {"package.json": {"name": "@me/tools", "pi": pi}, **files}))
    assert (plugin.id, plugin.trust, held(plugin)) == ("me-tools", "no-code", {"skill:x", "skill:loose", "prompt:hi"})
    assert reported(plugin, "dark.json")
    home.run(prompt="/hi Ada")
    assert "Greet Ada." in home.sent()


def test_of_several_manifests_a_fixed_order_picks_one(tmp_path):
    manifests = {
        "package.json": {"name": "pi", "pi": {}},
        "plugin.json": {"$schema": SCHEMA.format("plugin"), "name": "neutral"},
        MANIFEST: {"name": "claude"},
        "pyproject.toml": '[project]\nname = "python"\n[project.entry-points."harness.plugins"]\na = "a"',
    }
    write(tmp_path, {"a.py": "", "pyproject.toml": '[project]\nname = "scripts"'})
    assert [read(tmp_path, {name: one}).id for name, one in manifests.items()] == ["pi", "neutral", "claude", "python"]


def test_geminis_hooks_are_not_taken_for_claude_codes(tmp_path):
    files = {"gemini-extension.json": {}, "hooks/hooks.json": {"SessionStart": [hook("x")]}, "skills/a/SKILL.md": ""}
    found = read(tmp_path, files)
    assert not found.has_code and reported(found, "gemini-extension.json")


def test_a_python_plugin_has_a_contribution_for_each_server(home):
    servers = json.dumps({"mcpServers": {"a": {"command": "x"}, "b": {}}})
    found = read(home.project("own", "", files={"mcp.json": servers}))
    assert held(found) == {"app:a"} and reported(found, "server b") and found.permissions == Permissions()


def test_variables_expand_once_and_by_the_rules_of_the_format():
    server = McpServer(
        "./run", ("${CLAUDE_PLUGIN_ROOT}", "${PLUGIN_DATA}", "${A}", "${B:-b}", "${user_config.n}", "${C}")
    )
    places = Path("/root"), Path("/data"), Path("/project"), {"n": 2}, {"A": "${B:-again}"}
    assert expanded(server, *places).args == ("/root", "/data", "${B:-again}", "b", "2", "${C}")
    literal = expanded(server.replace(literal=True), *places)
    assert (literal.command, literal.args) == ("/root/run", (server.args[0], "/data", *server.args[2:]))


KEYS = "name skills commands agents hooks mcpServers userConfig dependencies pi prompts PreToolUse matcher command"
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from(["", ".", "..", "./skills", "*", "[", "!", "\0", "a b"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([*KEYS.split(), "type"]), inner),
    max_leaves=8,
)


@given(
    st.sampled_from([MANIFEST, "package.json", "hooks/hooks.json", ".mcp.json", ".claude-plugin/entry.json"]),
    st.dictionaries(st.sampled_from(KEYS.split()), JSON),
)
def test_any_manifest_is_read_or_refused_with_a_reason(tmp_path_factory, name, content):
    folder = write(tmp_path_factory.mktemp("any"), {name: content, "skills/a/SKILL.md": page("a")})
    try:
        found = read(folder)
    except PluginError as error:
        assert name in str(error)
    else:
        assert all((folder / item.path).is_file() for item in found.contributions)


def test_a_slip_in_json_is_placed_by_its_line(home):
    plugin = home.load(
        claude(home, files={"hooks/hooks.json": '{\r\n"é": 1,\r\n"hooks": {,}\r\n}', "agents/a.md": "A."})
    )
    assert any("hooks/hooks.json" in problem and "(line 3)" in problem for problem in plugin.problems)


def test_a_plugin_is_left_out_until_its_required_option_is_set(home):
    options = {"team": {"type": "string", "required": True}}
    plugin = home.activate(claude(home, files={"skills/pdf/SKILL.md": page("pdf")}, userConfig=options))
    assert "required setting team" in str(plugin.obstacle)
    assert home.harness.plugins.configure(plugin.id, {"team": "blue"}).obstacle is None


def test_a_guard_does_not_lose_its_hooks_to_a_failed_read(home, monkeypatch):
    home.load(claude(home, files={"hooks/hooks.json": {"hooks": {"PreToolUse": [hook("exit 2")]}}}))
    (home.state / "cache/plugin-scans.json").unlink()
    home.reopen()
    regular = frontmatter.regular

    def crowded(path, flags):
        if str(path).endswith("hooks.json"):
            raise OSError(errno.EMFILE, "Too many open files")
        return regular(path, flags)

    with monkeypatch.context() as patch, pytest.raises(Stopped, match="Too many open files"):
        patch.setattr(frontmatter, "regular", crowded)
        home.run()
    assert "refused" in home.result_of(call("ls"))
