"""One run, from the plugins that it starts with to the record that it leaves."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness_core.errors import HarnessError, Interrupted, Stopped
from harness_core.host import outputs
from harness_core.host.interrupt import Interrupt
from harness_core.host.occasion import Occasion, Resources, unheard
from harness_core.host.roster import Roster
from harness_core.plugins.plugin import Plugin
from harness_core.prompt.briefing import Briefing
from harness_core.prompt.compiler import Compiler
from harness_core.sessions import admission
from harness_core.sessions.conversation import Conversation
from harness_core.sessions.core import Core
from harness_core.sessions.gauge import Gauge
from harness_core.sessions.loop import Admitted, Loop
from harness_core.sessions.record import Listener, RunFile, RunRecord, RunResult
from harness_core.sessions.request import TurnRequest
from harness_core.sessions.transcript import Transcriber
from harness_core.store.names import new_id, now
from harness_core.tools.gate import Gate
from harness_core.tools.road import Road
from harness_core.tools.rules import Rules
from harness_core.tools.toolbox import offered
from hookspecs import ModelError, Prompt, Question, Session, Turn, UserMessage
from hookspecs.payloads import Status

if TYPE_CHECKING:
    from harness_core.prompt.library import Library


class Run:
    """`roster`, `model`, `gate` and `road` are there once it is prepared. Only a child turn has a `parent`."""

    def __init__(self, core: Core, request: TurnRequest, resources: Resources, parent: "Run | None" = None) -> None:
        self.id = request.run_id or new_id()
        self.request = request
        self.parent = parent
        self.has_begun = False
        self.listeners: list[Listener] = []
        self.when_prepared: list[Callable[[], object]] = []
        self.context: list[Callable[[], list[UserMessage]]] = []
        """Each adds messages before the prompt, once the hooks have accepted that."""
        self.finishers: list[Callable[[], None]] = []
        """Each is called when the work is over, while the record is still open."""
        self._core = core
        self._unexpected: Exception | None = None
        """What is not ours, such as a port's own error. It is raised once the record is closed."""
        self._early: list[tuple[str, dict[str, Any]]] = []
        self.occasion: Occasion = parent.occasion.for_child(self.id) if parent else self._occasion(resources)
        self.occasion.emit = lambda type, **data: self._early.append((type, data))
        self.free_to_read: list[Callable[[str], bool]] = (
            parent.free_to_read.copy()
            if parent
            else [partial(outputs.is_kept_output, roots=core.roots, occasion=self.occasion)]
        )
        """Each says whether a resolved path outside the working folder may be read without asking."""
        self.conversation = Conversation(None if parent else core.ports.conversations, request.session_id)
        self.session: Session = (
            parent.session
            if parent
            else Session(request.session_id, str(request.cwd), request.caller, bool(self.conversation.messages))
        )
        self._stored, self._earlier = admission.admit(core, request, None if parent else self.conversation)

    def move_to(self, folder: Path) -> None:
        """Work in another folder. This must come before `prepare`."""
        self.request, self.session = self.request.replace(cwd=folder), self.session.replace(cwd=str(folder))
        self.occasion.cwd = folder

    def prepare(self, extra: Sequence[Plugin]) -> None:
        """Load the plugins and choose the model and tools. If this raises, the turn has left no record."""
        self.equip(self._core.host.roster(self.occasion, extra, self.request.choice))
        for step in self.when_prepared:
            step()

    def equip(self, roster: Roster) -> None:
        core, request, occasion = self._core, self.request, self.occasion
        self.roster = roster
        self._compiler = Compiler(core.roots, core.product_name, roster, occasion)
        self.free_to_read.append(lambda real: self.library.holds(real))
        self.model = core.models.open(
            request.model or self._stored.model,
            roster,
            occasion,
            account_id=request.account_id,
            permissions=request.permissions,
            optional=self._is_command(),
        )
        if request.prompt.images or request.requires_image_input:
            self.model.require_sight()
        rules, ask = Rules(request.allow, request.deny), self.ask if occasion.interactive else None
        self.gate = Gate(self.session, roster.hooks, core.ports.policy, core.approvals, rules, self.free_to_read, ask)
        if not self.parent:
            self.gate.check_rules(roster.tools)
        shorten = partial(outputs.shorten, roots=core.roots, occasion=occasion)
        self.road = Road(offered(roster, request.tools, request.gated), roster.hooks, self.gate, occasion, shorten)
        self.road.legible = self.model.legible
        for build in core.road_builders:
            build(self)
        self._compiler.redact = self.road.redact
        self._loop = Loop(
            request,
            occasion,
            roster.hooks,
            self.model,
            self.road,
            self._briefing(),
            self._admit,
            self.conversation,
            Gauge(self.model, self.conversation, self._stored.context_tokens),
            shorten,
            Turn(self.id, request.session_id, ""),
        )

    def execute(self, listeners: Sequence[Listener], *, opens_session: bool = False) -> RunResult:
        core, loop, occasion, file = self._core, self._loop, self.occasion, self._file()
        own: list[Listener] = (
            []
            if self.parent
            else [partial(core.catalog.follow, self._stored, self.model.name), Transcriber(core.ports)]
        )
        with RunRecord.opened(core.roots, file, [*own, *self.listeners, *listeners]) as record, self._recording(record):
            file.status, file.error = self._outcome(self.session if opens_session else None)
            file.error = file.error and occasion.redactor.text(file.error)
            if loop.is_the_persons:
                occasion.interrupt = Interrupt()
                with suppress(Interrupted, KeyboardInterrupt):  # the outcome stands
                    loop.hooks.announce("turn_ended", turn=loop.turn.replace(status=file.status, usage=occasion.usage))
            for finish in self.finishers:
                finish()
            file.answer, file.usage = loop.turn.answer, occasion.usage
            result = record.end(self.road.denied, core.events)
        if self._unexpected:
            raise self._unexpected
        return result

    def ask(self, question: Question) -> str | None:
        return self._core.questions.ask(self.occasion, self.roster.hooks, question)

    @cached_property
    def library(self) -> "Library":
        from harness_core.prompt.library import Library

        return Library(self.roster, self._core.roots, self.occasion, self._compiler.notify)

    def _briefing(self) -> Briefing:
        core, request = self._core, self.request
        return Briefing(
            self._compiler,
            request.launch,
            request.system and self.road.redact(request.system),
            kept=None if self.parent else core.catalog.folder(request.session_id) / "prompt.json",
            record=core.roots.run_folder(self.id) / "context.json",
        )

    def _is_command(self) -> bool:
        if self.parent or not (text := self.request.prompt.text).startswith("/"):
            return False
        return text.split()[0][1:].lower() in map(str.lower, self.roster.commands)

    def _admit(self, prompt: Prompt) -> Admitted:
        admitted = self._accept(prompt)
        if admitted.answer is None:
            admitted.context.extend(message for add in self.context for message in add())
        return admitted

    def _accept(self, prompt: Prompt) -> Admitted:
        """Only the person's prompt can be a command: a child turn's may come from the model."""
        prompt = prompt.replace(text=self.road.redact(prompt.text))
        if self.parent or not prompt.text.startswith("/"):
            return Admitted(*self.roster.hooks.user_prompt(prompt))
        from harness_core.sessions.commands import Commands

        return Commands(self.roster, self.library).admit(prompt)

    def _occasion(self, resources: Resources) -> Occasion:
        request = self.request
        return Occasion(
            resources,
            request.caller,
            request.cwd,
            request.session_id,
            self.id,
            interactive=request.interactive and not request.unattended,
            unattended=request.unattended,
        )

    def _file(self) -> RunFile:
        session, parent_id = self.session, self.parent.id if self.parent else None
        file = RunFile(self.id, session.id, now(), session.cwd, session.caller, self.model.name, parent_id=parent_id)
        if self._earlier:
            file.started_at, self.occasion.usage = self._earlier.started_at, self._earlier.usage
        return file

    @contextmanager
    def _recording(self, record: RunRecord) -> Iterator[None]:
        record.emit("run.started", model=self.model.name, cwd=self.session.cwd)
        for type, data in self._early:
            record.emit(type, **data)
        self.occasion.emit, self.has_begun = record.emit, True
        try:
            yield
        finally:
            self.occasion.emit, self.occasion.interactive = unheard, False

    def _outcome(self, starting: Session | None) -> tuple[Status, str | None]:
        try:
            with self._time_limit():
                self._loop.run(starting)
        except (Interrupted, KeyboardInterrupt):
            self.occasion.interrupt.fire()
            return "interrupted", "The turn was interrupted."
        except (HarnessError, ModelError) as error:
            return "stopped" if isinstance(error, Stopped) else "failed", str(error)
        except Exception as error:
            self._unexpected = error
            return "failed", f"Unexpected error: {error!r}"
        finally:
            with suppress(Exception):  # if this fails, the next turn does it
                self.conversation.close_open_calls()
        return "done", None

    @contextmanager
    def _time_limit(self) -> Iterator[None]:
        if (limit := self.request.timeout) is None:
            yield
            return
        timer = threading.Timer(
            limit, self.occasion.interrupt.fire, [Stopped(f"The turn timed out after {limit:g} s.")]
        )
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
