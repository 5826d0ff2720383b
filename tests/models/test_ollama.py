"""Ollama cuts a long prompt and says nothing. The mock does as server/prompt.go and server/routes.go do."""

import json

import pytest

from fault_server import status
from harness_core.errors import HarnessError
from hookspecs import Image
from strict_services import StrictHandler
from wire_formats import Said

DONE = Said("Done.")


class Ollama(StrictHandler):
    def do_GET(self):
        running = {"name": "qwen3:latest", "model": "qwen3:latest", "context_length": self.server.window}
        status(200, {"models": [running] * self.server.is_loaded})(self) if self.path == "/api/ps" else super().do_GET()

    def do_POST(self):
        if not self.path.startswith("/api/"):
            super().do_POST()
            self.server.cut += len(self.content) // 4 > self.server.window
            return
        assert json.loads(self.rfile.read(int(self.headers["Content-Length"])))["model"] == "qwen3"
        self.server.is_loaded |= self.path == "/api/generate"
        status(200, self.server.shown if self.path == "/api/show" else {"done_reason": "load"})(self)


@pytest.fixture
def ollama(strict):
    server = strict("ollama")
    server.RequestHandlerClass, server.window, server.is_loaded, server.cut = Ollama, 4096, False, 0
    server.shown = {"model_info": {"qwen3.context_length": 40_960}}
    return server


@pytest.mark.parametrize("prompt", ["word " * 5000, "1234567 " * 700, "漢字" * 2500], ids=["words", "figures", "han"])
def test_a_prompt_that_would_be_cut_is_refused_with_the_steps_until_the_window_is_raised(ollama, prompt):
    run = ollama.run(DONE, prompt=prompt, tools=[])
    assert (run.status, ollama.seen) == ("failed", [])
    assert "4096 tokens" in run.error and "OLLAMA_CONTEXT_LENGTH=64000 ollama serve" in run.error
    ollama.window = 32_768
    assert ollama.run(DONE, prompt=prompt, tools=[]).answer == "Done."


def test_a_conversation_is_compacted_before_it_would_be_cut(home, ollama):
    for turn in range(6):
        assert ollama.run(DONE, prompt=f"Turn {turn}. " + "word " * 900, tools=["ls"], session_id="s").answer == "Done."
    assert not ollama.cut and [event for event in home.events if event.type == "session.compacted"]
    assert len([notice for notice in home.notices() if "OLLAMA_CONTEXT_LENGTH" in notice]) == 1


def test_a_cloud_model_is_neither_loaded_nor_held_to_the_window(ollama):
    ollama.shown = {"remote_host": "https://cloud.invalid"}
    assert ollama.run(DONE, prompt="word " * 5000).answer == "Done." and not ollama.is_loaded


@pytest.mark.parametrize(("model", "cost"), [("word-cloud", 0), ("glm:cloud", None), ("gpt-oss:120b-cloud", None)])
def test_only_a_model_on_this_machine_is_free(faults, play, monkeypatch, model, cost):
    monkeypatch.setenv("OLLAMA_BASE_URL", faults.url)
    monkeypatch.setattr("plugins_builtin.models.ollama.Ollama.window", lambda *given, **more: None)
    assert play(DONE, model=f"ollama:{model}").usage.cost == cost


def test_a_model_keeps_its_own_sampling_and_gets_no_image_that_it_would_drop(ollama):
    ollama.shown = {"parameters": "top_k      20\ntemperature      0.6\ntop_p   0.95", "capabilities": ["completion"]}
    assert ollama.run(DONE).answer == "Done."
    assert (ollama.seen[0].body["temperature"], ollama.seen[0].body["top_p"]) == (0.6, 0.95)
    with pytest.raises(HarnessError, match="images"):
        ollama.run(DONE, images=[Image("iVBORw0KGgo=", "image/png")])


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("gpu-box", "http://gpu-box:11434/v1"),
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (":8000", "http://127.0.0.1:8000/v1"),
        ("::", "http://[::1]:11434/v1"),
        ("[fd00::2]:8000", "http://[fd00::2]:8000/v1"),
        (' "https://models.example/ollama/"\r', "https://models.example/ollama/v1"),
    ],
)
def test_its_host_variable_is_read_as_its_own_clients_read_it(home, monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert [one.url for one in home.harness.accounts.list() if one.provider == "ollama"] == [url]


def test_a_host_variable_that_cannot_be_used_stops_only_what_needs_it(home, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", "http://me:hush@gpu-box")
    with pytest.raises(HarnessError, match="OLLAMA_HOST must be"):
        home.run(model="ollama:scripted")
    added = home.harness.accounts.add("ollama", url=home.server.url, check=False)
    assert added in home.harness.accounts.list() and home.run(model="ollama:scripted").status == "done"
