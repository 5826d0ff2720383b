"""How long an editor waits for `harness acp` to answer its greeting."""

import json
import shlex

from bench import Command, Row


def measure(bench):
    hello = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}})
    ours = bench.harness(bench.home("editors"), "acp")
    harness, python = map(shlex.quote, (str(ours.words[0]), str(ours.words[0].with_name("python"))))
    greeting = Command(["sh", "-c", f"echo '{hello}' | {harness} acp"], ours.environment)
    sdk = Command(["sh", "-c", f"{python} -c 'import acp' && echo protocolVersion"], {})
    started, imported = bench.compare(greeting, sdk, expect="protocolVersion")
    yield Row("Starting `harness acp`", started.seconds, "Importing the protocol's SDK", imported.seconds, 0.5)
