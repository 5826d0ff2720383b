"""What a turn is made of, and how it is built. `loop.py` has what it then does."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import msgspec

from harness_core.agent.conversation import ContextUsage, Conversation
from harness_core.agent.deferral import Deferral
from harness_core.agent.model_requests import ModelRequests
from harness_core.agent.prompt.compiler import Compiler
from harness_core.agent.prompt.library import Library
from harness_core.agent.prompt.system import SystemPrompt
from harness_core.agent.questions import Questions
from harness_core.agent.record import EventStream, save_shared
from harness_core.agent.request import TurnRequest
from harness_core.agent.slash_commands import is_plugin_command
from harness_core.agent.steering import Steering
from harness_core.agent.tools.approvals import Approvals
from harness_core.agent.tools.deny_rules import repository_rules
from harness_core.agent.tools.gate import Gate, ModeRules, SessionRules
from harness_core.agent.tools.hidden_results import visible_result
from harness_core.agent.tools.pipeline import ToolPipeline, ToolRouter
from harness_core.agent.tools.tool import ApplicationTools, Tool, offered
from harness_core.agent.tools.unknown_names import UnknownNames
from harness_core.cancel import CancelToken
from harness_core.errors import Conflict, Refused
from harness_core.host import long_results
from harness_core.host.active import ActivePlugins
from harness_core.host.call_context import CallContext, SessionResources, UsageMeter
from harness_core.host.features import FeatureHooks
from harness_core.host.guarded_files import why_unwritable
from harness_core.host.plugin_host import PluginHost
from harness_core.host.tracer import Tracer
from harness_core.models.model import Model
from harness_core.models.models import Models
from harness_core.ports.descriptors import ProductName
from harness_core.ports.policy import ToolPolicy
from harness_core.run_events import ContextNotice, UserSaid
from harness_core.storage.forks import in_each_process
from harness_core.storage.names import new_id
from harness_core.storage.roots import Roots
from hookspecs import Session, Usage, UserMessage
from hookspecs.messages import TurnMark


class Turn(msgspec.Struct, frozen=True, eq=False, weakref=True):
    """One prompt on its way to an answer, with all that it needs for that. It is built once, and never changed.

    Each turn leaves one run, which is its record and has its id.
    """

    id: str
    request: TurnRequest
    session: Session
    context: CallContext
    """What goes with every call into a plugin: the caller, the cancel token, the usage and a way to emit events."""
    events: EventStream
    plugins: ActivePlugins
    model: Model
    requests: ModelRequests
    """The one way to ask a model: past the hooks."""
    pipeline: ToolPipeline
    """The tools, and the one way to call them: past the hooks and the gate."""
    library: Library
    """The skills, prompts, rules and agents that reach the caller."""
    system_prompt: SystemPrompt
    conversation: Conversation
    context_usage: ContextUsage
    steering: Steering
    deferral: Deferral | None
    """With `defer`, what lets the turn end at a question and go on later."""
    parent: Turn | None
    """The turn that delegated, in a child turn."""

    @property
    def mark(self) -> TurnMark:
        return TurnMark(self.id, self.request.caller.agent_id, self.request.caller.user_id)

    @property
    def root(self) -> Turn:
        """The session's own turn: this one, or that which it was delegated from."""
        return self.parent.root if self.parent else self

    def size(self) -> int:
        """The tokens that a request would now have."""
        return self.context_usage.size(self.system_prompt.system, self.pipeline.schemas)

    def say(self, *messages: UserMessage) -> None:
        """Redact messages, store them, and tell the listeners."""
        messages = tuple(message.replace(text=self.context.redactor.text(message.text)) for message in messages)
        self.conversation.add(*messages)
        for message in messages:
            said = UserSaid(message.text, message.source, len(message.images))
            self.context.emit(said.replace(piped=True) if self.request.piped and message.turn else said)

    def update_system_prompt(self) -> None:
        """A session's system prompt never changes, so a section that has is told to the model as a message."""
        self.say(*self.system_prompt.updates(self.conversation.messages, self.pipeline.schemas))


class TurnBuilder:
    """Builds turns. If building raises, as it does when a guard cannot load, the turn has left no record."""

    def __init__(
        self,
        roots: Roots,
        host: PluginHost,
        models: Models,
        application_tools: ApplicationTools,
        policy: ToolPolicy,
        approvals: Approvals,
        questions: Questions,
        features: FeatureHooks,
        product_name: ProductName,
    ) -> None:
        self._roots = roots
        self._host = host
        self._models = models
        self._application_tools = application_tools
        self._policy = policy
        self._approvals = approvals
        self._questions = questions
        self._features = features
        self._product_name = product_name

    def top_level(
        self,
        id: str,
        request: TurnRequest,
        cancel: CancelToken,
        resources: SessionResources,
        conversation: Conversation,
        steering: Steering,
        *,
        spent: Usage,
        context_tokens: int,
    ) -> Turn:
        """A turn of the session's own. `spent` is what earlier attempts at it have cost."""
        events = EventStream()
        context = CallContext(
            resources,
            request.caller,
            request.cwd,
            request.session_id,
            id,
            interactive=request.interactive and not request.unattended,
            unattended=request.unattended,
            cancel=cancel,
            meter=UsageMeter(spent, max_requests=request.max_requests),
            emit=events.emit,
            dirs=request.dirs,
            bare=request.bare,
            defers=request.defer,
            deps=request.deps,
            tracer=self._features.tracer(request=request, resources=resources) or Tracer(),
        )
        request = request.replace(cwd=self._features.working_folder(request=request, context=context) or request.cwd)
        session = Session(request.session_id, str(request.cwd), request.caller, bool(conversation.messages))
        of_repository = repository_rules(None if request.bare else request.cwd)
        rules = SessionRules(session, self._approvals, request.allow, request.deny, of_repository)
        context = context.replace(cwd=request.cwd, denials=rules.denials)
        own = self._application_tools.plugins(session)
        plugins = self._host.active_plugins(context, own, request.plugins, is_turn=True)
        self._features.prepare_turn(session=session, context=context)
        return self._build(id, request, rules, context, events, plugins, conversation, steering, context_tokens, None)

    def child(self, parent: Turn, request: TurnRequest, cancel: CancelToken) -> Turn:
        """A turn with the very plugins that its parent has, and a conversation of its own that is never stored."""
        self._host.check_required(parent.plugins)
        id, events = new_id(), EventStream()
        context = parent.context.for_child(id, cancel, events.emit)
        plugins, conversation = parent.plugins.within(context), Conversation(None, request.session_id)
        # A stranger reads its child's answer, and has not been trusted with what the person says.
        is_ours = any(one.plugin.id == request.source and not one.plugin.third_party for one in plugins.plugins)
        steering = parent.steering.for_child(steered=is_ours and request.tools != ())
        inherited = parent.pipeline.gate.rules.of_repository.replace(notices=())
        rules = SessionRules(parent.session, self._approvals, request.allow, request.deny, inherited)
        return self._build(id, request, rules, context, events, plugins, conversation, steering, 0, parent)

    def _build(
        self,
        id: str,
        request: TurnRequest,
        rules: SessionRules,
        context: CallContext,
        events: EventStream,
        plugins: ActivePlugins,
        conversation: Conversation,
        steering: Steering,
        context_tokens: int,
        parent: Turn | None,
    ) -> Turn:
        roots, session = self._roots, rules.session
        model = self._models.open(
            request.model,
            plugins,
            context,
            account_id=request.account_id,
            permissions=request.permissions,
            optional=request.takes_commands and is_plugin_command(request.prompt.text, plugins),
        )
        if request.prompt.images or request.requires_image_input:
            model.require_sight()

        compiler = Compiler(roots, self._product_name, plugins, context, rules.of_repository.notices)
        library = Library(plugins, roots, context, compiler.notify)
        system_prompt = SystemPrompt(
            compiler,
            request.launch and request.launch.redacted(context.redactor.text),
            request.system and context.redactor.text(request.system),
            kept=None if parent else roots.session_folder(session.id) / "prompt.json",
            record=roots.run_folder(id) / "context.json",
            save=partial(save_shared, roots),
        )

        pipeline = self._pipeline(request, rules, context, plugins, model, compiler, library)
        deferral = None
        if context.defers:
            deferral = Deferral(self._features.deferral_store(), request, context, plugins.hooks)
            deferral.check_tools(pipeline.tools, pipeline.router.names())
        requests = ModelRequests(model, self._models, plugins, context)
        usage = ContextUsage(model, conversation, context_tokens, rewrites=requests.rewrites)
        return Turn(
            id,
            request,
            session,
            context,
            events,
            plugins,
            model,
            requests,
            pipeline,
            library,
            system_prompt,
            conversation,
            usage,
            steering,
            deferral,
            parent,
        )

    def _pipeline(
        self,
        request: TurnRequest,
        rules: SessionRules,
        context: CallContext,
        plugins: ActivePlugins,
        model: Model,
        compiler: Compiler,
        library: Library,
    ) -> ToolPipeline:
        roots = self._roots
        router, tools = tools_for(self._features, request, rules.session, context, plugins)
        names = UnknownNames(rules, request.gated, plugins, router)
        if not context.parent:
            names.check(lambda message: context.emit(ContextNotice(message)))
        gate = Gate(
            plugins.hooks,
            self._policy,
            rules,
            free_to_read=lambda path: long_results.is_kept_output(path, roots, context) or library.holds(path),
            ask=partial(self._questions.reply, context, plugins.hooks) if context.can_ask else None,
            mode=self._features.mode_rules(context=context) or ModeRules(),
            why_unwritable=partial(why_unwritable, roots, context.folders),
            doubt=names.doubt,
        )
        return ToolPipeline(
            tools,
            router,
            gate,
            context,
            shorten=partial(long_results.shorten, roots=roots, context=context),
            legible=model.legible,
            without_hidden=partial(
                visible_result,
                context=context,
                instructs=lambda path: path in compiler.files or library.instructs(path),
            ),
            on_success=partial(self._features.tool_succeeded, context=context),
        )


def tools_for(
    features: FeatureHooks, request: TurnRequest, session: Session, context: CallContext, plugins: ActivePlugins
) -> tuple[ToolRouter, dict[str, Tool]]:
    """The tools that a request is offered, once the features have had their say. Previews share this."""
    tools = offered(plugins, request.tools, request.gated, bare=request.bare)
    router = features.tool_router(request=request, session=session, context=context, plugins=plugins) or ToolRouter()
    features.adjust_tools(session=session, context=context, plugins=plugins, router=router, tools=tools)
    return router, tools


class RunningTurns:
    """The turns at work in this process, children too. A tool or a hook finds its own here, by `ctx.run_id`."""

    def __init__(self) -> None:
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._reserved: dict[str, object] = {}
        self._turns: dict[str | None, Turn] = {}

    def find(self, run_id: str | None) -> Turn | None:
        return self._turns.get(run_id)

    def get(self, run_id: str | None) -> Turn:
        if (turn := self.find(run_id)) is None:
            raise Refused("The turn has not begun." if run_id in self else "This works only inside a turn.")
        return turn

    def in_session(self, session_id: str) -> Turn | None:
        """The session's top-level turn."""
        turns = self._turns.copy().values()
        return next((turn for turn in turns if turn.session.id == session_id and not turn.parent), None)

    def __contains__(self, run_id: object) -> bool:
        """Whether a turn with this id is at work, or is being built."""
        return run_id in self._turns or run_id in self._reserved

    @contextmanager
    def reserving(self, run_id: str) -> Iterator[None]:
        if self._reserved.setdefault(run_id, mine := object()) is not mine:
            raise Conflict(f"The run id {run_id} is taken.")
        try:
            yield
        finally:
            del self._reserved[run_id]

    @contextmanager
    def running(self, turn: Turn) -> Iterator[None]:
        self._turns[turn.id] = turn
        try:
            yield
        finally:
            del self._turns[turn.id]
