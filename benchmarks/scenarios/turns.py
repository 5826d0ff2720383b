"""One prompt and many tool calls, beside Pi, Crush and Codex; 200 plugins, beside Pi and llm."""

from bench import PEERS, Command, Row
from harness_core.testing.script import call

TOOL = '''
from {package} import hookimpl

def count_{n}(text: str) -> int:
    """Count the words in a text."""
    return len(text.split())

@hookimpl
def register_tools(register):
    register(count_{n})
'''
PI_TOOL = """
export default function (pi) {{
  pi.registerTool({{
    name: "count_{n}", label: "Count", description: "Count the words in a text.",
    parameters: {{ type: "object", properties: {{ text: {{ type: "string" }} }}, required: ["text"] }},
    execute: async (id, {{ text }}) => ({{ content: [{{ type: "text", text: `${{text.split(" ").length}}` }}] }}),
  }});
}}
"""
GUARD = """
from hookspecs import Deny, hookimpl

@hookimpl
def tool_gate(call):
    if ".env" in call.args.get("path", ""):
        return Deny("No.")
"""


def measure(bench):
    bare = bench.harness(home := bench.home("bare"), "run", "go")
    peers = {"Pi": bench.pi("bare"), "Crush": bench.crush(), "Codex": bench.codex()}

    def against(name, targets, ours=bare, unit="s", **options):
        """A row for each peer that `targets` names, the best first."""
        costs = bench.compare(ours, *(peers[peer] for peer in targets), **options)
        ours, *theirs = (cost.seconds if unit == "s" else cost.mebibytes for cost in costs)
        for figure, peer in sorted(zip(theirs, targets, strict=True)):
            yield Row(name, ours, peer + ", the best" * (figure == min(theirs)), figure, targets[peer], unit)

    yield from against("One prompt, no tools", {"Pi": 0.3, "Crush": None, "Codex": 0.85}, rounds=11)
    yield from against("Its peak memory", {"Pi": 0.4, "Crush": None, "Codex": 0.4}, unit="MiB", rounds=1)
    yield from against("50 `read` calls", dict.fromkeys(peers, 0.5), steps=reads(bench, 50))
    yield from against("200 `read` calls", {"Pi": 0.25, "Crush": 0.5}, steps=reads(bench, 200), rounds=5)
    guarded = bench.harness(bench.home("guarded", [(f"guard-{n}", GUARD) for n in range(3)]), "run", "go")
    name = "The same, with three third-party guards on our side alone"
    yield from against(name, {"Pi": 0.33, "Crush": 0.5}, guarded, steps=reads(bench, 200), rounds=3)
    # Codex is too slow for 200 to be worth the wait, and Crush for 1,000.
    yield from against("1,000 `read` calls", {"Pi": 0.1}, steps=reads(bench, 1000), rounds=3)

    commands = [call("bash", command=f"echo $((6 * 7))-{n}") for n in range(50)]
    commands.append(lambda last: "Done." if "42-49" in last else last)
    name, allowed = "50 commands, ours and Codex's in a sandbox", bench.harness(home, "run", "go", "--allow", "bash")
    yield from against(name, {"Pi": 0.45, "Crush": 0.5, "Codex": 0.5}, allowed, steps=commands, rounds=5)
    yield from many_plugins(bench)


def many_plugins(bench):
    many = bench.home("many", [(f"tool-{n}", TOOL.format(package="hookspecs", n=n)) for n in range(200)])
    extended = bench.pi("many", [(f"tool-{n}", PI_TOOL.format(n=n)) for n in range(200)])

    bench.server.remember = True
    ours, theirs = bench.compare(bench.harness(many, "run", "go"), extended)
    assert all(len(request["tools"]) > 200 for request in bench.server.requests)
    bench.server.remember = False
    yield Row("One prompt, 200 tool plugins", ours.seconds, "Pi", theirs.seconds, 0.5)

    llm = llm_with(bench, 200)
    ours, theirs = bench.compare(bench.harness(many, "plugins", "list"), llm, expect="tool-199", rounds=5)
    yield Row("`plugins list`, 200 plugins", ours.seconds, "llm", theirs.seconds, 0.25)


def reads(bench, count):
    """Each call reads another file of 2 KB. The answer is "Done." only if the last one's text came back."""
    for n in range(count):
        (bench.work / f"{n}.txt").write_text(f"File {n:04} has this line of forty bytes.\n" * 50)
    calls = [call("read", path=f"{n}.txt") for n in range(count)]
    return [*calls, lambda last: "Done." if f"File {count - 1:04}" in last else last]


def llm_with(bench, count):
    site = bench.folder / "llm-plugins"
    for n in range(count):
        (info := site / f"tool_{n}-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: tool-{n}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[llm]\ntool-{n} = tool_{n}\n")
        (site / f"tool_{n}.py").write_text(TOOL.format(package="llm", n=n))
    return Command([PEERS / "llm/bin/llm", "plugins"], {"PYTHONPATH": str(site), "LLM_USER_PATH": str(bench.folder)})
