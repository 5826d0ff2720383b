import time
from pathlib import Path

import pytest

from harness_core.host.events import EventBus
from harness_core.plugins.plugin import Permissions
from support import eventually

LISTENER = """
@hookimpl
def wiki_page_saved(event, ctx):
    with open(ctx.data_dir / "heard", "a") as file:
        file.write(event.path + "\\n")
"""
FAILING = """
@hookimpl
def history_run_ended(ctx):
    with open(ctx.data_dir / "heard", "a") as file:
        file.write("run\\n")
    raise ValueError
"""


def heard(plugin):
    path = Path(plugin.data_dir, "heard")
    return path.read_text().split() if path.exists() else []


@pytest.mark.parametrize("stop", ["untrust", "detach"])
def test_a_lock_files_word_ends_with_its_turn(home, stop):
    plugin, plugins = home.plugin("p", FAILING), home.harness.plugins
    plugins.lock()
    home.run(locked="harness.lock")
    home.part(EventBus).wait()
    getattr(plugins, stop)("p")
    plugins.retry("p")
    assert heard(plugin) == ["run"]


def test_a_locked_turn_still_tells_a_plugin_that_is_not_trusted(home):
    plugin = home.harness.plugins.install(home.project("p", FAILING))
    home.harness.plugins.lock()
    home.run(locked="harness.lock")
    home.harness.plugins.retry("p")
    assert heard(plugin) == ["run"]


def test_untrust_stops_a_plugin_in_the_middle_of_a_locked_turn(home):
    plugin = home.plugin("p", FAILING)
    home.harness.plugins.lock()

    def untrust(result):
        home.harness.plugins.untrust("p")
        return "Done."

    home.run(untrust, locked="harness.lock")
    home.reopen()
    assert heard(plugin) == []


@pytest.mark.parametrize("counter_is_lost", [False, True])
def test_held_events_keep_their_order_when_the_clock_is_set_back(home, monkeypatch, counter_is_lost):
    plugin = home.plugin("p", LISTENER)
    (extra := Path(plugin.path, "p/extra.py")).touch()
    now = time.time_ns
    for hours, name in enumerate("abc"):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time_ns", lambda back=hours * 3600 * 10**9: now() - back)
            home.harness.wiki.save(f"{name}.md", "text")
        home.reopen()
        if counter_is_lost:
            (home.state / "outbox/sequence.json").unlink(missing_ok=True)
    extra.unlink()
    home.harness.plugins.retry("p")
    assert heard(plugin) == ["a.md", "b.md", "c.md"]


def test_an_event_that_a_revocation_cuts_short_is_delivered_again_at_once(home, monkeypatch):
    monkeypatch.setenv("WAIT", "60")
    plugin = home.plugin("p", LISTENER + "    time.sleep(int(os.getenv('WAIT', 0)))", "[permissions]\nenv = ['WAIT']")
    home.harness.wiki.save("a.md", "text")
    eventually(lambda: heard(plugin))
    home.harness.plugins.revoke("p", Permissions(env=("WAIT",)))
    home.part(EventBus).wait()
    assert heard(plugin) == ["a.md", "a.md"]
