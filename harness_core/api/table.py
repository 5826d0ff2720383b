"""The method table. Each operation is one typed function, which Python, `harness call` and every `--json` share."""

import inspect
import os
import re
from annotationlib import Format, get_annotations
from collections.abc import Callable, Coroutine, Mapping
from functools import cache
from typing import Any, Concatenate, Protocol, cast, overload

import msgspec

from harness_core.api.discovery import additions, group_class, groups
from harness_core.errors import NotFound, UsageError, not_unicode
from harness_core.spelling import with_choices
from harness_core.storage.text import MAX_DEPTH, is_too_deep
from harness_core.worker.signatures import Signature


class Awaited:
    """Marks a group of `AsyncHarness`, for type checkers."""


class Method[**P, R](Protocol):
    """How type checkers see a method: as it is written, or as a coroutine function in a group that is `Awaited`."""

    @overload
    def __get__(self, group: Awaited, owner: type, /) -> Callable[P, Coroutine[Any, Any, R]]: ...
    @overload
    def __get__(self, group: object, owner: type, /) -> Callable[P, R]: ...


def method[**P, R](function: Callable[Concatenate[Any, P], R]) -> Method[P, R]:
    """Put a function in the table. Only Python can pass its `cancel`, `deps`, `output` and callbacks, `on_…`."""
    vars(function)["in_table"] = True
    return cast("Method[P, R]", function)


def check_lists(**given: object) -> None:
    """A text is a sequence too, and `deny="bash"` would deny the tools b, a, s and h."""
    for name, value in given.items():
        if isinstance(value, str | os.PathLike):
            raise UsageError(f"The argument {name} must be a list.")


def methods_of(group: str) -> dict[str, Callable[..., Any]]:
    """A group's functions by their names in JSON: `skills.set_enabled` is "skills.setEnabled"."""
    return dict(item for kind in (group_class(group), *additions(group)) for item in _methods_in(kind, group).items())


@cache
def function_of(name: str) -> Callable[..., Any]:
    """What features add to a group is imported only if the group's own class lacks the method."""
    group = name.partition(".")[0]
    found = group in groups() and (_methods_in(group_class(group), group).get(name) or methods_of(group).get(name))
    if not found:
        raise NotFound.among("method", name, all_methods(), "Run: harness call harness.methods")
    return found


@cache
def _methods_in(kind: type, group: str) -> dict[str, Callable[..., Any]]:
    functions = (found for _, found in inspect.getmembers(kind) if hasattr(found, "in_table"))
    return {f"{group}.{_camel(function.__name__)}": function for function in functions}


def all_methods() -> dict[str, Callable[..., Any]]:
    return {name: function for group in sorted(groups()) for name, function in methods_of(group).items()}


@cache
def signature_of(function: Callable[..., Any]) -> Signature:
    names = get_annotations(function, format=Format.FORWARDREF)
    callbacks = [name for name in names if name.startswith("on_") or name in ("cancel", "deps", "output")]
    return Signature(function, ("self", *callbacks), "camel")


def call(harness: object, name: str, params: Mapping[str, Any], **callbacks: Any) -> Any:
    """Run a method with JSON in and out. It is given those of the `callbacks` that it takes."""
    return to_json(perform(harness, name, params, callbacks))


def perform(harness: object, name: str, params: Mapping[str, Any], callbacks: Mapping[str, Any]) -> Any:
    """The same with the method's own result, for a caller that encodes it."""
    group, function = name.partition(".")[0], function_of(name)
    if params and is_too_deep(params):
        raise UsageError(f"The parameters of {name} nest more than {MAX_DEPTH} deep.")
    signature = signature_of(function)
    try:
        arguments = signature.bind(_with_either_id(params, signature) if group == "plugins" else params)
    except msgspec.ValidationError as error:
        raise UsageError(f"Wrong parameters for {name}: {with_choices(str(error), signature.schema())}") from error
    except UnicodeEncodeError as error:
        raise not_unicode(error) from error
    for taken in signature.hidden.intersection(callbacks):
        arguments[taken] = callbacks[taken]
    try:
        return getattr(getattr(harness, group), function.__name__)(**arguments)
    except UnicodeEncodeError as error:
        raise not_unicode(error) from error


def to_json(value: object) -> Any:
    return _listed(msgspec.to_builtins(value, enc_hook=os.fspath))


def _listed(value: Any) -> Any:
    """msgspec keeps tuples, which no list equals."""
    if isinstance(value, dict):
        return {key: item if isinstance(item, str) else _listed(item) for key, item in value.items()}
    return [_listed(item) for item in value] if isinstance(value, list | tuple) else value


def _with_either_id(params: Mapping[str, Any], signature: Signature) -> Mapping[str, Any]:
    """The methods that also switch contributions say `id` and the others `pluginId`, which nobody need remember."""
    own, other = ("id", "pluginId") if "id" in signature.parameters else ("pluginId", "id")
    if own in params or signature.parameters.keys().isdisjoint(("id", "plugin_id")):
        return params
    return {own if name == other else name: value for name, value in params.items()}


def _camel(name: str) -> str:
    return re.sub(r"_(\w)", lambda match: match[1].upper(), name.rstrip("_"))
