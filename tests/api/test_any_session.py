"""Sessions under any order of turns, compactions, rewinds, forks, pruning and forgetting, against a simple model."""

import os
import random
import re
from contextlib import nullcontext
from functools import partial
from itertools import count, pairwise
from typing import NamedTuple

import pytest

from harness_core import CancelToken
from harness_core.errors import Conflict, NotFound
from hookspecs import AssistantMessage, Finish, ModelError, ToolCall, ToolMessage, Usage, hookimpl


class Seen(NamedTuple):
    """What the person can see of a session."""

    said: list[str]
    shown: list[tuple[str, str]]
    prompts: list[str]


class Past(NamedTuple):
    run_id: str
    word: str
    before: Seen


class Life:
    """Each method of `ACTS` does something to one session, and checks what must follow."""

    ACTS = (
        ("turn",) * 7 + ("rewind", "undo", "resume") * 2 + ("compact", "fork", "prune", "forget", "reopen", "instruct")
    )

    def __init__(self, home, seed):
        self.home, self.random, self.numbers = home, random.Random(seed), count(1000)
        self.turns: dict[str, list[Past]] = {}
        self.undos: dict[str, list] = {}
        self.words: dict[str, set[str]] = {}
        self.waiting: dict[str, str] = {}
        self.steps = []
        self.reopen(None)
        self.instruct(None)

    @hookimpl
    def register_models(self, register):
        register(self.stream, name="life")

    def stream(self, request):
        for one, after in pairwise([*request.messages, None]):
            if isinstance(one, AssistantMessage) and one.calls:
                assert isinstance(after, ToolMessage) and after.call_id == one.calls[0].id
        if request.system.startswith("You summarise"):
            yield "A summary."
        else:
            told = "".join([request.system, *(one.text for one in request.messages)])
            assert re.findall(r"rule\d+", told)[-1] == self.rule
            step = self.steps.pop(0) if self.steps else "Done."
            yield from step() if callable(step) else [step]
        yield Finish(usage=Usage(input_tokens=100))

    def act(self):
        name, id = self.random.choice(self.ACTS), self.random.choice([*self.turns, *self.turns, None])
        if id is None:
            name, id = "turn", f"s{next(self.numbers)}"
        others = {other: self.seen(other) for other in self.turns if other != id}
        print(name, id, end=" ")
        getattr(self, name)(id)
        print()
        assert others == {other: self.seen(other) for other in others}
        assert {one.id for one in self.sessions.list()} == set(self.turns)
        if id in self.turns:
            assert self.seen(id).prompts == [past.word for past in self.turns[id]]
            assert [text for _, text in self.seen(id).shown if text.startswith("word")] == self.seen(id).prompts

    @property
    def sessions(self):
        return self.home.harness.sessions

    def seen(self, id):
        if id not in self.turns:
            return Seen([], [], [])
        parts = self.home.harness.transcripts.get(id).parts
        return Seen(
            [one.text for one in self.sessions.get(id).messages if not isinstance(one, ToolMessage)],
            [(part.role, part.content) for part in parts if part.type == "text"],
            [point.prompt for point in self.sessions.turns(id)],
        )

    def files(self):
        return {path.name for path in self.home.work.iterdir()}

    def run(self, id, *prompt, **options):
        return self.sessions.run(*prompt, session_id=id, cwd=".", model="life:one", **options)

    def turn(self, id):
        word, cancel, before = f"word{next(self.numbers)}", CancelToken(), self.seen(id)
        write = ToolCall(f"c{next(self.numbers)}", "write", {"path": word, "content": word})

        def fails():
            raise ModelError("No.")

        def overflows():
            raise ModelError("Too long.", "overflow")

        def is_interrupted():
            yield "Half"
            cancel.cancel()
            yield " a reply."

        def is_steered():
            self.sessions.steer(id, "Also this.")
            yield "Done."

        kind, self.steps, status = self.random.choice([
            ("answers", [], "done"),
            ("writes", [write], "done"),
            ("is steered", [write, is_steered], "done"),
            ("is steered, overflows", [is_steered, overflows, write, is_steered], "done"),
            ("overflows at once", [overflows], None),
            ("fails", [fails], "failed"),
            ("writes, fails", [write, fails], "failed"),
            ("overflows", [write, overflows], "done"),
            ("is interrupted", [write, is_interrupted], "interrupted"),
            ("waits", [write], "waiting"),
        ])  # fmt: skip
        options = {"defer": True, "gated": ["write"]} if status == "waiting" else {"allow": ["write"]}
        run = self.run(id, word, cancel=cancel, **options)
        print(word, kind, run.run_id, end="")
        assert status in (None, run.status), run.error
        self.turns.setdefault(id, []).append(Past(run.run_id, word, before))
        self.words.setdefault(id, set()).add(word)
        self.undos[id] = []
        self.waiting.pop(id, None)
        if status == "waiting":
            self.waiting[id] = word
        assert len(self.home.harness.questions.list(id)) == (status == "waiting")

    def resume(self, id):
        if word := self.waiting.pop(id, None):
            [question] = self.home.harness.questions.list(id)
            self.home.harness.questions.answer(question.id, "once")
            self.steps = []
            assert self.sessions.run(session_id=id, resume=True).status == "done"
            assert word in self.files()

    def compact(self, id):
        with pytest.raises(Conflict) if id in self.waiting else nullcontext():
            before = self.seen(id)
            run = self.sessions.compact(id, model="life:one")
            assert (run.status, self.seen(id).shown) == ("done", before.shown), run.error
            self.undos[id] = []

    def rewind(self, id):
        if turns := self.turns[id]:
            at, before, files = self.random.randrange(len(turns)), self.seen(id), self.files()
            print(turns[at].word, end="")
            rewind = partial(
                self.sessions.rewind, id, turns[at].run_id, files=(with_files := self.random.random() < 0.7)
            )
            assert rewind(preview=True) == rewind()
            assert self.seen(id) == turns[at].before
            gone = files - self.files()
            assert files & {past.word for past in turns[at:]} <= gone if with_files else not gone
            assert all(word >= turns[at].word for word in gone)
            assert not self.home.harness.questions.list(id)
            self.undos[id].append((turns, before, files - self.files()))
            self.turns[id] = turns[:at]
            self.waiting.pop(id, None)

    def undo(self, id):
        files = self.files()
        if not self.undos[id]:
            with pytest.raises((NotFound, Conflict)):
                self.sessions.undo_rewind(id)
            return
        self.turns[id], before, removed = self.undos[id].pop()
        self.sessions.undo_rewind(id)
        assert (self.seen(id), self.files()) == (before, files | removed)

    def fork(self, id):
        turns, before = self.turns[id], self.seen(id)
        at = self.random.randrange(len(turns) + 1)
        fork = self.sessions.fork(id, *(past.run_id for past in turns[at : at + 1])).id
        print(fork, at, end="")
        self.turns[fork], self.undos[fork] = turns[:at], []
        self.words[fork] = self.words[id] - {past.word for past in turns[at:]} | {self.sessions.find(fork).title}
        assert (self.seen(id), self.seen(fork)) == (before, turns[at].before if turns[at:] else before)

    def prune(self, id):
        before = self.seen(id)
        self.home.harness.history.prune(0)
        assert self.seen(id) == before

    def forget(self, id):
        self.sessions.forget(id)
        del self.turns[id]
        self.waiting.pop(id, None)
        gone = self.words.pop(id).difference(*self.words.values())
        for path in filter(os.path.isfile, (self.home.folder / "home").rglob("*")):
            assert not [word for word in gone if word.encode() in path.read_bytes()], path

    def instruct(self, id):
        self.rule = f"rule{next(self.numbers)}"
        (self.home.work / "AGENTS.md").write_text(self.rule)

    def reopen(self, id):
        self.home.reopen(plugins=[self])


@pytest.mark.parametrize("seed", range(100 if os.environ.get("HARNESS_SOAK") else 2))
def test_a_session_stays_what_its_turns_and_rewinds_make_it(home, seed):
    life = Life(home, seed)
    for _ in range(40):
        life.act()
