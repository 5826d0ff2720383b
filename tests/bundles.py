"""Folders in other tools' formats."""

import json
from pathlib import Path
from shlex import quote
from textwrap import dedent

KEEP = 'cat >> "$CLAUDE_PLUGIN_DATA/seen"'


def write(folder, files):
    """Text is written as it is, and anything else as JSON. A script gets its run bit."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text := dedent(content) if isinstance(content, str) else json.dumps(content))
        path.chmod(0o755 if text.startswith("#!") else 0o644)
    return folder


def page(name, body="Do it well.", **meta):
    head = "".join(f"{key}: {value}\n" for key, value in {"name": name, "description": f"About {name}", **meta}.items())
    return f"---\n{head}---\n{body}\n"


def claude(home, name="kit", files=None, **manifest):
    return write(home.folder / name, {".claude-plugin/plugin.json": {"name": name, **manifest}, **(files or {})})


def hook(command, matcher=None, **options):
    return {"matcher": matcher, "hooks": [{"type": "command", "command": command, **options}]}


def held(plugin):
    return {f"{item.kind}:{item.name}" for item in plugin.contributions}


def hooked(home, files=None, name="kit", **events):
    events = {event: groups if isinstance(groups, list) else [groups] for event, groups in events.items()}
    return home.load(claude(home, name, {"hooks/hooks.json": {"hooks": events}, **(files or {})}))


def say(specific=None, **top):
    return "echo " + quote(json.dumps({**top, **({"hookSpecificOutput": specific} if specific else {})}))


def seen(plugin):
    path = Path(plugin.data_dir, "seen")
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
