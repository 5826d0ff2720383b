"""`tools.…`: tools that run in the program at the other end of `harness serve`."""

import builtins
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import msgspec

from harness_core.agent.tools.tool import ApplicationTools
from harness_core.agent.turn import RunningTurns
from harness_core.api.table import method
from harness_core.errors import NotFound, Refused, UsageError
from harness_core.worker.registration import Few, Name, Text
from harness_core.worker.tools import schema_compiler
from hookspecs import Session, ToolError, ToolResult
from hookspecs.frozen import Frozen
from hookspecs.registrars import Effect

_Ask = Callable[..., Any]
"""Takes the parameters of `tools.call`, the type of its result, the turn's interrupt and a time limit."""


class HostTool(Frozen, frozen=True, forbid_unknown_fields=True):
    """A tool asks for approval if its `effect` is to write, execute or use the network."""

    name: Name
    description: Text
    schema: dict[str, Any] = msgspec.field(default_factory=lambda: {"type": "object", "properties": {}})
    effect: Effect = "none"
    subject: str | None = None
    timeout: Annotated[float, msgspec.Meta(gt=0, le=86_400)] = 600
    concurrent: bool = False


class ToolsMethods:
    def __init__(self, application_tools: ApplicationTools, running: RunningTurns) -> None:
        self._running = running
        self._tools: dict[str, tuple[HostTool, _Ask]] = {}
        application_tools.add(self._functions)

    @method
    def register(self, tools: Annotated[Sequence[HostTool], Few], on_call: _Ask | None = None) -> builtins.list[str]:
        """Offer the host's tools from the next turn, each in place of any namesake. The result names all it has."""
        if on_call is None:
            raise Refused("No host is there to run these tools.", "Run: harness serve --host-tools")
        if len(added := {tool.name: (_checked(tool), on_call) for tool in tools}) < len(tools):
            raise UsageError("Two of the tools have the same name.")
        self._tools = self._tools | added
        return [*self._tools]

    @method
    def unregister(self, names: Sequence[str]) -> builtins.list[str]:
        """Stop offering these tools from the next turn. The result names those that are left."""
        for name in set(names) - self._tools.keys():
            raise NotFound.among("host tool", name, self._tools)
        self._tools = {name: entry for name, entry in self._tools.items() if name not in names}
        return [*self._tools]

    def _functions(self, session: Session) -> builtins.list[Callable[..., Any]]:
        return [self._function(session, tool, ask) for tool, ask in self._tools.values()]

    def _function(self, session: Session, tool: HostTool, ask: _Ask) -> Callable[..., Any]:
        def call(**args: Any) -> Any:  # it takes neither `ctx` nor `host`, which an argument may be named
            if (turn := self._running.in_session(session.id)) is None:
                raise Refused("This works only inside a turn.")
            params = {"name": tool.name, "args": args, "session": session, "runId": turn.id}
            return _result(ask(params, Any, turn.context.cancel, tool.timeout))

        options = {name: value for name, value in msgspec.structs.asdict(tool).items() if value is not None}
        vars(call)["tool_options"] = options
        return call


def _checked(tool: HostTool) -> HostTool:
    properties = tool.schema.get("properties", {})
    if tool.schema.get("type") != "object" or not isinstance(properties, dict):
        raise UsageError(f'The schema of {tool.name} must be {{"type": "object", "properties": {{…}}}}.')
    if tool.subject is not None and tool.subject not in properties:
        raise UsageError(f"The subject of {tool.name} must be one of its properties.")
    try:
        schema_compiler()(tool.schema)
    except Exception as error:  # the compiler lets through whatever a malformed schema makes it raise
        raise UsageError(f"The schema of {tool.name} is not valid: {error}") from error
    return tool


def _result(value: Any) -> Any:
    """An object with only the fields of a `ToolResult` is one. Any other JSON is shown to the model as it is."""
    if not (isinstance(value, dict) and "text" in value and value.keys() <= {"text", "images", "isError"}):
        return value
    try:
        return msgspec.convert(value, ToolResult)
    except msgspec.ValidationError as error:
        raise ToolError(f"The tool ran, but the host's result is wrong: {error}.") from error
