"""The events of a session and its turns, and of the agents that work in them."""

from hookspecs import (
    AddContext,
    Context,
    Continue,
    Deny,
    Failure,
    Prompt,
    Question,
    Request,
    Session,
    Stop,
    ToolCall,
    Turn,
)

from .answer import HookAnswer
from .calls import CallEvents
from .firing import HookEvents, RunningAgent, context_in, joined, refusal_in
from .runner import tell

_NO_PLUGINS = {
    "project-claude": "projectSettings",
    "project-skills": "projectSettings",
    "yours": "userSettings",
    "home-skills": "userSettings",
    "builtins": "builtin",
}
"""The places whose files Claude Code calls by their bare names, and what it says of their source."""
_ERRORS = {
    "auth": "authentication_failed",
    "limit": "rate_limit",
    "unavailable": "server_error",
    "overflow": "invalid_request",
}


class TurnEvents:
    """Our hooks for sessions, turns and agents, each of which fires Claude Code's events for that moment."""

    def __init__(self, events: HookEvents, calls: CallEvents) -> None:
        self._events = events
        self._fire = events.fire
        self._calls = calls
        self._compaction: str | None = None
        """The trigger of one that no request has followed yet."""
        self._error: str | None = None
        self._model: str | None = None

    def session_started(self, session: Session, ctx: Context) -> AddContext | None:
        return context_in(self._start("resume" if session.resumed else "startup", ctx))

    def user_prompt(self, prompt: Prompt, ctx: Context) -> Deny | AddContext | None:
        """What a plugin's command sends on has no event, since its line has had one."""
        if prompt.origin is None:
            is_own = prompt.text in self._events.runner.questions
            answers = [] if prompt.typed or is_own else self._submit(prompt.text, ctx)
            return refusal_in(answers) or context_in(answers)
        plugin, kind, name = prompt.origin.split(":", 2)
        names = f"{plugin}:{name}", name
        if kind == "agent":
            return self._agent_started(names, prompt.text, ctx)
        line = prompt.typed or ""
        if refusal := refusal_in(answers := self._submit(line, ctx)):
            return refusal
        typed, *args = line.removeprefix("/").split(maxsplit=1)
        answers += self._fire(
            "UserPromptExpansion",
            ctx,
            (typed, *names),
            expansion_type="slash_command",
            command_name=name if plugin in _NO_PLUGINS else names[0],
            command_args="".join(args),
            command_source=_NO_PLUGINS.get(plugin, "plugin"),
            prompt=line,
        )
        if not (refusal := refusal_in(answers)):
            self._events.use(kind, names[0], ctx)
        return refusal or context_in(answers)

    def model_request(self, request: Request, ctx: Context) -> AddContext | Stop | None:
        """Here arrives what a hook said where ours could not pass it on."""
        answers, late, self._error = [], self._events.runner.late, None
        while late:
            answers.append(late.pop(0))
            tell(ctx, answers[-1].message)
        if trigger := self._compaction:
            self._compaction = None
            self._fire("PostCompact", ctx, [trigger], trigger=trigger, compact_summary="")
            answers += self._start("compact", ctx)
        blocking = [*self._calls.end_batch(ctx), *self._model_chosen(request, ctx)]
        reason = self._events.halt or joined(answer.block for answer in blocking)
        return Stop(reason) if reason else context_in([*answers, *blocking])

    def model_failed(self, failure: Failure) -> None:
        self._error = _ERRORS.get(failure.kind, "unknown")

    def before_compact(self, instructions: str | None, ctx: Context) -> None:
        self._compaction = trigger = "auto" if instructions is None else "manual"
        for answer in self._fire("PreCompact", ctx, [trigger], trigger=trigger, custom_instructions=instructions or ""):
            said = answer.block or answer.context[:200]
            tell(ctx, said and f"A PreCompact hook cannot hold compaction back or shape its summary. It said: {said}")

    def input_needed(self, question: Question, ctx: Context) -> Deny | None:
        kind = "agent_needs_input"
        if call := question.call:
            kind = "permission_prompt"
            if refusal := self._calls.permission_request(ToolCall(call.id, call.tool, call.args), ctx):
                return refusal
        elif question.source.startswith("app:"):
            kind = "elicitation_dialog"
        self._notify(kind, question.title, ctx)
        return None

    def record_prompt(self, turn: Turn) -> None:
        self._events.runner.record("user", turn.prompt)

    def record_answer(self, turn: Turn) -> None:
        self._events.runner.record("assistant", turn.answer)

    def turn_ending(self, turn: Turn, ctx: Context) -> Continue | None:
        self.record_answer(turn)
        answers = self._fire("Stop", ctx, stop_hook_active=turn.continuations > 0, last_assistant_message=turn.answer)
        return self._continuation(answers, ctx)

    def child_ending(self, turn: Turn, ctx: Context) -> Continue | None:
        if (agent := self._events.agents.get(ctx.run_id)) is None:
            return None
        answers = self._fire(
            "SubagentStop",
            ctx,
            agent.names,
            stop_hook_active=turn.continuations > 0,
            last_assistant_message=turn.answer,
            agent_transcript_path=self._events.runner.record("assistant", turn.answer, ctx.run_id),
        )
        return self._continuation(answers, ctx)

    def turn_ended(self, turn: Turn, ctx: Context) -> None:
        self._events.agents.clear()
        if turn.status == "failed" and (error := self._error):
            self._fire("StopFailure", ctx, [error], error=error)
        elif turn.status == "interrupted":
            self._fire("Interrupt", ctx, ["user"], source="user", reason="stop")
        elif turn.status == "done" and ctx.interactive:
            self._notify("idle_prompt", "The agent is waiting for your input", ctx)
        self._events.halt = self._error = None

    def session_ended(self, ctx: Context) -> None:
        for answer in self._fire("SessionEnd", ctx, ["other", "prompt_input_exit"], reason="other"):
            tell(ctx, answer.block)

    def _start(self, source: str, ctx: Context) -> list[HookAnswer]:
        answers = self._fire("SessionStart", ctx, [source], source=source)
        tell(ctx, joined(answer.block for answer in answers))
        if exports := self._events.runner.exports():
            ctx.state["exports"] = exports
        return answers

    def _submit(self, line: str, ctx: Context) -> list[HookAnswer]:
        return self._fire("UserPromptSubmit", ctx, prompt=line)

    def _agent_started(self, names: tuple[str, str], task: str, ctx: Context) -> AddContext | None:
        scope = self._events.scope_of("agent", names[0], ctx)
        is_bare = names[0].partition(":")[0] in _NO_PLUGINS
        self._events.agents[ctx.run_id] = RunningAgent(names[::-1] if is_bare else names, scope)
        self._events.runner.record("user", task, ctx.run_id)
        answers = self._fire("SubagentStart", ctx, names)
        tell(ctx, joined(answer.block for answer in answers))
        return context_in(answers)

    def _model_chosen(self, request: Request, ctx: Context) -> list[HookAnswer]:
        """A switch shows when the session's own request names another model than the one before."""
        if request.purpose != "turn" or request.model == self._model:
            return []
        answers, names = [], (request.model.partition(":")[2], request.model)
        if self._model:
            models = {"from_model": self._model.partition(":")[2], "to_model": names[0]}
            if refusal_in(answers := self._fire("PreModelSwitch", ctx, names, **models)):
                return answers
            answers += (each.replace(block=None) for each in self._fire("PostModelSwitch", ctx, names, **models))
        self._model = request.model
        return answers

    def _notify(self, kind: str, message: str, ctx: Context) -> None:
        halt = self._events.halt  # a notification can stop nothing
        self._fire("Notification", ctx, [kind], notification_type=kind, message=message)
        self._events.halt = halt

    def _continuation(self, answers: list[HookAnswer], ctx: Context) -> Continue | None:
        tell(ctx, self._events.halt)
        reason = joined(text for answer in answers for text in (answer.block, answer.context))
        return Continue(reason) if reason and not self._events.halt else None
