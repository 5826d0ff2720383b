"""Real runners on a real PostgreSQL, each with a home of its own, and a model that does as the prompt says."""

import json
import os
import signal
import subprocess
import threading
from contextlib import ExitStack

import psycopg

from harness_core import Workspace
from harness_core.runner import Client, Database, Limits, PostgresConversationStore, Runner
from harness_core.storage.names import new_id
from hookspecs import ToolCall
from support import HARNESS, eventually


class Obedient:
    """To "$ COMMAND" it calls bash, and to "@TOOL" that tool. Anything else, results too, it says back."""

    def __init__(self, server):
        self._events = server.events
        server.script, server.events = self, self.events

    def events(self, body):
        """A turn that moves is told of its new working folder, which is no order."""
        request = json.loads(body)
        while request["messages"][-1]["content"].startswith("[Context update."):
            request["messages"].pop()
        return self._events(json.dumps(request))

    def reply(self, last_text):
        text = last_text()
        if text.startswith("$ "):
            return "", [ToolCall(new_id(), "bash", {"command": text[2:]})]
        if text.startswith("@"):
            return "", [ToolCall(new_id(), text[1:], {})]
        return f"Heard: {text}", []


class Fleet(ExitStack):
    def __init__(self, home, url):
        super().__init__()
        self.home, self.url = home, url
        self.client = self.enter_context(Client(url))
        self._logs = {}
        self.dirs = ()
        """Folders that every runner from now on permits, and that `submit` adds to a turn."""

    def thread(self, tools=(), **options):
        """A runner in this process."""
        folder = self.home.folder / f"runner-{new_id()}"
        options = {"data_root": folder / "data", "state_dir": folder / "state", "drain": 0} | options
        options.setdefault("limits", Limits(folders=self.dirs))
        runner = self.enter_context(Runner(self.url, **options))
        runner.harness.sessions.provide(lambda session: tools)
        runner.thread = threading.Thread(target=runner.work)
        runner.thread.start()
        self.callback(self.retire, runner)
        return runner

    def retire(self, runner):
        runner.stop()
        runner.thread.join(60)
        assert not runner.thread.is_alive()

    def process(self, name, *words, takeover=1):
        words += tuple(f"--folder={folder}" for folder in self.dirs)
        environment = os.environ | {"HARNESS_HOME": str(self.home.folder / name), "HARNESS_DATABASE": self.url}
        command = [*HARNESS, "runner", "work", f"--takeover={takeover}", *map(str, words)]
        with open(log := self.home.folder / f"{name}-{new_id()}.log", "w") as file:
            process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stderr=file)
        self._logs[process] = log
        self.callback(self._end, process)
        return process

    def log(self, process):
        return self._logs[process].read_text()

    def ready(self, process):
        eventually(lambda: "takes up to" in self.log(process), 60)
        return process

    def run(self, prompt, **options):
        return self.wait(self.submit(prompt, **options))

    def submit(self, prompt, **options):
        """In a workspace, as `harness runner submit` has it, unless it is given a `cwd` or `workspace=None`."""
        options.setdefault("workspace", None if "cwd" in options else Workspace())
        return self.client.submit(prompt, **{"dirs": self.dirs} | options)

    def wait(self, turn):
        return self.client.watch(turn.run_id, timeout=90)

    def messages(self, session_id):
        with Database(self.url) as database:
            return [stored.message for stored in PostgresConversationStore(database).get(session_id)]

    def sql(self, query, *values):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(query, values or None)
            return cursor.fetchall() if cursor.description else None

    def _end(self, process):
        for number in (signal.SIGCONT, signal.SIGTERM, signal.SIGINT):
            process.send_signal(number)
        try:
            process.wait(30)
        finally:
            process.kill()
        print(log := self.log(process))
        assert "Unexpected error" not in log
