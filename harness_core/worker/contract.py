"""Finding a plugin's hooks, and what `hookspecs.specs` says of them."""

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping
from functools import cache, reduce
from importlib import import_module
from types import FunctionType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any

import pluggy

from harness_core.worker.signatures import parameters_of
from hookspecs import ApplicationEvent, Context, Host, specs
from hookspecs.markers import PROJECT

RESERVED = frozenset({"hookspecs", "pluggy", "msgspec"})
"""What a plugin gets from the host. For anything else outside the standard library, it gets its own version."""


class ContractError(Exception):
    """A plugin does not keep to the contract. The message is all that its author needs."""


@cache
def hook_types(hook: str) -> dict[str, Any]:
    """The types of a hook's arguments, and under "return" of its result."""
    if not is_built_in(hook):
        return {"event": ApplicationEvent, "ctx": Context, "host": Host, "return": type(None)}
    return typing.get_type_hints(getattr(specs, hook))


def is_built_in(hook: str) -> bool:
    return hasattr(getattr(specs, hook, None), f"{PROJECT}_spec")


class QuickManager(pluggy.PluginManager):
    """A `PluginManager` that reads plain functions' marks itself, since pluggy's look at an attribute is slow."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        if name[:2] == "__" == name[-2:]:
            return None
        value = stored_attribute(plugin, name)
        if type(value) is FunctionType:
            options: pluggy.HookimplOpts | None = vars(value).get(f"{self.project_name}_impl")
            return options
        may_be_hook = isinstance(value, FunctionType | staticmethod | classmethod | MethodType | MemberDescriptorType)
        return super().parse_hookimpl_opts(plugin, name) if may_be_hook else None

    def parse_hookspec_opts(self, module_or_class: Any, name: str) -> pluggy.HookspecOpts | None:
        return None if name[:2] == "__" == name[-2:] else super().parse_hookspec_opts(module_or_class, name)


def stored_attribute(carrier: object, name: str) -> object:
    """As it is stored, so that no property runs."""
    for stored in (getattr(carrier, "__dict__", {}), vars(type(carrier))):
        if name in stored:
            return stored[name]
    return inspect.getattr_static(carrier, name, None)


def resolve(entry: str) -> object:
    """Import `module` or `module:attribute`."""
    module, _, attribute = entry.partition(":")
    return reduce(getattr, filter(None, attribute.split(".")), import_module(module))


def carrier_of(found: object, arguments: Mapping[str, Any]) -> object:
    """What pluggy can find hooks on: a class is made, and a lone function is given a home."""
    if isinstance(found, type):
        return found(**arguments)
    return SimpleNamespace(**{found.__name__: found}) if inspect.isfunction(found) else found


def manager_of(carriers: Iterable[object]) -> pluggy.PluginManager:
    manager = QuickManager(PROJECT)
    for index, carrier in enumerate(carriers):
        manager.register(carrier, str(index))
    return manager


def implementations(manager: pluggy.PluginManager) -> list[tuple[str, pluggy.HookImpl]]:
    """Each hook that pluggy has found, with its name."""
    callers = sorted(vars(manager.hook).items())
    return [(name.replace(".", "_"), found) for name, caller in callers for found in caller.get_hookimpls()]


def arguments_of(hook: str, function: Callable[..., object]) -> frozenset[str]:
    """The hook's arguments that the function takes. pluggy overlooks keyword-only ones."""
    parameters = parameters_of(function)
    offered = frozenset(hook_types(hook)) - {"return"}
    is_open = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return offered if is_open else offered.intersection(parameters)


def required_by(function: Callable[..., object]) -> list[str]:
    parameters = parameters_of(function).values()
    return [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
