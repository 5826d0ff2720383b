import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness_core import Harness
from harness_core.host.call_context import CallContext, SessionResources
from harness_core.host.plugin_host import PluginHost
from harness_core.host.workers.fork_server import ForkServerClient
from harness_core.host.workers.process import WorkerProcess
from harness_core.plugins.plugin import Permissions
from harness_core.testing.script import call
from harness_core.worker import wire
from hookspecs import hookimpl
from support import HARNESS, STUCK, eventually, is_alive

EXEC = "[permissions]\nexec = true"


def gate_that(misdeed):
    return f"@hookimpl\ndef tool_gate(call, ctx):\n    if call.args['path'] == 'bad':\n        {misdeed}"


@pytest.mark.parametrize(
    ("misdeed", "told"),
    [
        ("while True: pass", "timed out after 30 s"),
        ("import re; re.match('(a+)+$', 'a' * 99 + 'b')", "timed out"),
        ("while True: print('x' * 9999)", "timed out"),
        ("os._exit(7)", "exited with status 7"),
        ("sys.exit(0)", "raised"),
        ("import ctypes; ctypes.string_at(0)", "Segmentation fault"),
        ("input()", "raised"),
        ("raise ValueError('boom')", "raised"),
        ("return True", "returned something other than Deny or Ask or None"),
        ("return object()", "raised"),
        ("return Deny(5)", "returned a wrong value for reason"),
        ("return Deny('x' * (70 << 20))", "raised"),
        ("os.closerange(3, 99); time.sleep(60)", "died"),
    ],
)
def test_a_misbehaving_guard_refuses_its_call_and_the_next_call_works(home, skip_ahead, misdeed, told):
    home.plugin("p", gate_that(f"{STUCK}\n        {misdeed}" if "timed" in told else misdeed))
    skip_ahead()
    (home.work / "good").write_text("fine")
    run = home.run(call("read", path="bad"), call("read", path="good"), "Done.")
    assert told in home.results()[0]
    assert home.results()[1] == "fine"
    assert [denied.args for denied in run.denied] == [{"path": "bad"}]
    assert home.harness.plugins.show("p").last_error.startswith("tool_gate")


def test_garbage_on_the_channel_costs_only_that_call(home):
    spoil = "import gc, socket; [s.send(b'\\xff' * 9) for s in gc.get_objects() if isinstance(s, socket.socket)]"
    home.plugin("p", gate_that(spoil))
    (home.work / "good").write_text("fine")
    home.run(call("read", path="bad"), call("read", path="good"), "Done.")
    assert "more than 64 MiB" in home.results()[0]
    assert home.results()[1] == "fine"


def test_a_traceback_starts_in_the_plugin_and_is_no_refusal(home):
    home.plugin("p", "import traceback\n" + gate_that("traceback.print_stack(); 1 / 0"))
    home.run(call("read", path="bad"), "Done.")
    shown = home.harness.plugins.show("p")
    assert shown.traceback.count("File ") == 1 and "1 / 0" in shown.traceback
    assert not shown.refused


def test_the_limit_covers_import(home):
    home.settings("hook_timeout = 0.3")
    assert "timed out" in home.plugin("p", "while True: pass").problems[0]


def test_what_a_plugin_prints_goes_to_its_log(home):
    home.plugin("p", "@hookimpl\ndef turn_started(ctx): print('printed'); ctx.log('logged')")
    done = home.cli("run", "go")
    assert (done.stdout, done.stderr) == ("Done.\n", "")
    assert sorted(home.harness.plugins.show("p").log.split()) == ["logged", "printed"]


def test_a_worker_starts_only_when_it_is_needed_and_serves_one_session(home):
    code = """
    @hookimpl
    def register_tools(ctx):
        with (ctx.data_dir / "starts").open("a") as file: file.write("x")
    @hookimpl(tools=["ls"])
    def tool_gate(call): pass
    """
    starts = Path(home.plugin("p", code).data_dir, "starts")
    home.run(call("find"), "Done.")
    assert starts.read_text() == "x"
    for session in ("a", "a", "b"):
        home.run(call("ls"), call("ls"), "Done.", session_id=session)
    assert starts.read_text() == "xxx"


def test_a_worker_has_no_secrets_and_none_of_the_hosts_packages(home):
    code = """
    def look():
        import importlib.util as u
        names = ["click", "harness_core", "fastjsonschema", "planted", "msgspec"]
        return [os.environ.get("OPENAI_API_KEY"), *(name for name in names if u.find_spec(name))]
    @hookimpl
    def register_tools(register): register(look)
    """
    home.plugin("p", code)
    (home.work / "planted.py").touch()
    assert home.result_of(call("look"), allow=["look"]) == '[null,"msgspec"]'


SPAWNER = """
@hookimpl
def tool_gate(ctx):
    import subprocess
    child = subprocess.Popen(["sleep", "300"], start_new_session=sys.platform == "linux")
    (ctx.data_dir / "part").write_text(f"{os.getpid()} {child.pid}")
    (ctx.data_dir / "part").rename(ctx.data_dir / "pids")
    (ctx.data_dir / "stuck").touch()
    while True: pass
"""


def test_a_killed_worker_takes_its_children_with_it(home, skip_ahead):
    pids = Path(home.plugin("p", SPAWNER, EXEC).data_dir, "pids")
    skip_ahead()
    home.run(call("ls"), "Done.")
    assert not any(map(is_alive, pids.read_text().split()))


def test_no_worker_outlives_a_host_that_is_killed(home):
    pids = Path(home.plugin("p", SPAWNER, EXEC).data_dir, "pids")
    home.server.script.play(call("ls"))
    with subprocess.Popen([*HARNESS, "run", "go"], stdin=subprocess.DEVNULL) as host:
        eventually(pids.exists)
        host.kill()
    eventually(lambda: not any(map(is_alive, pids.read_text().split())))


def test_a_tool_has_its_own_limit(home):
    home.plugin("p", "@hookimpl\ndef register_tools(register): register(lambda: time.sleep(99), name='t', timeout=0.2)")
    started = time.monotonic()
    assert "timed out after 0.2 s" in home.result_of(call("t"), allow=["t"])
    assert time.monotonic() - started < 30


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("@hookimpl\ndef turn_startd(turn): pass", "Did you mean 'turn_started'?"),
        ("@hookimpl\ndef turn_started(trun): pass", "Did you mean 'turn'?"),
        ("@hookimpl\ndef turn_started(host): pass", "no argument 'host'"),
        (
            "@hookimpl\ndef register_tools(register): register(print, name='bad name', schema={})",
            "'bad name' is refused",
        ),
    ],
)
def test_a_mistake_against_the_contract_is_a_problem_on_that_plugin(home, code, problem):
    assert problem in home.plugin("p", code).problems[0]


def test_state_survives_a_dead_worker_and_a_new_process(home):
    code = """
    async def count(ctx, die: bool = False):
        if die: os._exit(1)
        ctx.state["n"] = ctx.state.get("n", 0) + 1
        return ctx.state["n"]
    @hookimpl
    def register_tools(register): register(count)
    """
    home.plugin("p", code)
    home.run(call("count"), call("count", die=True), "Done.", session_id="s", allow=["count"])
    home.reopen()
    assert home.result_of(call("count"), session_id="s", allow=["count"]) == "2"
    assert home.result_of(call("count"), session_id="other", allow=["count"]) == "1"


@pytest.mark.parametrize("is_in_a_call", [False, True])
def test_a_run_event_hook_that_times_out_leaves_its_stack(home, skip_ahead, is_in_a_call):
    code = """
    def stuck(ctx):
        (ctx.data_dir / "stuck").touch()
        time.sleep(600)

    @hookimpl
    def run_event(event, ctx):
        if event.type == "tool.started":
            stuck(ctx)

    def own(ctx) -> str:
        while not (ctx.data_dir / "go").exists():
            time.sleep(0.02)
        return "fine"

    @hookimpl
    def register_tools(register):
        register(own)
    """
    go = Path(home.plugin("p", code, "[permissions]\nsession = true").data_dir, "go")
    skip_ahead()

    def others() -> str:
        eventually(go.exists)
        return "fine"

    def shows_stack():
        shown = home.harness.plugins.show("p")
        return "in stuck" in ((shown.log if is_in_a_call else shown.traceback) or "")

    home.harness.sessions.provide(lambda session: [others])
    tool = "own" if is_in_a_call else "others"
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(home.result_of, call(tool), allow=[tool])
        try:
            eventually(shows_stack)
        finally:
            go.touch()
        assert result.result() == "fine"


SETS_UP = """
blocked = []

@hookimpl
def session_started(ctx):
    blocked.append("secret")
    ctx.state["starts"] = ctx.state.get("starts", 0) + 1

@hookimpl(tools=["read"])
def tool_gate(call, ctx):
    if call.args["path"] == "crash":
        os._exit(1)
    return Deny(f"started {ctx.state['starts']}") if call.args["path"] in blocked else None
"""


def test_session_started_sets_up_a_guard_that_is_attached_late_or_has_lost_its_worker(home):
    home.run("Hello.", session_id="s")
    home.plugin("p", SETS_UP)
    home.run(*(call("read", path=path) for path in ("secret", "crash", "secret")), "Done.", session_id="s")
    assert [result.endswith("started 1") for result in home.results()] == [True, False, True]


def test_a_plugin_that_is_untrusted_in_a_turn_is_not_sent_the_next_call(home, monkeypatch):
    monkeypatch.setattr(WorkerProcess, "end_if_disallowed", lambda worker: None)
    home.plugin("p", "@hookimpl\ndef tool_gate(call): pass")

    def untrust():
        home.harness.plugins.untrust("p")
        monkeypatch.setattr(wire, "ready_soon", lambda poll: pytest.fail("The host waits for an answer."))

    home.harness.sessions.provide(lambda session: [untrust])
    home.run(call("untrust"), call("ls"), "Done.", allow=["untrust"])
    assert "no longer trusted" in home.results()[1]


@pytest.mark.parametrize("step", [["untrust", "p"], ["revoke", "p", Permissions(exec=True)]])
def test_an_idle_worker_is_ended_when_it_loses_its_trust_or_a_permission(home, monkeypatch, step):
    monkeypatch.setattr("harness_core.host.workers.pool.WATCH_SECONDS", 0.01)
    home.plugin("p", "@hookimpl\ndef tool_gate(): return Deny(str(os.getpid()))", EXEC)
    pid = home.result_of(call("ls"), session_id="open").split()[-1]
    assert is_alive(pid)
    getattr(home.harness.plugins, step[0])(*step[1:])
    eventually(lambda: not is_alive(pid))


BUSY = """
def busy(asks: bool, ctx) -> str:
    (ctx.data_dir / str(os.getpid())).touch()
    return str(ctx.confirm("May I?") if asks else time.sleep(600))

@hookimpl
def register_tools(register):
    register(busy)
"""


@pytest.mark.parametrize(
    ("asks", "step", "told"),
    [
        (False, ["revoke", "p", Permissions(exec=True)], "lost a permission"),
        (True, ["revoke", "p", Permissions(network=("a.test",))], "lost a permission"),
        (True, ["untrust", "p"], "no longer trusted"),
    ],
)
def test_a_call_ends_when_its_plugin_loses_its_trust_or_a_permission(home, monkeypatch, asks, step, told):
    monkeypatch.setattr("harness_core.host.workers.pool.WATCH_SECONDS", 0.01)
    home.plugin("p", BUSY, '[permissions]\nexec = true\nnetwork = ["a.test"]')
    with ThreadPoolExecutor() as pool:
        result = pool.submit(home.result_of, call("busy", asks=asks), allow=["busy"], interactive=True)
        [mark] = eventually(lambda: list(home.state.glob("plugin-data/p/[0-9]*")))
        eventually(lambda: not asks or home.harness.questions.list())
        getattr(home.harness.plugins, step[0])(*step[1:])
        assert told in result.result(60)
    assert not is_alive(mark.name) and not home.harness.questions.list()


LATE = """
kept = []

def add(name: str, replaces: bool = False) -> str:
    kept[0](lambda: "here", name=name, replaces=replaces)
    return "added"

@hookimpl
def register_tools(register):
    kept.append(register)
    register(add)
"""


def test_a_tool_that_is_registered_late_is_for_that_sessions_next_turns_and_replaces_none(home):
    home.plugin("p", LATE)
    options = {"session_id": "s", "allow": ["p:tool:*"]}
    assert home.result_of(call("add", name="late"), **options) == "added"
    assert "replaces none" in home.result_of(call("add", name="bash", replaces=True), **options)
    assert home.result_of(call("late"), **options) == "here"
    assert "no tool" in home.result_of(call("late"), session_id="other")


def test_a_call_in_another_thread_ends_in_good_order_when_its_session_closes(home):
    code = "def wait(ctx): (ctx.data_dir / 'in').touch(), time.sleep(600)\n"
    mark = Path(home.plugin("p", code + "@hookimpl\ndef register_tools(register): register(wait)").data_dir, "in")
    host, resources = home.part(PluginHost), SessionResources()
    loaded = host.activate(host.registry.catalog.get("p"), CallContext(resources))
    with ThreadPoolExecutor() as pool:
        called = pool.submit(loaded.invoke, "tool", "wait", {}, object)
        eventually(mark.exists)
        resources.close()
    assert str(called.exception()) == "was ended with its session"


def test_no_thread_outlives_a_harness_that_had_workers(home):
    before = set(threading.enumerate())
    home.plugin("p", "@hookimpl\ndef tool_gate(): pass")
    home.run(call("ls"), "Done.", session_id="open")
    home.harness.close()
    assert "worker watchdog" not in {thread.name for thread in set(threading.enumerate()) - before}


def test_a_closed_harness_starts_no_fork_server_for_its_guards(home, monkeypatch):
    home.plugin("p", "@hookimpl\ndef tool_gate(): pass")
    started = []
    monkeypatch.setattr(ForkServerClient, "warm", lambda client: started.append(client))
    (closed := Harness()).close()
    assert closed.sessions and not started
    with Harness() as opened:
        assert opened.sessions and started


ASYNC_NESTING = """
async def consult(ctx) -> str:
    return ctx.run("Look.", tools=["ls"])

@hookimpl(tools=["ls"])
async def tool_gate(ctx):
    ctx.state["seen"] = True
    return Deny(str(ctx.state))

@hookimpl
def register_tools(register):
    register(consult)
"""


def test_an_async_hook_may_use_ctx_within_its_plugins_own_child_turn(home):
    home.plugin("p", ASYNC_NESTING, "[permissions]\nmodel = true")
    home.run(call("consult"), call("ls"), lambda refusal: refusal, "Done.", allow=["consult"])
    assert "'seen': True" in home.results()[0]


KEEPS_STATE = """
kept = []

def note(key: str, ctx) -> str:
    kept.append(ctx)
    ctx.state[key] = True
    if key == "second":
        del ctx.state["first"]
    return ""

def save_stale(ctx) -> str:
    kept[0].state["late"] = True
    kept[0].save_state()
    return " ".join(sorted(ctx.state))

@hookimpl
def register_tools(register):
    register(note)
    register(save_stale)
"""


def test_saving_state_undoes_nothing_that_another_call_has_saved_meanwhile(home):
    home.plugin("p", KEEPS_STATE, "[permissions]\nsession = true")
    home.run(call("note", key="first"), call("note", key="second"), call("save_stale"), "Done.", allow=["p:tool:*"])
    assert home.results()[-1] == "late second"


def test_state_keeps_the_order_of_its_keys(home):
    class Recent:
        @hookimpl
        def tool_gate(self, call, ctx):
            seen.append(list(ctx.state))
            ctx.state[call.args["path"]] = ctx.state.pop(call.args["path"], True)

    seen = []
    home.reopen(plugins=[Recent()])
    home.run(*(call("ls", path=path) for path in "abab"), "Done.")
    assert seen[-1] == ["b", "a"]
