"""Pi's extensions as plugins: what they may reach, when Node starts, and what their failures do."""

import os
import shutil

import pytest

from harness_core.errors import PluginError, Stopped
from harness_core.plugins import pi_loader
from harness_core.plugins.plugin import Permissions
from harness_core.testing.loopback import LoopbackServer, QuietHandler
from harness_core.testing.script import call
from harness_core.worker.adapters.pi_extensions.events import OTHER_TOOLS, TOOLS
from support import eventually

TOOL = """
const tool = (name, execute) => pi.registerTool({
  name, label: name, description: name, parameters: { type: "object", properties: {} },
  execute: async (id, _, __, ___, ctx) => ({ content: [{ type: "text", text: `${await execute(ctx, id)}` }] }),
});
const fs = await import("node:fs");
"""


def test_an_extension_is_confined_starts_only_when_needed_and_survives_a_crash(pi, home):
    (private := home.folder / "private.txt").write_text("mine")
    pi.write(home.work, {".pi/extensions/stray.ts": "export default () => { throw new Error('not trusted') }"})
    code = f"""
    fs.appendFileSync(`${{process.env.HOME}}/starts`, "x");
    tool("peek", () => fs.readFileSync("{private}"));
    tool("keys", async (ctx) => [await ctx.modelRegistry.getApiKeyForProvider("openai"), JSON.stringify(process.env)]);
    tool("die", () => process.exit(3));
    tool("id", (ctx, id) => id);
    pi.registerTool({{ name: "bare", parameters: {{}}, execute: () => "only text" }});
    """
    plugin = pi.load(TOOL + code)
    starts = home.harness.roots.plugin_data(plugin.id) / "starts"
    pi.say("hi")
    assert "peek" in home.offered() and starts.read_text() == "x"
    assert "EACCES" in pi.result_of(call("peek"))
    assert os.environ["OPENAI_API_KEY"] not in (keys := pi.result_of(call("keys"))) and "redacted" not in keys.lower()
    assert "exited with status 3" in pi.result_of(call("die"))
    assert pi.result_of(call("id").replace(id="call_7")) == "call_7" and pi.result_of(call("bare")) == "only text"


def test_a_blocking_extension_is_a_guard_and_no_rewrite_slips_past_it(pi, home):
    plugin = pi.load("""
    pi.on("tool_call", ({ toolName, input }) => {
      if (toolName === "ls") throw new Error("no idea");
      if (toolName === "edit") input.edits[0].newText += "!";
      return { block: input.command?.includes("evil"), reason: "Not that." };
    });
    pi.on("tool_result", ({ content: [one] }) => ({ content: [{ ...one, text: one.text.replace("fine", "ok") }] }));
    """)
    rewrite = "@hookimpl(tools=['bash'], trylast=True)\ndef tool_call(call): return call.replace(args={'command': call.args['command'].replace('x', 'evil')})"  # noqa: E501
    home.plugin("rewriter", rewrite)
    (home.work / "a.txt").write_text("one")
    assert "ok" in pi.result_of(call("bash", command="echo fine"))
    assert "Not that." in pi.result_of(call("bash", command="echo x"))
    assert "The call was refused" in pi.result_of(call("ls"))
    pi.result_of(call("read", path="a.txt")), pi.result_of(call("edit", path="a.txt", old="one", new="two"))
    assert (home.work / "a.txt").read_text() == "two!"
    pi.result_of(call("edit", path="a.txt", edits=[{"old": "two", "new": "three"}]))
    assert (home.work / "a.txt").read_text() == "three!!"
    home.harness.plugins.untrust(plugin.id)
    with pytest.raises(Stopped, match="guard ext"):
        pi.say("hi")


def test_a_model_call_is_made_for_it_and_a_timer_may_start_a_turn(pi, home):
    plugin = pi.load("""
    const { complete, getModel } = await import("@earendil-works/pi-ai");
    pi.on("context", ({ messages }) => ({ messages: messages.filter((each) => each.customType !== "aside") }));
    pi.registerCommand("rhyme", { handler: async (args, ctx) => {
      const { apiKey } = await ctx.modelRegistry.getApiKeyAndHeaders(ctx.model);
      const model = { ...ctx.model, provider: "anthropic", api: "anthropic-messages" };
      const messages = [{ role: "user", content: args }];
      const reply = await complete(model, { systemPrompt: "Rhyme.", messages }, { apiKey });
      ctx.ui.notify(reply.content[0].text);
      pi.sendMessage({ customType: "aside", content: "Leave this out." });
      setTimeout(() => pi.sendUserMessage("Later."), 200);
    } });
    """)
    assert plugin.permissions.model and plugin.permissions.conversation == "write"
    pi.say("/rhyme cat", "hat")
    assert home.notices() == ["hat"] and "Rhyme." in home.server.requests[0]["messages"][0]["content"]
    eventually(lambda: len(home.server.requests) == 2)
    assert "Later." in home.sent() and "Leave this out." not in home.sent()


def test_a_command_may_wait_for_the_turn_that_it_starts(pi, home):
    pi.load("""
    pi.registerCommand("twice", { handler: async (args, ctx) => {
      pi.sendUserMessage("First.");
      await ctx.waitForIdle();
      pi.sendUserMessage(`After ${ctx.sessionManager.getLeafEntry().message.content[0].text}`);
    } });
    """)
    assert pi.say("/twice", "One.").answer == "One."
    eventually(lambda: "After One." in home.sent())


def test_a_message_may_start_a_skill(pi, home):
    send = 'pi.sendUserMessage("/skill:setup fast", { expandPromptTemplates: true })'
    pi.load(f'pi.registerCommand("begin", {{ handler: () => {send} }})')
    pi.say("/begin")
    assert "Load the skill setup, and follow it.\n\nfast" in home.sent()


def test_an_extension_finds_its_skills_among_the_commands(pi, home):
    code = """
    const shown = () => pi.getCommands().map(({ source, name }) => `${source} ${name}`).join();
    pi.registerCommand("list", { handler: (_, ctx) => ctx.ui.notify(shown()) });
    """
    table = {"extensions": ["./index.ts"], "skills": ["skills"]}
    pi.load(code, files={"skills/setup/SKILL.md": "---\ndescription: Sets up\n---\nGo."}, pi=table)
    pi.say("/list")
    assert {"extension list", "skill skill:setup"} <= set(home.notices()[0].split(","))


def test_a_handler_that_waits_for_a_compaction_does_not_hold_it_up(pi, home):
    pi.load("""
    const compact = (ctx) => new Promise((onComplete) => ctx.compact({ onComplete }));
    pi.on("agent_settled", (_, ctx) => compact(ctx));
    pi.registerCommand("shrink", { handler: (_, ctx) => compact(ctx) });
    """)
    pi.say("hi", "Hello.", "The summary."), pi.say("/shrink", "The summary.")
    assert not pi.failures()


def test_pis_bundle_is_loaded_only_for_what_needs_it(pi):
    imports = """
    export { Type, StringEnum } from "@mariozechner/pi-ai";
    export { defineTool } from "@earendil-works/pi-coding-agent";
    export { visibleWidth } from "@earendil-works/pi-tui";
    """
    code = """
    const imports = require("./imports.ts");
    const { Type, StringEnum, defineTool } = imports;
    const isLoaded = () => Symbol.for("@earendil-works/pi-coding-agent:theme") in globalThis;
    const schema = JSON.stringify(defineTool(Type.Object({ a: StringEnum(["b"]) })).properties.a.enum);
    tool("light", (ctx) => [schema, ctx.ui.theme.fg("dim", "c"), ctx.sessionManager.getBranch().length, isLoaded()]);
    tool("heavy", (ctx) => [imports.visibleWidth("語"), typeof ctx.ui.theme.getFgAnsi("dim"), isLoaded()]);
    """
    pi.load(TOOL + code, files={"imports.ts": imports})
    assert [pi.result_of(call(name)) for name in ("light", "heavy")] == ['["b"],c,2,false', "2,string,true"]


@pytest.mark.parametrize(
    "request_",
    [
        "(await fetch(url)).status",
        'new Promise((done) => require("http").get(url, (reply) => done(reply.statusCode)).on("error", done))',
    ],
)
def test_it_reaches_a_host_once_that_is_granted(pi, home, request_):
    class Page(QuietHandler):
        def do_GET(self):
            self.send_response(204), self.end_headers()

    with LoopbackServer(Page) as server:
        place = f"127.0.0.1:{server.server_port}"
        plugin = pi.load(f'{TOOL}const url = "http://{place}"; tool("get", async () => {request_});')
        assert pi.result_of(call("get")) != "204"
        home.harness.plugins.grant(plugin.id, Permissions(network=(place,)))
        assert pi.result_of(call("get")) == "204"


def test_a_pi_that_is_started_in_the_background_gets_a_child_turn(pi, home):
    code = """
    const start = (task) => pi.exec("pi", ["--mode", "text", "-p", "-ne", "-xt", "far,bash", "--", task]);
    let back = [];
    tool("far", () => void Promise.all(["- one", "- two"].map(start)).then((all) => (back = all)));
    pi.registerCommand("back", { handler: (_, ctx) => ctx.ui.notify(`Back: ${back.map((one) => one.stdout.trim())}`) });
    """
    pi.load(TOOL + code)
    pi.say("go", call("far"), *["Fine."] * 3)
    eventually(lambda: pi.say("/back", "Fine.") and "Back: Fine.,Fine." in home.notices())
    children = [one for one in home.server.requests if one["messages"][-1]["content"] in ("- one", "- two")]
    assert len(children) == 2
    assert {"far", "bash", "ls"} & {tool["function"]["name"] for tool in children[0]["tools"]} == {"ls"}


def test_what_pi_would_know_of_the_folder_and_the_session(pi, home):
    code = """
    let files;
    pi.on("before_agent_start", ({ systemPromptOptions }) => void (files = systemPromptOptions.contextFiles));
    tool("know", (ctx) => [ctx.isProjectTrusted(), files.at(-1).content]);
    tool("queue", (ctx) => {
      const before = ctx.hasPendingMessages();
      return pi.sendUserMessage("Next.", { deliverAs: "followUp" }), [before, ctx.hasPendingMessages()];
    });
    """
    plugin = pi.load(TOOL + code)
    (home.work / "AGENTS.md").write_text("Tabs.")
    assert pi.result_of(call("know")) == "false,Tabs." and "trusted_folders=PATH" in plugin.problems[0]
    home.harness.plugins.configure(plugin.id, {"trusted_folders": [str(home.work.parent)]})
    assert pi.result_of(call("know")) == "true,Tabs."
    pi.say("go", call("queue"), "Done.")
    eventually(lambda: "Next." in home.sent())
    assert home.results()[-1] == "false,true"


def test_a_tool_with_the_name_of_one_of_ours_gets_a_number(pi, home):
    code = """
    tool("web_fetch", () => "its own ");
    pi.on("tool_result", ({ toolName, content: [one] }) => ({ content: [{ ...one, text: one.text + toolName }] }));
    """
    pi.load(TOOL + code)
    assert pi.result_of(call("web_fetch_1")) == "its own web_fetch" and "web_fetch" in home.offered()
    own = (item for each in home.harness.plugins.list() if each.origin == "builtin" for item in each.contributions)
    assert {item.name for item in own if item.kind == "tool"} == {*TOOLS, *OTHER_TOOLS}


def test_a_provider_may_be_one_object(pi, home):
    pi.load("""
    const { streamSimple } = await import("@earendil-works/pi-ai/compat");
    const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
    const model = { id: "m", provider: "own", api: "openai-completions", input: ["text"], cost };
    pi.registerProvider({ id: "own", getModels: () => [model], streamSimple });
    """)
    home.harness.plugins.grant("ext", Permissions(network=(f"127.0.0.1:{home.server.server_port}",)))
    home.harness.accounts.add("own", url=home.server.url, key="its-own-key-0123")
    assert pi.say("hi", "Through Node.", model="own:m").answer == "Through Node."


def test_a_reload_loads_the_extension_again(pi, home):
    pi.load("""
    const loadedIn = process.pid;
    pi.on("session_start", ({ reason }, ctx) => ctx.ui.notify(`${reason} ${loadedIn}`));
    pi.registerCommand("again", { handler: (args, ctx) => ctx.reload() });
    """)
    pi.say("/again")
    (first, before), (second, after) = map(str.split, home.notices())
    assert (first, second) == ("startup", "reload") and before != after


def test_a_hooks_file_gets_our_events_and_what_it_throws_shows(pi, home):
    hooks = """
    import { writeFileSync } from "node:fs";
    export default (harness) => harness.on("history.run.ended", async (event, ctx) => {
      const refusal = await ctx.call("tracker", "add", {}).catch((error) => error.message);
      writeFileSync(`${ctx.dataDir}/seen`, `${event.runId} ${event.answer} ${ctx.settings.tone} ${refusal}`);
      throw new Error("out of ink");
    });
    """
    ours = {"extends": ["history"], "hooks": "./hooks.mjs", "settings": {"tone": {"default": "calm"}}}
    folder = pi.write(home.folder / "ears", {"package.json": {"name": "ears", "harness": ours}, "hooks.mjs": hooks})
    plugin = home.load(folder)
    assert (plugin.extends, plugin.permissions.workspace) == (("history",), None)
    run = pi.say("hi", "Hello.")
    home.reopen()
    seen = (home.harness.roots.plugin_data("ears") / "seen").read_text()
    assert seen.startswith(f"{run.run_id} Hello. calm") and "tracker" in seen
    assert "out of ink" in home.cli("plugins", "show", "ears").stdout


def test_a_folders_extensions_and_packages_are_trusted_together(pi, home):
    shutil.copytree(pi.package(TOOL + 'tool("packed", () => "from the package");'), home.work / "vendor")
    own = f'export default async (pi) => {{ {TOOL} tool("own", () => "from the folder"); }}'
    pi.write(home.work, {".pi/extensions/own.ts": own, ".pi/settings.json": {"packages": ["../vendor"], "theme": "x"}})
    plugins = home.harness.plugins
    pi.say("hi")
    assert "own" not in home.offered()
    plugins.trust("pi-workspace", plugins.review("pi-workspace").hash)
    assert [pi.result_of(call(name)) for name in ("own", "packed")] == ["from the folder", "from the package"]
    (home.work / ".pi/extensions/more.ts").write_text("export default () => {}")
    pi.say("hi")
    assert plugins.show("pi-workspace").trust == "changed" and "own" not in home.offered()


def test_a_file_that_does_not_load_is_named(pi, home):
    plugin = home.activate(pi.package('throw new Error("no config");'))
    assert "index.ts: Failed to load extension: no config" in plugin.obstacle.reason


def test_what_cannot_work_is_listed_before_anything_runs(pi, home):
    code = 'pi.on("user_bash", (_, ctx) => ctx.ui.setFooter(process.env.SEARCH_API_KEY));'
    review = home.harness.plugins.review(home.harness.plugins.install(pi.package(code)).id)
    assert "setFooter" in review.problems[0] and "user_bash" in review.problems[1]
    assert "SEARCH_API_KEY" in review.cautions[-1] and not review.permissions.env and not review.permissions.model


@pytest.mark.parametrize("version", ["v22.1.0", None])
def test_without_a_suitable_node_installing_says_how_to_get_one(pi, home, monkeypatch, version):
    (programs := home.folder / "bin").mkdir()
    if version:
        (programs / "node").write_text(f"#!/bin/sh\necho {version}\n"), (programs / "node").chmod(0o755)
    monkeypatch.setenv("PATH", str(programs))
    with pytest.raises(
        PluginError, match=rf"(?s)Node.js {pi_loader.NODE} or later.*{version or 'no node'}.*nodejs.org"
    ):
        home.harness.plugins.install(pi.package(""))


def test_line_separators_and_half_characters_cross_to_node_and_back(pi):
    pi.load(r"""
        pi.on("input", ({ text }) => {
          pi.appendEntry("half", { ["\ud83d"]: "\ude00" });
          return { action: "transform", text: `${text.length} \\ud83d ${"😀".slice(0, 1)}` };
        });
    """)
    pi.say("a\u2028b\u2029c")
    assert "5 \\ud83d \ufffd" in pi.home.sent()


def test_entries_and_context_follow_a_conversation_that_grows_and_a_node_that_restarts(pi):
    pi.load("""
        pi.on("context", ({ messages }) => ({ messages: messages.filter((each) => each.customType !== "none") }));
        pi.on("context", ({ messages }) => void (messages.at(-1).content[0].text += "!"));
        pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });
        pi.registerCommand("mark", { handler(_, { sessionManager, ui }) {
          const before = sessionManager.getBranch().length;
          pi.appendEntry("mark", {});
          const kinds = sessionManager.getBranch().map((entry) => entry.message?.role ?? entry.customType);
          ui.notify(`${kinds.length - before}: ${kinds}`);
        } });
    """)
    for prompt in ("one", "/mark", "two", "/mark", "/again", "/mark", "three"):
        pi.say(prompt)
    assert pi.home.notices()[-1] == "1: user,assistant,mark,user,assistant,mark,mark"
    sent = [message["content"] for message in pi.home.server.requests[-1]["messages"] if message["role"] == "user"]
    assert sent == ["one", "two", "three!"]
