"""One prompt with 20 of Pi's tool extensions, each a plugin of its own, beside Pi with the same 20."""

from bench import Row
from harness_core import Harness
from harness_core.testing.script import call

COUNT = 20
NEEDS_ALL_OF_PI = 'import { createReadTool } from "@earendil-works/pi-coding-agent"; createReadTool(".");'
EXTENSION = """
import {{ Type }} from "typebox";

export default function (pi) {{
  pi.registerTool({{
    name: "count_{n}", label: "Count", description: "Count the words in a text.",
    parameters: Type.Object({{ text: Type.String() }}),
    execute: async (id, {{ text }}) => ({{ content: [{{ type: "text", text: `${{text.split(" ").length}} words` }}] }}),
  }});
}}
"""


def measure(bench):
    extensions = [(f"tool-{n}", EXTENSION.format(n=n)) for n in range(COUNT)]
    extensions[0] = "tool-0", NEEDS_ALL_OF_PI + extensions[0][1]
    home, pi = bench.home("pi-extensions"), bench.pi("pi-extensions", extensions)
    with Harness(home / "data", home / "state") as harness:
        for id, code in extensions:
            (file := bench.folder / f"{id}.js").write_text(code)
            harness.plugins.trust(id, harness.plugins.install(file).hash)
            harness.plugins.attach(id)

    bench.server.remember = True
    command = bench.harness(home, "run", "go", "--allow", "count_*")
    ours, theirs = bench.compare(command, pi)
    assert all(f"count_{COUNT - 1}" in str(request["tools"]) for request in bench.server.requests)
    bench.server.remember = False
    yield Row("One prompt, 20 Pi tool extensions", ours.seconds, "Pi", theirs.seconds, 0.5)

    ours, theirs = bench.compare(command, pi, steps=(call("count_7", text="a b c"), str), expect="3 words")
    yield Row("The same with one of them called, which starts Node", ours.seconds, "Pi", theirs.seconds, 1)

    ours, theirs = bench.compare(command, pi, steps=(call("count_0", text="a b c"), str), expect="3 words")
    yield Row("The same with one called that loads all of Pi", ours.seconds, "Pi", theirs.seconds, 1.75)
