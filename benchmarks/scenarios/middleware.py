"""Many tool calls under a plugin that reads the conversation before each request, beside Pi with the same."""

from scenarios.turns import reads

from bench import Row

READER = """
from hookspecs import Stop, hookimpl

@hookimpl
def model_request(request):
    if len(request.messages) != request.message_count or "BEGIN PRIVATE KEY" in request.messages[-1].text:
        return Stop("No.")
"""
PI_READER = """
export default function (pi) {
  pi.on("context", async ({ messages }, ctx) => {
    if (JSON.stringify(messages.at(-1).content).includes("BEGIN PRIVATE KEY")) ctx.abort();
  });
}
"""


def measure(bench):
    home = bench.home("reader", [("reader", READER, '[permissions]\nconversation = "read"')])
    read, pi = bench.harness(home, "run", "go"), bench.pi("reader", [("reader", PI_READER)])
    ours, theirs = bench.compare(read, pi, steps=reads(bench, 1000), rounds=3)
    what = "1,000 `read` calls under a plugin that reads the conversation"
    yield Row(what, ours.seconds, "Pi", theirs.seconds, 0.25)
