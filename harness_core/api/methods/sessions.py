"""`sessions.…`: running turns, and keeping the sessions that they make."""

from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate

from harness_core.agent.catalog import SessionCatalog, SessionFile, SessionView
from harness_core.agent.deferral_store import Options
from harness_core.agent.forgetting import Forgetting, ForgottenSession
from harness_core.agent.output import OutputType
from harness_core.agent.prompt.sections import Launch
from harness_core.agent.record import stored_run
from harness_core.agent.request import (
    Mode,
    TurnRequest,
    added_folder,
    as_attachment,
    as_reasoning,
    in_project,
    working_folder,
)
from harness_core.agent.sessions import Sessions
from harness_core.agent.steering import Steered, SteeringMessage, check_source, steer
from harness_core.agent.tools.approvals import Approvals
from harness_core.agent.tools.rules import Rule
from harness_core.agent.tools.tool import ApplicationTools, ToolProvider
from harness_core.agent.turn import RunningTurns
from harness_core.agent.waking import Wakeups
from harness_core.api.container import Container
from harness_core.api.discovery import class_with
from harness_core.api.table import check_lists, method
from harness_core.cancel import CancelToken
from harness_core.errors import UsageError
from harness_core.host.features import FeatureHooks
from harness_core.plugins.eligibility import RunPlugins
from harness_core.ports.apps import TaskScope
from harness_core.ports.attachments import Attachment
from harness_core.ports.conversations import ConversationStore
from harness_core.ports.directory import Names
from harness_core.ports.workspaces import Workspace
from harness_core.run_events import Listener, RunResult
from harness_core.storage.names import new_id
from harness_core.storage.roots import Roots
from hookspecs import Caller, Image, Prompt
from hookspecs.text import well_formed

if TYPE_CHECKING:
    from harness_core.api.streams import TurnStream

_Views = list[SessionView]
_Messages = list[SteeringMessage]
_PROVIDE = "Give your functions with: sessions.provide(lambda session: [FUNCTION, …])"


def _streamed[**P, T = Any](
    run: Callable[Concatenate[Any, P], RunResult[T]],
) -> Callable[Concatenate[Any, P], TurnStream[T]]:
    def stream(self: SessionsMethods, /, *args: Any, **options: Any) -> TurnStream[T]:
        """Take what `run` takes, and give the turn's events to `for` or `async for`. Leaving the loop interrupts it."""
        from harness_core.api.streams import TurnStream  # it imports asyncio

        on_event, cancel = options.pop("on_event", None), options.pop("cancel", None)
        return TurnStream(partial(run, self, *args, **options), on_event, cancel)

    return update_wrapper(stream, run, assigned=(), updated=())


class SessionsMethods:
    def __init__(
        self,
        approvals: Approvals,
        catalog: SessionCatalog,
        names: Names,
        conversations: ConversationStore,
        sessions: Sessions,
        running: RunningTurns,
        features: FeatureHooks,
        application_tools: ApplicationTools,
        forgetting: Forgetting,
        container: Container,
    ) -> None:
        self._approvals = approvals
        self._catalog = catalog
        self._names = names
        self._conversations = conversations
        self._sessions = sessions
        self._running = running
        self._features = features
        self._application_tools = application_tools
        self._forgetting = forgetting
        self._container = container

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """The methods that features add, such as `rewind` and `fork`."""
            return getattr(self._container.get(class_with("sessions", name)), name)

    def run[Output = Any](
        self,
        prompt: str = "",
        *,
        session_id: str | None = None,
        cwd: str | Path | None = None,
        dirs: Sequence[str | Path] = (),
        model: str | None = None,
        account_id: str | None = None,
        reasoning: str | int | None = None,
        caller: Caller | None = None,
        images: Sequence[Image] = (),
        attachments: Sequence[str | Path | Attachment] = (),
        workspace: Workspace | None = None,
        requires_image_input: bool = False,
        tools: Sequence[str] | None = None,
        gated: Sequence[str] = (),
        allow: Sequence[str] = (),
        deny: Sequence[str] = (),
        mode: Mode | None = None,
        interactive: bool = False,
        defer: bool = False,
        unattended: bool = False,
        timeout: float | None = None,
        max_requests: int | None = None,
        plugins: Sequence[str | Path] = (),
        locked: str | Path | None = None,
        task: TaskScope | None = None,
        launch: Launch | None = None,
        deps: object = None,
        output: type[Output] | None = None,
        output_schema: dict[str, Any] | None = None,
        run_id: str | None = None,
        resume: bool = False,
        source: str | None = None,
        piped: bool = False,
        on_event: Listener | None = None,
        cancel: CancelToken | None = None,
    ) -> RunResult[Output]:
        """Run one turn, continuing the session or starting it.

        `tools` picks and orders what the model is offered, `gated` adds to the tools that ask, and `allow` holds rules
        that answer for the person, unless one in `deny` refuses. With `resume`, the turn `run_id` goes on from its last
        saved step, and the prompt is used only if it has none. A turn that cannot start raises; once it has, the result
        says how it ended. A prompt `/name args` calls a command, and `launch` adds to the system prompt. The folders in
        `plugins`, and exactly the plugins of the lock file `locked`, run in this turn with no trust or attachment.
        `attachments` are paths or URLs, copied to `attachments/`. A `workspace` takes the place of `cwd`, and sticks.
        With neither, the turn gets no file, shell or web tool unless `tools` names it, and nothing of this machine's.
        `reasoning` is how hard the model thinks from now on: "none" to "max", a number of tokens, or "default".
        Commands may write the folders in `dirs` as they do the working folder.
        `mode` says what needs no approval: it is "ask", "auto" or "plan".
        `deps` reaches the application's own tools as `ctx.deps`. `max_requests` counts those of child turns too.
        With an `output` type or an `output_schema`, the result's `output` is the answer, parsed and checked.
        With `defer`, a turn that needs an answer ends as "waiting", and `resume` goes on with it under its options.
        A prompt with a `source` is not the person's word, and of one that is `piped` only the first paragraph is.
        """
        if not isinstance(prompt, str):
            raise UsageError("The prompt must be a text.", "To go on from earlier messages, pass their session_id.")
        if not prompt.strip() and not images and not attachments and not resume:
            raise UsageError("The prompt is empty.")
        check_source(source)
        check_lists(
            attachments=attachments, tools=tools, gated=gated, allow=allow, deny=deny, plugins=plugins, dirs=dirs
        )
        tools, gated = None if tools is None else tuple(tools), tuple(gated)
        if not all(isinstance(name, str) for name in (*(tools or ()), *gated)):
            raise UsageError("The arguments tools and gated take the names of tools.", _PROVIDE)
        if not isinstance(caller, Caller | None):
            raise UsageError("The caller must be a Caller, such as Caller(agent_id=…).")
        session_id, run_id, kept = self._deferred(session_id, run_id) if resume else (session_id, run_id, None)
        if kept:
            caller, cwd = caller or kept.caller, kept.cwd if cwd is None and workspace is None else cwd
        if cwd is not None and workspace is not None:
            raise UsageError("A turn has a working folder or a workspace, not both.")
        folder, stored = working_folder(cwd), self._catalog.get(session_id) if session_id else None
        if stored and cwd is None and workspace is None:
            workspace = stored.workspace
        bare = cwd is None and workspace is None
        request = TurnRequest(
            prompt=Prompt(well_formed(prompt), tuple(images), source),
            source=source,
            piped=piped,
            session_id=session_id or new_id(),
            cwd=folder,
            dirs=tuple(map(added_folder, dirs)),
            caller=self._named((caller or Caller()) if cwd is None else in_project(caller, folder)),
            attachments=tuple(map(as_attachment, attachments)),
            workspace=Workspace() if bare else workspace,
            bare=bare,
            model=model,
            account_id=account_id,
            reasoning=stored.reasoning if stored and reasoning is None else as_reasoning(reasoning),
            requires_image_input=requires_image_input,
            tools=tools,
            gated=gated,
            allow=tuple(map(Rule.parse, allow)),
            deny=tuple(map(Rule.parse, deny)),
            mode=mode,
            interactive=interactive,
            defer=defer,
            unattended=unattended,
            timeout=timeout,
            max_requests=max_requests,
            plugins=RunPlugins.of(plugins, locked, folder),
            task=task,
            launch=launch,
            deps=deps,
            output=OutputType.of(output, output_schema),
            run_id=run_id,
            resume=resume,
        )
        return self._sessions.run(kept.restore(request) if kept else request, cancel, on_event)

    method(run)  # as a decorator it would hide the function's own type, from which `stream` takes its
    stream = _streamed(run)

    @method
    def steer(
        self,
        session_id: str,
        text: str,
        *,
        images: Sequence[Image] = (),
        source: str | None = None,
        user_id: str | None = None,
    ) -> Steered:
        """Send a message that reaches the model with its next request, whichever process runs the session.

        Calls that have not started are skipped. If no turn takes it, it waits for the next. A message with a `source`
        is not the person's word.
        """
        self._catalog.check_user(session_id, user_id)
        return steer(self._features.steering_queue(), session_id, text, images, source)

    @method
    def unsteer(self, session_id: str, *, user_id: str | None = None) -> _Messages:
        """Take back the person's steering messages that still wait, as they do after a turn that was cut short."""
        self._catalog.check_user(session_id, user_id)
        queue = self._features.steering_queue()
        if theirs := [message for message in queue.waiting(session_id) if message.source is None]:
            queue.remove(session_id, [message.id for message in theirs])
        return theirs

    def on_wake(self, on_due: Callable[[str], object]) -> None:
        """Run plugins' turns yourself: when one is due, `on_due` gets the session's id, and you then call `wake`.

        It may be called from any thread, and must not wait.
        """
        self._container.get(Wakeups).on_due = on_due

    def wake(
        self,
        session_id: str,
        *,
        model: str | None = None,
        on_event: Listener | None = None,
        cancel: CancelToken | None = None,
    ) -> RunResult | None:
        """Run the turn that a plugin's message has made due, with the options of the last. None if there is none."""
        return self._container.get(Wakeups).wake(session_id, model, cancel, on_event)

    @method
    def interrupt(self, session_id: str, *, user_id: str | None = None) -> bool:
        """End the session's turn. The result says whether one was running in this process."""
        self._catalog.check_user(session_id, user_id)
        return self._sessions.interrupt(session_id)

    @method
    def end(self, session_id: str, *, keep_workspace: bool = False, user_id: str | None = None) -> None:
        """Close a session in this process, with its workers and commands. It can still be resumed.

        If it was given a `workspace`, that is deleted with all in it, unless `keep_workspace` is set.
        """
        self._catalog.check_user(session_id, user_id)
        self._sessions.end(session_id)
        if not keep_workspace and (stored := self._catalog.get(session_id)) and (stored.workspace or stored.bare):
            self._features.session_discarded(session_id=session_id)

    @method
    def list(
        self,
        cwd: str | Path | None = None,
        *,
        agent_id: str | None = None,
        user_id: str | None = None,
        limit: int = 100,
    ) -> _Views:
        """The sessions, the latest first, without their messages: all, or those of a working folder, agent or user."""
        self._sessions.recover()
        found = self._catalog.matching(cwd, agent_id, user_id)
        return [self._catalog.view(session) for session in found[: max(limit, 0)]]

    @method
    def get(self, session_id: str, *, user_id: str | None = None) -> SessionView:
        """A session, with the messages that the model remembers."""
        self._catalog.check_user(session_id, user_id)
        self._sessions.recover()
        messages = tuple(stored.message for stored in self._conversations.get(session_id))
        return self._catalog.view(self._catalog.stored(session_id)).replace(messages=messages)

    @method
    def compact(
        self,
        session_id: str,
        instructions: str = "",
        *,
        model: str | None = None,
        deny: Sequence[str] = (),
        plugins: Sequence[str | Path] = (),
        locked: str | Path | None = None,
        user_id: str | None = None,
        on_event: Listener | None = None,
        cancel: CancelToken | None = None,
    ) -> RunResult:
        """Replace the old part of a session with a summary, which is the answer. With none, there was no old part."""
        self._catalog.check_user(session_id, user_id)
        check_lists(deny=deny, plugins=plugins)
        session = self._catalog.stored(session_id)
        request = TurnRequest(
            prompt=Prompt(""),
            session_id=session_id,
            cwd=(folder := working_folder(None if session.workspace or session.bare else session.cwd)),
            plugins=RunPlugins.of(plugins, locked, folder),
            workspace=Workspace() if session.bare else session.workspace,
            bare=session.bare,
            caller=session.caller,
            model=model,
            deny=tuple(map(Rule.parse, deny)),
            compact=instructions,
        )
        if last := self._container.get(Wakeups).last_request(session_id):  # its workers and jobs keep their bounds
            rules, choice = tuple(dict.fromkeys((*last.deny, *request.deny))), request.plugins or last.plugins
            request = request.replace(allow=last.allow, deny=rules, dirs=last.dirs, plugins=choice)
        return self._sessions.run(request, cancel, on_event)

    @method
    def forget(self, session_id: str, *, user_id: str | None = None) -> ForgottenSession:
        """Delete a session for good: its conversation, transcript, runs, proposals, state, approvals and workspace.

        What it saved to memory or the Wiki stays, without its quotations. An imported run's id deletes that run.
        """
        self._catalog.check_user(session_id, user_id)
        if not (
            self._catalog.folder(session_id).exists()
            or self._conversations.get(session_id)
            or self._forgetting.has_runs(session_id)
        ):
            self._catalog.stored(session_id)
        self._features.before_forgetting(session_ids=[session_id])
        return self.erase(session_id)

    def erase(self, session_id: str, *, keep_stores: bool = False, keep_workspace: bool = False) -> ForgottenSession:
        """What `forget` does, with no check. With `keep_stores`, only what the two roots hold goes."""
        listed = set(self._catalog.runs(session_id))
        with self._sessions.ended(session_id):
            if not keep_workspace:
                self._features.session_discarded(session_id=session_id)
            self._features.forget_session(session_id=session_id, keep_stores=keep_stores)
            self._approvals.remove(lambda approval: approval.session_id == session_id)
            forgotten = self._forgetting.erase_runs(session_id, listed)
            self._catalog.forget(session_id)  # last, since a call that was cut short finds the session by its file
            return forgotten

    def _deferred(self, session_id: str | None, run_id: str | None) -> tuple[str | None, str | None, Options | None]:
        """The ids of the turn to resume, and the options that it keeps. Either id is enough for one with `defer`."""
        run = stored_run(self._container.get(Roots), run_id) if run_id and not session_id else None
        if id := session_id or (run and run.session_id):
            turn = self._features.deferral_store().turn(id)
            if turn and run_id in (None, turn.run_id):
                return id, turn.run_id, turn.options
        return session_id, run_id, None

    def _named(self, caller: Caller) -> Caller:
        """All that writes of a turn's agent takes its name from the caller."""
        if caller.agent_name or not caller.agent_id:
            return caller
        return caller.replace(agent_name=self._names.name("agent", caller.agent_id))

    def provide(self, provider: ToolProvider) -> None:
        """Add the application's own tools: `provider(session)` gives the functions for each turn."""
        if not callable(provider):
            raise UsageError("The provider must be a function of the session.", _PROVIDE)
        self._application_tools.add(provider)

    def reserve(self, session_id: str, cwd: str, caller: Caller) -> None:
        """Store a new session that has had no turn, so that another process can find it. No listing shows it yet."""
        self._catalog.save(SessionFile(session_id, cwd=cwd, caller=caller))

    def find(self, session_id: str) -> SessionView | None:
        """A session without its messages, or None if there is none."""
        session = self._catalog.get(session_id)
        return self._catalog.view(session) if session else None

    def cancel_token(self, session_id: str) -> CancelToken | None:
        """That of the session's running turn, for a port that waits on the turn's behalf."""
        turn = self._running.in_session(session_id)
        return turn.context.cancel if turn else None

    def recover(self) -> None:
        """Settle as interrupted the runs whose process died. Other methods do so when they need it."""
        self._sessions.recover()

    def close(self) -> None:
        """End every open session, and refuse new turns. `Harness.close` begins with this."""
        self._sessions.close()
