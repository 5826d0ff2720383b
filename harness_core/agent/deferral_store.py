"""What is kept of a turn with `defer`, so that any process can answer its questions and go on with it.

All of it grants something, so none of it lies in the data root.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, Self

from harness_core.agent.output import OutputType
from harness_core.agent.request import Mode, TurnRequest
from harness_core.agent.tools.rules import Rule
from harness_core.errors import Conflict, Refused
from harness_core.host.features import core_hookimpl
from harness_core.plugins.eligibility import RunPlugins
from harness_core.ports.apps import TaskScope
from harness_core.storage.damage import skipping_damage
from harness_core.storage.document import Versioned, find, save
from harness_core.storage.files import locked, names_in, remove_tree, sync_folder
from harness_core.storage.names import file_name, new_id
from harness_core.storage.roots import Roots
from hookspecs import Caller, Question, ToolCall
from hookspecs.frozen import Frozen


class Options(Frozen, frozen=True, kw_only=True, omit_defaults=True):
    """What bounds a turn. It is resumed under these, so that leaving out `gated` cannot let its next call by."""

    caller: Caller
    cwd: str | None = None
    bare: bool = False
    dirs: tuple[str, ...] = ()
    account_id: str | None = None
    tools: tuple[str, ...] | None = None
    gated: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    mode: Mode | None = None
    unattended: bool = False
    timeout: float | None = None
    max_requests: int | None = None
    output_schema: dict[str, Any] | None = None
    plugins: tuple[str, ...] = ()
    locked: str | None = None
    task: TaskScope | None = None

    @classmethod
    def of(cls, request: TurnRequest) -> Self:
        plugins = request.plugins or RunPlugins()
        return cls(
            caller=request.caller,
            cwd=None if request.workspace else str(request.cwd),
            bare=request.bare,
            dirs=request.dirs,
            account_id=request.account_id,
            tools=request.tools,
            gated=request.gated,
            allow=tuple(map(str, request.allow)),
            deny=tuple(map(str, request.deny)),
            mode=request.mode,
            unattended=request.unattended,
            timeout=request.timeout,
            max_requests=request.max_requests,
            output_schema=request.output.schema if request.output else None,
            plugins=tuple(map(str, plugins.folders)),
            locked=str(plugins.lock) if plugins.lock else None,
            task=request.task,
        )

    def restore(self, request: TurnRequest) -> TurnRequest:
        """What a request to resume leaves out is as it was. Its `gated` and `deny` can only add."""
        check_same_caller(self.caller, request.caller)
        if Options.of(request).cwd != self.cwd or request.bare != self.bare:
            raise Conflict("A turn is resumed in the folder in which it began.", "Leave out cwd and workspace.")
        return request.replace(
            defer=True,
            caller=self.caller,
            dirs=request.dirs or self.dirs,
            account_id=request.account_id or self.account_id,
            tools=self.tools if request.tools is None else request.tools,
            gated=tuple(dict.fromkeys((*self.gated, *request.gated))),
            allow=request.allow or tuple(map(Rule.stored, self.allow)),
            deny=tuple(dict.fromkeys((*map(Rule.stored, self.deny), *request.deny))),
            mode=request.mode or self.mode,
            unattended=request.unattended or self.unattended,
            timeout=request.timeout or self.timeout,
            max_requests=request.max_requests or self.max_requests,
            output=request.output or OutputType.of(None, self.output_schema),
            plugins=request.plugins or RunPlugins.of(self.plugins, self.locked, request.cwd),
            task=request.task or self.task,
        )


def check_same_caller(first: Caller, now: Caller) -> None:
    """Names change, and whoever presses the button need not be who began."""
    if now.replace(agent_name=first.agent_name, actor=first.actor, project_id=first.project_id) != first:
        raise Refused("The turn belongs to another caller.", "To resume it for them, leave out the caller.")


class DeferredTurn(Versioned):
    """A session's latest turn with `defer`.

    `unstarted` has those calls of the model's last reply that have not begun, and only they may still run. `hidden`
    has the tools that plugins took out of the request for that reply.
    """

    run_id: str
    options: Options | None = None
    unstarted: tuple[ToolCall, ...] = ()
    hidden: tuple[str, ...] = ()
    mode: Mode | None = None
    """The one that it waits in, if that is stricter than it asked for."""
    tools: dict[str, frozenset[str]] = {}
    """With `compact` and `answer`, what plugins had asked of the session when the wait closed it."""
    compact: str | None = None
    answer: str | None = None


class StoredAnswer(Frozen, frozen=True, omit_defaults=True):
    """The arguments of `questions.answer`."""

    text: str | None
    rule: str | None = None
    reason: str | None = None


class StoredQuestion(Frozen, frozen=True, omit_defaults=True):
    """A question about one call. `plugin` is the one whose tool that is."""

    question: Question
    call_id: str
    plugin: str
    answer: StoredAnswer | None = None


def question_id(session_id: str) -> str:
    """It ends with the session's file name, so a question is found with no index."""
    return f"{new_id()}-{file_name(session_id)}"


class DeferralStore(Protocol):
    """Anyone may read and `answer`. All else is done by whoever holds the session."""

    def turn(self, session_id: str) -> DeferredTurn | None: ...

    def save_turn(self, session_id: str, turn: DeferredTurn) -> None:
        """Once this returns, it outlasts a power cut."""

    def questions(self, session_id: str | None) -> list[StoredQuestion]:
        """One session's or all, the oldest first."""

    def find(self, id: str) -> StoredQuestion | None: ...

    def add(self, session_id: str, question: StoredQuestion) -> None: ...

    def answer(self, id: str, answer: StoredAnswer) -> bool:
        """Only the first answer counts, and the result says whether this was it."""

    def remove(self, session_id: str, ids: Collection[str]) -> None: ...


class _Questions(Versioned):
    session_id: str
    questions: list[StoredQuestion]


class FileDeferralStore:
    """The `DeferralStore` of one device. A session has a file in `questions/` only while it has any."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self._folder = roots.state / "questions"

    @core_hookimpl(trylast=True)
    def deferral_store(self) -> DeferralStore:
        return self

    @core_hookimpl
    def forget_session(self, session_id: str) -> None:
        with locked(self._roots.session_folder(session_id) / "questions"):
            remove_tree(self._folder / f"{file_name(session_id)}.json")
            remove_tree(self._turn_path(session_id))

    def turn(self, session_id: str) -> DeferredTurn | None:
        return find(self._turn_path(session_id), DeferredTurn)

    def save_turn(self, session_id: str, turn: DeferredTurn) -> None:
        save(path := self._turn_path(session_id), turn)
        sync_folder(path.parent)

    def questions(self, session_id: str | None) -> list[StoredQuestion]:
        if session_id is not None:
            return self._load(f"{file_name(session_id)}.json").questions
        found = []
        for name in names_in(self._folder):
            with skipping_damage():
                found += self._load(name).questions
        return sorted(found, key=lambda stored: stored.question.id)

    def find(self, id: str) -> StoredQuestion | None:
        return next((stored for stored in self._beside(id).questions if stored.question.id == id), None)

    def add(self, session_id: str, question: StoredQuestion) -> None:
        with self._editing(session_id) as questions:
            questions.append(question)

    def answer(self, id: str, answer: StoredAnswer) -> bool:
        if not (file := self._beside(id)).questions:
            return False
        with self._editing(file.session_id) as questions:
            for index, stored in enumerate(questions):
                if stored.question.id == id and stored.answer is None:
                    questions[index] = stored.replace(answer=answer)
                    return True
        return False

    def remove(self, session_id: str, ids: Collection[str]) -> None:
        with self._editing(session_id) as questions:
            questions[:] = [stored for stored in questions if stored.question.id not in ids]

    def _beside(self, id: str) -> _Questions:
        """The file that a question with this id would be in."""
        name = id.partition("-")[2]
        return self._load(f"{name}.json") if re.fullmatch(r"[a-z0-9_-]{1,64}", name) else _Questions("", [])

    def _load(self, name: str) -> _Questions:
        return find(self._folder / name, _Questions) or _Questions("", [])

    @contextmanager
    def _editing(self, session_id: str) -> Iterator[list[StoredQuestion]]:
        with locked(self._roots.session_folder(session_id) / "questions"):
            path, questions = self._folder / f"{file_name(session_id)}.json", self.questions(session_id)
            yield questions
            if questions:
                save(path, _Questions(session_id, questions))
            else:
                remove_tree(path)

    def _turn_path(self, session_id: str) -> Path:
        return self._roots.state / f"deferred/{file_name(session_id)}.json"
