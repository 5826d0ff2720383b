"""Installing, listing and starting with 100 plugins in other tools' formats, beside Pi with the same folders."""

import json
import os
import subprocess
import time
from pathlib import Path
from statistics import median

from bench import Row
from harness_core import Harness

COUNT = 100
TIMED = 10
"""Every tenth install is a timed command. The others are put in place directly."""
PAGE = (
    "---\nname: {0}\ndescription: Use this when the task is about {0}.\n---\n" + "Do the next step with care.\n" * 150
)


def measure(bench):
    home, pi = bench.home("bundles"), bench.pi("bundles")
    program = pi._replace(words=pi.words[:1])
    folders = [bundle(bench.folder / f"kit-{n}") for n in range(COUNT)]
    settings = Path(pi.environment["PI_CODING_AGENT_DIR"], "settings.json")
    installs = []
    with Harness(home / "data", home / "state") as harness:
        for n, folder in enumerate(folders, 1):
            if n % TIMED:
                harness.plugins.install(folder)
                stored = json.loads(settings.read_text())
                settings.write_text(json.dumps(stored | {"packages": [*stored.get("packages", ()), str(folder)]}))
            else:
                theirs = program._replace(words=[*program.words, "install", folder])
                installs.append((seconds(bench.harness(home, "plugins", "install", folder)), seconds(theirs)))
    ours, theirs = map(median, zip(*installs, strict=True))
    yield Row("Installing one of 100 bundles", ours, "Pi, which only notes each path", theirs, 0.5)

    listing = program._replace(words=[*program.words, "list"])
    ours, theirs = bench.compare(bench.harness(home, "plugins", "list"), listing, expect="kit-99")
    yield Row("Listing them", ours.seconds, "Pi", theirs.seconds, 0.5)

    with Harness(home / "data", home / "state") as harness:
        for n in range(COUNT):
            harness.plugins.attach(f"kit-{n}")
    bench.server.remember = True
    ours, theirs = bench.compare(bench.harness(home, "run", "go"), pi)
    assert all("kit-99-skill-2" in json.dumps(request) for request in bench.server.requests)
    yield Row("One prompt with all of them on", ours.seconds, "Pi", theirs.seconds, 0.5)


def bundle(folder):
    """Three skills, two commands and two agents, with a manifest for Claude Code and one for Pi."""
    name = folder.name
    files = {
        ".claude-plugin/plugin.json": json.dumps({"name": name, "version": "1.0.0"}),
        "package.json": json.dumps({"name": name, "pi": {"skills": ["./skills"], "prompts": ["./commands"]}}),
        **{f"skills/{name}-skill-{n}/SKILL.md": PAGE.format(f"{name}-skill-{n}") for n in range(3)},
        **{f"{kind}/{name}-{n}.md": PAGE.format(f"{name}-{n}") for kind in ("commands", "agents") for n in range(2)},
    }
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder


def seconds(command):
    started = time.perf_counter()
    subprocess.run(command.words, env=os.environ | command.environment, capture_output=True, check=True)
    return time.perf_counter() - started
