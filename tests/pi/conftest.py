import json
import os
from pathlib import Path
from textwrap import dedent

import pytest

from harness_core.plugins import pi_loader
from harness_core.run_events import PluginFailed, PluginStatus, PluginWidget, QuestionAsked


class Pi:
    """A harness that has Pi's loader, and one session in it."""

    def __init__(self, home, loader):
        self.home = home
        self.examples = loader / "node_modules" / pi_loader.PACKAGE / "examples/extensions"
        self.session = None
        self.asked = []

    def package(self, code, name="ext", files=None, **manifest):
        """A package whose one extension has `code` as the body of its function."""
        source = f"export default async function (pi: any) {{\n{dedent(code)}\n}}\n"
        manifest = {"name": name, "version": "1.0.0", "pi": {"extensions": ["./index.ts"]}} | manifest
        return write(
            self.home.folder / "sources" / name, {"index.ts": source, "package.json": manifest} | (files or {})
        )

    def load(self, code, **options):
        return self.home.load(self.package(code, **options))

    def say(self, prompt, *steps, answers=None, status="done", **options):
        """A turn of the session. With `answers` a person is there, who gives these in order."""

        def hear(event):
            self.home.events.append(event)
            if isinstance(event.body, QuestionAsked):
                self.asked.append(event.body)
                if answers:
                    self.home.harness.questions.answer(event.body.id, answers.pop(0))

        options = {"allow": ["*"], "session_id": self.session, "interactive": answers is not None} | options
        run = self.home.run(*steps, prompt=prompt, on_event=hear, **options)
        self.session = run.session_id
        assert run.status == status, run.error
        return run

    def result_of(self, tool_call, **options):
        self.say("go", tool_call, "Done.", **options)
        return self.home.results()[-1]

    def statuses(self):
        return [event.body.text for event in self.home.events if isinstance(event.body, PluginStatus)]

    def widget(self):
        return [event.body.lines for event in self.home.events if isinstance(event.body, PluginWidget)][-1]

    def failures(self):
        failed = [str(event.body) for event in self.home.events if isinstance(event.body, PluginFailed)]
        return failed + [notice for notice in self.home.notices() if "handler failed" in notice]


def write(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


@pytest.fixture
def pi(home):
    if not (loader := os.environ.get("PI_LOADER")):
        assert not os.environ.get("CI")
        pytest.skip("Pi is not fetched: source .ci/setup.d/75-pi.sh")
    (place := pi_loader.folder_in(home.harness.roots)).parent.mkdir()
    place.symlink_to(loader)
    made = Pi(home, Path(loader))
    made.write = write
    return made
