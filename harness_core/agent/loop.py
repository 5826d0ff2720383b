"""What a turn does, from the first event of its record to the last. `turn.py` has what it is made of.

    accept the prompt       redact it, fill in a slash command, `user_prompt` hooks, context from plugins and features
    ask the model           update the system prompt and take steering; then `asking.py`
    answer its tool calls   `tools/pipeline.py`; then ask the model again, unless `runaway.py` stops the turn
    end                     steering, `output.py` or `turn_ending` hooks may continue it; `turn_ended`; the record
    wait                    with `defer`, a call that needs an answer ends the turn sooner: `deferral.py`

Each message is stored before it is acted on, so a turn can be resumed from any step.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import hookspecs
from harness_core.agent import compaction
from harness_core.agent.asking import ask_model
from harness_core.agent.cut_replies import CutReplies, ReplyCut, unfinished_reply
from harness_core.agent.deferral import Waiting, closing
from harness_core.agent.open_calls import OpenCalls
from harness_core.agent.output import Output, OutputCheck
from harness_core.agent.record import RunFile, RunRecord
from harness_core.agent.runaway import RunawayDetector
from harness_core.agent.runs import Runs
from harness_core.agent.slash_commands import AcceptedPrompt, SlashCommands, UnknownCommand
from harness_core.agent.steering import SteeringMessage
from harness_core.agent.tools.pipeline import CallTracker
from harness_core.agent.turn import RunningTurns, Turn
from harness_core.errors import HarnessError, Interrupted, Stopped, UsageError
from harness_core.host.events import EventBus
from harness_core.host.features import FeatureHooks
from harness_core.models.model import ModelReply
from harness_core.redaction import safe_to_record
from harness_core.run_events import (
    AssistantSaid,
    Listener,
    PromptExpanded,
    RunResult,
    RunStarted,
    TextDelta,
    UserSaid,
)
from harness_core.storage.names import now
from harness_core.storage.roots import Roots
from hookspecs import ModelError, Prompt, ToolCall, ToolMessage, UserMessage
from hookspecs.payloads import Status

MAX_CONTINUATIONS = 8


class TurnRunner:
    """Runs a built turn inside its record, so that however the turn ends, the record says so."""

    def __init__(
        self, roots: Roots, running: RunningTurns, bus: EventBus, features: FeatureHooks, open_calls: OpenCalls
    ) -> None:
        self._open_calls = open_calls
        self._roots = roots
        self._runs = Runs(roots.data)
        self._running = running
        self._bus = bus
        self._features = features

    def run(self, turn: Turn, listeners: Sequence[Listener], earlier: RunFile | None = None) -> RunResult:
        """`earlier` is an earlier attempt. An error that is not ours is raised once the record is closed."""
        session, context = turn.session, turn.context
        loop = TurnLoop(turn, self._features, self._open_calls, self._runs)
        started_at = earlier.started_at if earlier else now()
        run = RunFile(turn.id, session.id, started_at, session.cwd, session.caller, turn.model.name)
        run.parent_id = turn.parent.id if turn.parent else None
        with (
            context.tracer.turn(turn.id, turn.model.name) as traced,
            self._running.running(turn),
            RunRecord.opened(self._roots, run, listeners) as record,
        ):
            record.emit(RunStarted(turn.model.name, session.cwd))
            with turn.events.going_to(record):
                failure = loop.run(earlier)
                run.status, run.error = _outcome(failure)
                run.error = run.error and context.redactor.text(run.error)
                run.finish_reason = failure.reason if isinstance(failure, ReplyCut) else None
                run.mistyped = isinstance(failure, UnknownCommand)
                loop.announce_end(run.status)
                if not turn.parent:
                    self._features.turn_finishing(turn=turn, status=run.status)
                run.answer, run.usage = loop.answer, context.usage
                output = Output() if failure else loop.output_check.output
                result = record.end(turn.pipeline.denied, self._bus, output.data).replace(output=output.value)
            traced(loop.prompt, result)
        if failure and not isinstance(failure, HarnessError | ModelError | Waiting):
            raise failure
        return result


class TurnLoop:
    """The steps of one turn."""

    def __init__(self, turn: Turn, features: FeatureHooks, open_calls: OpenCalls, runs: Runs) -> None:
        self._open_calls = open_calls
        self._runs = runs
        self._turn = turn
        self._features = features
        self.output_check = OutputCheck(turn.request.output)
        self._hooks = turn.plugins.hooks
        self._progress = hookspecs.Turn(turn.id, turn.session.id, "")
        """The turn so far, as plugins are shown it."""
        self._fires_turn_hooks = turn.parent is None and turn.request.compact is None
        """`turn_started` and `turn_ended` are not for a child turn, or for a request to compact."""

    @property
    def prompt(self) -> str:
        return self._progress.prompt

    @property
    def answer(self) -> str:
        return self._progress.answer

    def run(self, earlier: RunFile | None) -> Exception | None:
        """Take the request through to its answer. The result is what ended it sooner, if anything did."""
        turn = self._turn
        try:
            with self._time_limit():
                self._close_earlier_calls()
                if turn.request.compact is not None:
                    self._progress = self._progress.replace(
                        answer=compaction.compact(turn, "request", turn.request.compact) or ""
                    )
                elif earlier and earlier.status == "done" and not self._has_models_answer():
                    self._progress = self._progress.replace(answer=earlier.answer)  # a command's or a plugin's
                    self.output_check.correction(earlier.answer, may_retry=False)
                elif turn.conversation.opening(turn.id):  # an earlier attempt stored this turn's prompt
                    self._resume()
                else:
                    self._begin()
        except Interrupted:
            turn.context.cancel.cancel()
        except Exception as error:
            return error
        except BaseException as exit:
            turn.root.context.cancel.cancel_for(exit)
        else:
            return None
        finally:
            with suppress(Exception):  # if this fails, the next turn does it
                if not turn.deferral:  # its calls keep their answers until it is resumed
                    turn.conversation.add(*self._results_for_open_calls(own_run=turn.id))
        return Interrupted("The turn was interrupted.")

    def announce_end(self, status: Status) -> None:
        """The outcome stands, even if a second interrupt cuts these hooks short."""
        if self._fires_turn_hooks:
            context = self._turn.context
            context.cancel.reset()
            with suppress(Interrupted), context.cancel.deferring_exit():
                self._hooks.announce("turn_ended", turn=self._progress.replace(status=status, usage=context.usage))

    def _has_models_answer(self) -> bool:
        conversation = self._turn.conversation
        return bool(conversation.opening(self._turn.id)) and conversation.answer() is not None

    def _close_earlier_calls(self) -> None:
        """Give an error to each call that was left with no result, and withdraw its questions.

        The calls that an earlier attempt at this turn deferred stay open, for `_resume` to run.
        """
        turn, conversation = self._turn, self._turn.conversation
        was_unfinished = bool(conversation.messages) and conversation.answer() is None
        results = self._results_for_open_calls()  # first, since `take_over` overwrites the record of which began
        kept = {call.id for call in turn.deferral.take_over(conversation.open_calls())} if turn.deferral else set()
        conversation.add(*(result for result in results if result.call_id not in kept))
        if was_unfinished:
            for question in self._open_calls.withdraw(turn.session.id, but=kept):
                turn.context.emit(closing(question.replace(answer=None)))

    def _results_for_open_calls(self, own_run: str | None = None) -> list[ToolMessage]:
        turn = self._turn
        return self._open_calls.results(
            turn.session.id, turn.conversation, own_run=own_run, is_concurrent=turn.pipeline.is_concurrent
        )

    def _begin(self) -> None:
        turn, request = self._turn, self._turn.request
        if request.is_empty:
            raise UsageError("The turn ended before its prompt was saved, so there is nothing to continue.")
        unfinished = unfinished_reply(turn, self._runs)
        turn.say(*self._session_started())
        accepted = self._accept_prompt()
        prompt, added, answer = accepted.prompt, [*unfinished, *accepted.context], accepted.answer
        if answer is not None or (answer := self._features.early_answer(turn=turn)) is not None:
            return self._answer_without_model(prompt.text, turn.context.redactor.text(answer))
        if not turn.parent:
            added += (message for messages in self._features.turn_context(turn=turn) for message in messages)
        added += self._turn_started(prompt.text)
        added += [request.output.instruction()] if request.output else []
        turn.update_system_prompt()
        self._steer(turn.steering.earlier)
        if accepted.expanded:
            turn.context.emit(PromptExpanded())
        turn.say(*added, UserMessage(prompt.text, prompt.images, request.source, turn.mark))
        return self._work()

    def _resume(self) -> None:
        """Go on from the last saved step: calls that were deferred, the model's answer, or anything before it.

        The opening hooks fire again, for plugins to set themselves up. What they add is dropped, being stored already.
        """
        conversation = self._turn.conversation
        self._features.turn_resumed(turn=self._turn)
        self._session_started()
        self._turn_started(opening.text if (opening := conversation.opening()) else "")
        if (deferral := self._turn.deferral) and deferral.unstarted:
            self._turn.pipeline.hidden = deferral.hidden
            self._answer_calls(deferral.unstarted, skip_if=self._turn.steering.waiting_from_person)
            if self._is_answered_early() and not self._goes_on():
                return
        if (answer := conversation.answer()) is not None:
            self._progress = self._progress.replace(answer=answer)
            if not self._goes_on():
                return
        self._work()

    def _work(self) -> None:
        """Ask the model and answer its calls, until it has answered and nothing sends it back."""
        cut_replies, runaway = CutReplies(), RunawayDetector()
        while True:
            reply = self._ask_model()
            results = self._answer_calls(reply.message.calls, skip_if=self._turn.steering.waiting)
            if warning := cut_replies.after(reply) or runaway.after(reply.message, results):
                self._turn.update_system_prompt()  # it looks for changes only straight after a step
                self._turn.say(UserMessage(warning, source="harness"))
            elif (not results or self._is_answered_early()) and not self._goes_on():
                return

    def _answer_calls(self, calls: Sequence[ToolCall], skip_if: Callable[[], object]) -> list[ToolMessage]:
        """Only a turn with `defer` leaves any unanswered. It then waits, unless a message has come to skip them."""
        turn, tracker = self._turn, self._turn.deferral or CallTracker()
        results: list[ToolMessage] = []
        while True:
            for result in turn.pipeline.answer(calls[len(results) :], skip_if, tracker):
                turn.conversation.add(result)
                tracker.settle(result.call_id)
                results.append(result)
            if len(results) == len(calls):
                return results
            if turn.steering.close_if_empty() or not skip_if():
                raise Waiting

    def _accept_prompt(self) -> AcceptedPrompt:
        turn, prompt = self._turn, self._turn.request.prompt
        prompt = prompt.replace(text=turn.context.redactor.text(prompt.text))
        if not turn.request.takes_commands or not prompt.text.startswith("/"):
            return AcceptedPrompt(*self._hooks.user_prompt(prompt))
        return SlashCommands(turn.plugins, turn.library).accept(prompt, turn.pipeline)

    def _answer_without_model(self, line: str, answer: str) -> None:
        """A command's exchange is shown like any other, and stays out of what the model remembers."""
        self._progress = self._progress.replace(prompt=line)
        self._turn.context.emit(UserSaid(line))
        self._show_answer(answer)

    def _is_answered_early(self) -> bool:
        if (answer := self._features.early_answer(turn=self._turn)) is not None:
            self._show_answer(answer)
        return answer is not None

    def _show_answer(self, answer: str) -> None:
        self._progress = self._progress.replace(answer=answer)
        if answer:
            self._turn.context.emit(TextDelta(answer))
            self._turn.context.emit(AssistantSaid(answer))
        self.output_check.correction(answer, may_retry=False)  # raises if it does not fit, as no model can mend it

    def _session_started(self) -> list[UserMessage]:
        return [] if self._turn.parent else self._hooks.session_started(self._turn.session)

    def _turn_started(self, prompt: str) -> list[UserMessage]:
        self._progress = self._progress.replace(prompt=prompt)
        added = self._hooks.results("turn_started", turn=self._progress) if self._fires_turn_hooks else ()
        return [UserMessage(context.text, source=plugin_id) for plugin_id, context in added]

    def _ask_model(self) -> ModelReply:
        turn, context = self._turn, self._turn.context
        context.cancel.check()
        turn.update_system_prompt()
        self._steer(turn.steering.waiting())
        reply = ask_model(turn, self._features)
        self._progress = self._progress.replace(answer=reply.message.text, usage=context.usage)
        return reply

    def _goes_on(self) -> bool:
        """Whether there is more to do once the model has answered."""
        steering = self._turn.steering
        if self._steer(steering.waiting()) or self._is_corrected() or self._is_continued():
            return True
        while not steering.close_if_empty():  # a message came during those checks
            if self._steer(steering.waiting()):
                return True
        return False

    def _steer(self, messages: Sequence[SteeringMessage]) -> bool:
        turn = self._turn
        return turn.steering.deliver(
            messages, self._accept_steering, turn.context, turn.say, turn.conversation.messages
        )

    def _accept_steering(self, prompt: Prompt) -> tuple[Prompt, list[UserMessage]]:
        """A message that a `user_prompt` hook answers stays out of the conversation, and the turn goes on."""
        self._features.early_answer(turn=self._turn)  # an earlier wish to end the turn gives way to steering
        accepted = self._hooks.user_prompt(prompt)
        if (answer := self._features.early_answer(turn=self._turn)) is not None:
            raise Stopped(self._turn.context.redactor.text(answer) or "A plugin has taken the message.")
        return accepted

    def _is_corrected(self) -> bool:
        if correction := self.output_check.correction(self.answer):
            self._turn.say(correction)
        return correction is not None

    def _is_continued(self) -> bool:
        wishes = list(self._hooks.results("child_ending" if self._turn.parent else "turn_ending", turn=self._progress))
        if not wishes or self._progress.continuations >= MAX_CONTINUATIONS:
            return False
        self._progress = self._progress.replace(continuations=self._progress.continuations + 1)
        self._turn.say(*(UserMessage(wish.message, source=plugin_id) for plugin_id, wish in wishes))
        return True

    @contextmanager
    def _time_limit(self) -> Iterator[None]:
        if (limit := self._turn.request.timeout) is None:
            yield
            return
        cause = Stopped(f"The turn timed out after {limit:g} s.")
        timer = threading.Timer(limit, self._turn.context.cancel.cancel, [cause])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


def _outcome(failure: Exception | None) -> tuple[Status, str | None]:
    match failure:
        case None:
            return "done", None
        case Waiting():
            return "waiting", None
        case Interrupted():
            return "interrupted", str(failure)
        case Stopped():
            return "stopped", str(failure)
        case HarnessError() | ModelError():
            return "failed", str(failure)
    return "failed", f"Unexpected error: {safe_to_record(failure)}"
