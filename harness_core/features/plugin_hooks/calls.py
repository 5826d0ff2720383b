"""One call of a declared hook: its arguments, each implementation in turn, and what a failure or a circle does."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import Any

import msgspec

from harness_core.errors import NotFound, PluginError, Refused, UsageError
from harness_core.host.active import ActivePlugins
from harness_core.host.loaded_plugin import Crash, LoadedPlugin
from harness_core.host.workers.deadline import seconds_left
from harness_core.plugins.plugin import Plugin, normalised
from harness_core.run_events import PluginFailed
from harness_core.storage.text import MAX_DEPTH, is_too_deep
from harness_core.worker.registration import HookInfo, SpecInfo

_JSON: Any = dict | list | str | int | float | bool | None
_LONGEST_CHAIN = 16
_SHARE = 0.8
"""Of its caller's time that is left, an implementation gets this much, so that one that hangs is killed alone."""


class Chain(msgspec.Struct):
    """The calls that wait for each other, outermost first: each hook, and who called it."""

    callers: dict[str, str] = {}
    circle: str | None = None
    """Once there is one, every call of the chain fails with it, even if a plugin in between has caught it."""

    def check(self) -> None:
        if self.circle:
            raise Refused(self.circle)


_chain: ContextVar[Chain | None] = ContextVar("chain of hooks", default=None)


@contextmanager
def chained(caller: Plugin, hook: str) -> Iterator[Chain]:
    chain = _chain.get() or Chain()
    if hook in chain.callers or len(chain.callers) >= _LONGEST_CHAIN:
        steps = ", ".join(f"{id} calls {name}" for name, id in (*chain.callers.items(), (hook, caller.id)))
        chain.circle = f"The hooks call each other {'in a circle' if hook in chain.callers else 'too deeply'}: {steps}."
    chain.check()
    chain.callers[hook] = caller.id
    try:
        with _chain.set(chain):
            yield chain
    finally:
        del chain.callers[hook]


def results(plugins: ActivePlugins, hook: str, positional: list[Any], named: dict[str, Any], chain: Chain) -> list[Any]:
    specs = {spec.name: (spec, loaded.plugin.id) for loaded in plugins.plugins for spec in loaded.registration.specs}
    if hook not in specs:
        raise NotFound.among("hook", hook, specs, "A plugin that is attached here must declare it in register_hooks.")
    spec, owner = specs[hook]
    for absent in plugins.left_out if spec.strict else ():
        if owner in map(normalised, absent.description.extends):
            raise PluginError(f"{absent.id} extends {owner}, and is not running. Run: harness plugins show {absent.id}")
    args, found = _bound(spec, positional, named), []
    for loaded, info in plugins.hooks.listeners(hook):
        try:
            found.append(_result(loaded, info, args))
        except PluginError as error:
            chain.check()
            cause = "raised an exception" if isinstance(error, Crash) else str(error)  # its text may be private
            id = loaded.plugin.id
            message = f"{id}: its {hook} hook {cause}. Run: harness plugins show {id}"
            loaded.context.emit(PluginFailed(message, id))
            if spec.strict and not info.lenient:
                raise PluginError(message) from error
        chain.check()
    return [result for result in found if result is not None]


def _result(loaded: LoadedPlugin, info: HookInfo, args: dict[str, Any]) -> Any:
    def check(value: Any) -> Any:
        if is_too_deep({"value": value}):
            raise PluginError(f"returned a value that nests more than {MAX_DEPTH} deep")
        return loaded.context.redactor.json(value)

    limit = min(loaded.hook_timeout, round(seconds_left() * _SHARE, 2) or 0.01)
    own_copy = args if loaded.plugin.third_party else deepcopy(args)
    return loaded.invoke("declared", info.key, own_copy, _JSON, limit, check=check)


def _bound(spec: SpecInfo, positional: list[Any], named: dict[str, Any]) -> dict[str, Any]:
    given = dict(zip(spec.parameters, positional, strict=False))
    args = spec.defaults | given | named
    if len(given) < len(positional) or given.keys() & named.keys() or args.keys() != set(spec.parameters):
        words = ", ".join([*("…" for _ in positional), *(f"{name}=…" for name in named)])[:200]
        raise UsageError(f"{spec.name}({', '.join(spec.parameters)}) cannot be called as {spec.name}({words}).")
    return args
