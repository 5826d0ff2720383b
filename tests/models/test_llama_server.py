"""Real turns against llama.cpp, with the model that .ci/setup.d/40-small-model.sh makes."""

import gc
import json
import os
import subprocess
import sys
import threading
from hashlib import sha256
from pathlib import Path

import pytest

from fault_server import FaultServer, Handler, status
from harness_core.errors import UsageError
from plugins_builtin.models.local import DEFAULT
from plugins_builtin.models.local.process import Server

MODEL = os.environ.get("SMALL_MODEL")
pytestmark = pytest.mark.skipif(
    not MODEL and os.environ.get("CI") != "true", reason="needs: source .ci/setup.d/40-small-model.sh"
)


@pytest.fixture(scope="module", autouse=True)
def without_spinning():
    """llama.cpp's threads spin while they wait for each other, which is slow when other tests share the cores."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_WAIT_POLICY", "PASSIVE")
        yield


@pytest.fixture(scope="module")
def llama():
    command = [sys.executable, "-m", "plugins_builtin.models.local.serve"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(json.dumps({"source": MODEL, "window": 2048, "key": "llama-key-0123"}), file=process.stdin, flush=True)
        yield next(report["url"] for report in map(json.loads, process.stdout) if "url" in report)


@pytest.fixture(autouse=True)
def brief(home, faults):
    home.settings("[plugins.models]\nmax_output_tokens = 60\nlocal_context = 2048")
    (home.work / "pet.txt").write_text("tiger")


def reads_the_file(home, **options):
    run = home.run(prompt="Read pet.txt", tools=["read"], **options)
    calls = [(event.data["name"], event.data["args"]) for event in home.events if event.type == "tool.started"]
    assert (run.status, calls[-1:]) == ("done", [("read", {"path": "pet.txt"})]), run
    assert "tiger" in run.answer
    assert run.usage.requests == 2 and 100 < run.usage.input_tokens < 4096
    return run


def speaks(home, model):
    home.harness.plugins.configure("models", {"max_output_tokens": 1})
    run = home.run(prompt="Read pet.txt", tools=["read"], model=model)
    assert (run.status, run.usage.output_tokens) == ("stopped", 1), run


def servers():
    listing = subprocess.run(["ps", "-Aww", "-o", "pid=,ppid=,args="], capture_output=True, text=True).stdout
    rows = [line.split(None, 2) for line in listing.splitlines()]
    return {int(pid) for pid, parent, command in rows if int(parent) == os.getpid() and "local.serve" in command}


@pytest.mark.parametrize("provider", ["anthropic", "openai", "openai-chat"])
def test_each_provider_completes_a_tool_using_turn(home, llama, provider):
    account = home.harness.accounts.add(provider, url=llama, key="llama-key-0123", pooled=True)
    assert account.health == "ok"
    reads_the_file(home, model=f"{provider}:small")
    run = home.run(prompt="many words " * 3000, tools=["read"], model=f"{provider}:small")
    assert run.status == "failed" and "context" in run.error
    assert not [event for event in home.events if event.type == "model.retry"]


def test_local_completes_a_tool_using_turn_for_nothing(home):
    assert reads_the_file(home, model=f"local:{MODEL}").usage.cost == 0


def test_local_shares_one_server_replaces_a_dead_one_and_ends_it(home):
    others = servers()
    speaks(home, f"local:{MODEL}")
    [first] = servers() - others
    speaks(home, f"local:{MODEL}")
    assert servers() - others == {first}
    with pytest.raises(UsageError, match="cannot see"):
        home.run(model=f"local:{MODEL}", requires_image_input=True)
    os.kill(first, 9)
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)  # `ps` calls it dead before its last thread is
    speaks(home, f"local:{MODEL}")
    kept = [one for one in gc.get_objects() if type(one) is Server]  # its end must not depend on the collector
    home.harness.close()
    assert kept and servers() == others


@pytest.mark.parametrize(
    ("name", "error"),
    [("none.gguf", "no model file"), ("./pet.txt", "could not load"), ("word", "is not local:default")],
)
def test_local_says_why_a_model_does_not_start(home, name, error):
    assert error in home.cli("run", "go", "--model", f"local:{name}", expect=1).stderr


class Hub(Handler):
    """As much of Hugging Face as a download needs."""

    content = b""

    def do_HEAD(self):
        self.begin(
            200,
            {"X-Repo-Commit": "a" * 40, "ETag": sha256(self.content).hexdigest(), "Content-Length": len(self.content)},
        )

    def do_GET(self):
        self.server.seen.append(self.path)
        if "/api/" not in self.path:
            self.do_HEAD()
            return self.fall_silent() if self.server.stalls else self.wfile.write(self.content)
        names = "README.md", "Model-Q8_0.gguf", "Model-Q4_K_M.gguf"
        tree = [{"type": "file", "path": name, "size": 1, "oid": "b" * 40} for name in names]
        return status(200, tree)(self)


def test_local_downloads_with_progress_can_be_interrupted_and_then_needs_no_network(home, monkeypatch):
    monkeypatch.setattr(Hub, "content", Path(MODEL).read_bytes())
    others = servers()
    with FaultServer() as hub:
        hub.RequestHandlerClass, hub.stalls = Hub, True
        for name in [name for name in os.environ if name.startswith("HF_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", hub.url.removesuffix("/v1"))
        monkeypatch.setenv("HF_HOME", str(home.folder / "hub"))
        threading.Thread(
            target=lambda: hub.silent.wait(60) and home.harness.sessions.interrupt("s"), daemon=True
        ).start()
        assert home.run(model="local:default", session_id="s").error == "The turn was interrupted."
        assert servers() == others
        hub.stalls = False
        speaks(home, "local:default")
    assert hub.seen[-1] == f"/{DEFAULT}/resolve/main/Model-Q4_K_M.gguf"
    fractions = [event.data["fraction"] for event in home.events if event.type == "extension.notice"]
    assert 1 in fractions and any(0 < fraction < 1 for fraction in filter(None, fractions))
    home.reopen()
    speaks(home, "local:default")
