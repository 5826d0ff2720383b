"""A plugin whose code is imported. The same class serves in a worker and, for the host's own plugins, in the host."""

import inspect
import threading
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Mapping
from contextlib import closing
from functools import partial
from types import NoneType
from typing import Any

import msgspec

from harness_core.worker import copies
from harness_core.worker.awaiting import Awaiter
from harness_core.worker.contract import (
    ContractError,
    arguments_of,
    hook_types,
    implementations,
    is_built_in,
    manager_of,
    required_by,
)
from harness_core.worker.json_types import to_json
from harness_core.worker.registration import (
    CallKind,
    CommandInfo,
    HookInfo,
    ProviderInfo,
    Registration,
    SectionInfo,
    SpecInfo,
    ToolInfo,
)
from harness_core.worker.signatures import Signature, inner
from harness_core.worker.tools import FunctionTool, as_result, described
from hookspecs import Account, Context, Host, ModelRequest, SignIn
from hookspecs.registrars import Effect
from hookspecs.specs import REGISTRATION_HOOKS, REWRITING_HOOKS

type Function = Callable[..., Any]
type _Bind = Callable[[dict[str, Any]], dict[str, Any]]
"""Checks JSON arguments, and gives a new dictionary of the function's."""
type _Entry = tuple[Function, frozenset[str], _Bind | None]
"""A registered function, with which of the offered arguments it takes."""

_NAME_RULE = "give it a name of up to 64 letters, digits, '_' and '-'"
_PROVIDER_ARGUMENTS = {"request": ModelRequest, "account": Account, "model": str}
_REGISTERED_BY = {
    **dict.fromkeys(("tool", "check", "available", "preview"), "register_tools"),
    **dict.fromkeys(("model", "describe", "models"), "register_models"),
    "command": "register_commands",
    "section": "register_sections",
}


class PluginCode:
    """An imported plugin, whose hooks, tools, commands, sections and providers are ready to be called.

    If it `is_known`, the caller has its registration already. Then its `register_…` hooks run only when something of
    their kind is called, so `registration` is not whole. Only if it `rewrites` the conversation does a request or a
    reply that it changes in place count.
    """

    def __init__(
        self,
        carriers: Iterable[object],
        ctx: Context,
        awaiter: Awaiter,
        *,
        in_process: bool,
        is_known: bool = False,
        rewrites: bool = False,
    ) -> None:
        self._rewriting = ("tool_call", *REWRITING_HOOKS) if rewrites else ("tool_call",)
        self._copies_deep = rewrites or in_process
        self._awaiter = awaiter
        self._postponed: dict[str | None, list[Callable[[], object]]] = {}
        self._lock = threading.Lock()
        self._registrar = registrar = _Registrar(("ctx", "host") if in_process else ("ctx",), describes=not is_known)
        self._functions = registrar.functions
        for index, (hook, found) in enumerate(implementations(manager_of(carriers))):
            takes = arguments_of(hook, found.function) - (set() if in_process else {"host"})
            if hook not in REGISTRATION_HOOKS:
                registrar.hook(f"{hook}/{index}", hook, found.function, takes, found.opts)
                continue
            offered = {"register": getattr(registrar, hook), "ctx": ctx}
            register = partial(self._run_registration, found.function, {name: offered[name] for name in takes})
            if is_known:
                self._postponed.setdefault(hook, []).append(register)
            else:
                register()
        self.registration = registrar.take()

    def late_tools(self) -> tuple[ToolInfo, ...]:
        """The tools that a kept `register` has added since this was last called."""
        return self._registrar.take().tools if self._registrar.infos else ()

    def invoke(
        self,
        kind: CallKind,
        key: str,
        args: dict[str, Any],
        make_ctx: Callable[[], Context],
        make_host: Callable[[], Host] | None = None,
        emit: Callable[[Any], None] | None = None,
    ) -> Any:
        """Call what was registered under `key`. A provider's chunks go to `emit`."""
        function, takes, bind = self._functions.get((kind, key)) or self._register(kind, key)
        own = bind(args) if bind else {name: args[name] for name in args if name in takes}
        if copied := kind == "hook" and next(filter(own.__contains__, copies.PAYLOADS), None):
            own[copied] = copies.own_copy(args[copied], deep=self._copies_deep)
        ctx = make_ctx() if "ctx" in takes else None
        if ctx:
            own["ctx"] = ctx
        if make_host and "host" in takes:
            own["host"] = make_host()
        try:
            value = self._call(function, own)
            if emit:
                return self._stream(value, emit)
        finally:
            if ctx:
                ctx.save_state()
        if copied and key.startswith(self._rewriting):
            return copies.with_changes(value, args[copied], own[copied])
        if kind == "declared":
            return _as_json(value)
        return as_result(value) if kind == "tool" else value

    def revive(self, kind: CallKind, key: str, args: dict[str, Any]) -> dict[str, Any]:
        """Arguments that came as JSON, in the types that the function expects."""
        if kind not in ("hook", "model", "describe", "models"):
            return args
        types = hook_types(key.partition("/")[0]) if kind == "hook" else _PROVIDER_ARGUMENTS
        return {name: msgspec.convert(value, types[name]) for name, value in args.items()}

    def _run_registration(self, hook: Function, arguments: dict[str, Any]) -> None:
        given = self._call(hook, arguments)
        if any(map(callable, given if isinstance(given, list | tuple | Generator) else [given])):
            raise ContractError(f"What {hook.__name__} returns is not used. Call register(function) for each.")

    def _register(self, kind: CallKind, key: str) -> _Entry:
        """Run the postponed `register_…` hooks until one has registered this."""
        with self._lock:
            waiting = self._postponed.get(_REGISTERED_BY.get(kind), [])
            while waiting and (kind, key) not in self._functions:
                waiting[0]()
                del waiting[0]
        return self._functions[kind, key]

    def _call(self, function: Function, arguments: dict[str, Any]) -> Any:
        value = function(**arguments)
        return self._awaiter.wait(value) if type(value) not in (NoneType, str) and inspect.isawaitable(value) else value

    def _stream(self, chunks: Iterable[Any] | AsyncIterator[Any], emit: Callable[[Any], None]) -> None:
        if isinstance(chunks, AsyncIterator):
            self._awaiter.drain(chunks, emit)
        elif isinstance(chunks, Generator):
            with closing(chunks):  # if `emit` raises, the provider hangs up now and not when it is collected
                for chunk in chunks:
                    emit(chunk)
        else:
            for chunk in [chunks] if isinstance(chunks, str) else chunks:
                emit(chunk)


class _Registrar:
    """Keeps what a plugin registers. Each `register_…` hook is given the method of its name.

    The harness fills in the `supplied` arguments. Unless it `describes` the functions, which is slow, it only makes
    them callable.
    """

    def __init__(self, supplied: tuple[str, ...], *, describes: bool) -> None:
        self._supplied = supplied
        self._describes = describes
        self.functions: dict[tuple[CallKind, str], _Entry] = {}
        self.infos: dict[str, list[Any]] = {}
        """What has been registered since the last `take`, by its field of a `Registration`."""
        self._signatures: dict[object, Signature] = {}

    def take(self) -> Registration:
        infos, self.infos = self.infos, {}
        return Registration(**{field: tuple(each) for field, each in infos.items()})

    def register_tools(
        self,
        function: Function,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        schema: dict[str, Any] | None = None,
        timeout: float | None = None,
        available: Function | None = None,
        preview: Function | None = None,
        **options: Any,
    ) -> None:
        name = name or _name_of(function)
        try:
            tool = FunctionTool(function, schema, self._supplied)
            found = tool.describe() if self._describes else None
        except Exception as error:  # pydantic has errors of its own for a type that it cannot check
            raise ContractError(f"The tool {name} is refused: {error}") from error
        self._add("tool", name, function, tool.signature.hidden, tool.bind)
        self._add("check", name, lambda **checked: None, frozenset(), tool.bind)
        if (available or preview) and "host" not in self._supplied:
            raise ContractError("`available` and `preview` are only for the tools of the harness and the application.")
        if available:
            self._add("available", name, available, self._takes(available))
        if preview:
            self._add("preview", name, preview, Signature(preview, self._supplied).hidden, tool.bind)
        if found:
            said, schema = found
            options |= {"is_conditional": available is not None, "previews": preview is not None}
            arguments = schema.get("properties", ())
            subject = options.setdefault("subject", next(iter(arguments), None))
            if subject and arguments and subject not in arguments:  # no rule's pattern would ever match
                raise ContractError(f"The subject of {name} must be one of its arguments, and {subject!r} is not.")
            self._note("tool", ToolInfo, name, description or said, schema, timeout or 600, **options)

    def register_commands(
        self, function: Function, /, *, name: str | None = None, description: str | None = None
    ) -> None:
        name = (name or _name_of(function)).removeprefix("/")
        self._add("command", name, function, self._takes(function, "args"))
        self._note("command", CommandInfo, name, description or described(function))

    def register_sections(self, content: str | Function, /, *, id: str | None = None, **options: Any) -> None:
        if callable(content):
            self._add("section", id := id or _name_of(content), content, self._takes(content))
        elif not id:
            raise ContractError('A section that is a text needs an id, as in register(text, id="notes").')
        self._note("section", SectionInfo, id, text=None if callable(content) else content, **options)

    def register_models(
        self,
        stream: Function,
        /,
        *,
        name: str,
        describe: Function | None = None,
        models: Function | None = None,
        sign_in: SignIn | None = None,
    ) -> None:
        self._add("model", name, stream, self._takes(stream, "request"))
        if describe:
            self._add("describe", name, describe, self._takes(describe, "model", "account"))
        if models:
            self._add("models", name, models, self._takes(models, "account"))
        self._note("provider", ProviderInfo, name, describe is not None, models is not None, sign_in)

    def register_hooks(self, function: Function, /, *, name: str | None = None, strict: bool = False) -> None:
        name, parameters = name or function.__name__, Signature(function, ("ctx", "host")).parameters
        is_taken = any(spec.name == name for spec in self.infos.get("specs", ()))
        if is_taken or not name.isidentifier() or name.startswith("_"):
            raise ContractError(f"The hook {name!r} is declared twice, or its name is not that of a public function.")
        defaults = {key: each.default for key, each in parameters.items() if each.default is not each.empty}
        self._note("spec", SpecInfo, name, tuple(parameters), _as_json(defaults), strict)

    def hook(self, key: str, hook: str, function: Function, takes: frozenset[str], opts: Mapping[str, Any]) -> None:
        self._add("hook", key, function, takes)
        tools = None if opts.get("tools") is None else tuple(opts["tools"])
        payloads = tuple(sorted(takes.difference(self._supplied)))
        lenient = opts.get("on_error") == "continue"
        info = HookInfo(key, hook, payloads, tools, lenient, opts["tryfirst"], opts["trylast"])
        if not is_built_in(hook):  # only the host knows whether it is another plugin's, or an application's event
            signature = Signature(function, self._supplied)
            self._add("declared", key, function, signature.hidden, signature.bind_some)
            info = info.replace(needs=tuple(name for name in required_by(function) if name not in self._supplied))
        self.infos.setdefault("hooks", []).append(info)

    def _note(self, what: str, kind: type[msgspec.Struct], name: str, /, *fields: Any, **options: Any) -> None:
        """Keep a description. A worker's must fit the host's limits, and here the error can say which does not."""
        if not self._describes:
            return
        try:
            info = kind(name, *fields, **options)
            msgspec.convert(options.get("effect", "none"), Effect)  # with a misspelt one, rules would miss the tool
            if "host" not in self._supplied:
                msgspec.convert(msgspec.to_builtins(info), kind)
        except (TypeError, msgspec.ValidationError) as error:
            reason = _NAME_RULE if str(error).endswith("`$.name`") else error
            raise ContractError(f"The {what} {name!r} is refused: {reason}.") from error
        self.infos.setdefault(f"{what}s", []).append(info)

    def _add(
        self, kind: CallKind, key: str, function: Function, takes: frozenset[str], bind: _Bind | None = None
    ) -> None:
        if (kind, key) in self.functions:
            raise ContractError(f"The {kind} {key!r} is registered twice.")
        self.functions[kind, key] = function, takes, bind

    def _takes(self, function: Function, *own: str) -> frozenset[str]:
        """Reading a signature is slow, and many providers share their functions."""
        if (key := (id(function), own)) not in self._signatures:
            self._signatures[key] = Signature(function, (*own, *self._supplied))
        for name, parameter in self._signatures[key].parameters.items():
            if parameter.default is parameter.empty:
                offered = ", ".join((*own, *self._supplied))
                raise ContractError(f"{_name_of(function)} has an argument {name!r}. It may take {offered}.")
        return self._signatures[key].hidden


def _name_of(function: Function) -> str:
    return getattr(inner(function), "__name__", type(function).__name__)


def _as_json(value: object) -> Any:
    return msgspec.json.decode(to_json(value))
