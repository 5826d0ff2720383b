"""No rewind loses the person's work or leaves the agent's. The oracle is a full copy of the folder after each step."""

import itertools
import os
import shutil
import sys

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from harness_core.errors import Conflict
from harness_core.features.checkpoints import backups, following, listings, reading, recorder, store, tree, watcher
from harness_core.sandbox.running import Sandbox
from harness_core.testing.script import call

SOAK = int(os.environ.get("HARNESS_SOAK", 0)) * 300
paths = st.sampled_from(["a", "b", "loose", "new", "d", "d/x", "d/y", "d/e", "d/e/z", "n", "n/m", "link"])
texts = st.sampled_from(["one", "two", "longer"])
commands = st.one_of(
    st.builds("mkdir -p $(dirname {0}); echo {1} > {0}".format, paths, texts),
    st.builds("echo {1} >> {0}".format, paths, texts),
    st.builds("mv {} {}".format, paths, paths),
    st.builds("rm -rf {}".format, paths),
    st.builds("mkdir -p {}".format, paths),
    st.builds("test -L {1} || chmod {0} {1}".format, st.sampled_from(["700", "755", "750"]), paths),
    st.builds("ln -sfn {} {}".format, paths, paths),
    st.builds("ln -f {} {}".format, paths, paths),
)
shell = st.lists(commands, min_size=1, max_size=3).map("; ".join)
calls = st.one_of(
    shell.map(lambda command: call("bash", command=command)),
    st.builds(lambda path, text: [call("read", path=path), call("write", path=path, content=text)], paths, texts),
    st.builds(lambda path: call("edit", path=path, old="one", new="eins"), paths),
)
steps = st.tuples(calls, commands)
"""What the agent does, and what the person does after it, while the model thinks."""
sessions = st.lists(st.tuples(st.lists(steps, min_size=2, max_size=4), st.none() | commands), min_size=1, max_size=3)


@pytest.mark.parametrize("way", ["by notices", "by a look after two files", "by listing"])
def test_a_rewind_undoes_the_agent_and_keeps_the_person(project, monkeypatch, way):
    if way == "by a look after two files":
        monkeypatch.setattr(store, "MAX_LOOSE", 1)
        monkeypatch.setattr(following, "FEW_FILES", 2)
        monkeypatch.setattr(recorder, "_SCAN_AFTER", 8)
    if way == "by listing":
        monkeypatch.setattr(Sandbox, "notices", lambda self: None)
        monkeypatch.setattr(watcher, "_LOCAL", set())
    project.commit(
        "mkdir -p d/e && for f in a b d/x d/y d/e/z; do echo one $f > $f; done && ln -s a link && chmod 600 b"
    )
    project.sh("echo mine > loose; echo edited >> d/y")
    template, numbers = project.top, itertools.count()

    @settings(max_examples=SOAK or 14, phases=[Phase.generate])
    @given(sessions, st.integers(0, 2), st.booleans())
    def check(turns, back_to, borrowed):
        project.id = f"s{next(numbers)}"
        project.top = shutil.copytree(template, template.with_name(project.id), symlinks=True)
        with monkeypatch.context() as patch:
            if borrowed:  # as if the files were old
                for module in (listings, tree):
                    patch.setattr(module, "is_settled", lambda changed, looked: changed < min(made, looked))
                made = project.top.stat().st_ctime_ns + 1
                project.sh("sleep 0.01")
            runs, log = play(project, turns)
        back_to %= len(runs)
        judge(project, runs[back_to], [entry[1:] for entry in log if entry[0] >= back_to])
        project.sessions.end(project.id)

    check()


@pytest.mark.skipif(sys.platform != "linux", reason="Only there does the sandbox tell of each write")
@pytest.mark.parametrize("are_large", [False, True], ids=["copied", "linked"])
def test_no_commands_lose_a_file_whatever_is_ignored(project, monkeypatch, are_large):
    monkeypatch.setattr(store, "MAX_LOOSE", 1)
    for module in (backups, listings, reading, tree) if are_large else ():
        monkeypatch.setattr(module, "MAX_FILE", 4)
        monkeypatch.setattr(following, "_SMALL", 4)
    project.commit("mkdir -p d/e && for f in a b d/x d/y d/e/z; do echo one $f > $f; done")
    template, numbers = project.top, itertools.count()
    rules = st.lists(st.sampled_from(["loose", "new", "e/", "/d/x", "n", "d", "link"]), max_size=3).map("\n".join)
    scripts = st.lists(shell | rules.map("echo '{}' > .gitignore".format), min_size=1, max_size=3)

    @settings(max_examples=SOAK or 8, phases=[Phase.generate])
    @given(rules, st.lists(scripts, min_size=1, max_size=2))
    def check(ignored, turns):
        project.id = f"s{next(numbers)}"
        project.top = shutil.copytree(template, template.with_name(project.id))
        project.sh(f"echo '{ignored}' > .gitignore; echo mine > loose; git rm -rq --cached d")
        before = project.state()
        first, *_ = [project.turn(*turn) for turn in turns]
        project.rewind(first, conflicts="overwrite")
        assert before.items() <= project.state().items()
        project.sessions.end(project.id)

    check()


def play(project, turns):
    """The runs' ids, and each change as (turn, who, path, before, after)."""
    runs, log, last = [], [], project.state()

    def note(who):
        nonlocal last
        before, last = last, project.state()
        changed = (path for path in {*before, *last} if before.get(path) != last.get(path))
        log.extend((len(runs), who, path, before.get(path), last.get(path)) for path in changed)

    def person(command):
        if command:
            project.sh(command, check=False)
            note("person")

    def follow(event):
        if event.type == "tool.finished" and event.body.name != "read":
            note("agent")
            person(next(between))

    for turn, afterwards in turns:
        between = (command for _, command in turn)
        run_id = project.turn(*(step for step, _ in turn), on_event=follow)
        person(afterwards)
        runs.append(run_id)
    return runs, log


def judge(project, run_id, log):
    before = project.state()
    conflicts = project.rewind(run_id, preview=True).conflicts
    if conflicts:
        with pytest.raises(Conflict):
            project.rewind(run_id)
    assert project.state() == before
    assert project.rewind(run_id, conflicts="keep").conflicts == conflicts
    after = project.state()

    for path in {*before, *after, *(entry[1] for entry in log)}:
        own = list(itertools.dropwhile(lambda entry: entry[0] == "person", (one for one in log if one[1] == path)))
        inner = any(other.startswith(f"{path}/") for other in after)
        if not own:
            assert after.get(path) == before.get(path) or (inner and path not in before), path
            continue
        original, is_shared = own[0][2], any(who == "person" for who, *_ in own)
        if path in conflicts:  # a missing folder is still made, for the files that come back into it
            assert after.get(path) == before.get(path) or (inner and path not in before), path
            near = [
                one
                for one in log
                if one[0] == "person" and (f"{one[1]}/".startswith(f"{path}/") or path.startswith(f"{one[1]}/"))
            ]
            assert near, f"{path} is a conflict, and the person never came near it"
        elif not is_shared:
            assert after.get(path) == original or (inner and original is None), f"the agent's work on {path} is left"
        else:
            assert after.get(path) in allowed(own, before.get(path)) or inner, path

    project.sessions.undo_rewind(project.id)
    assert {path: value for path, value in project.state().items() if path in before or value[1] is not None} == before


def allowed(own, now):
    """With no conflict, where both touched a path: someone's changes cancelled out, or it is as it began."""
    stretches = [(who, list(group)) for who, group in itertools.groupby(own, lambda entry: entry[0])]
    net = [(who, group[0][2], group[-1][3]) for who, group in stretches if group[0][2] != group[-1][3]]
    agents = [before for who, before, _ in net if who == "agent"]
    if not agents:
        return [now]
    later = list(itertools.dropwhile(lambda entry: entry[0] == "person", net))
    if all(who == "agent" for who, *_ in later) or now == agents[0]:
        return [agents[0]]
    return [now] if later[-1][0] == "person" and later[-1][1] == agents[0] else []
