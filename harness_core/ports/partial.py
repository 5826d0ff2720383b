"""Ports that are plain classes, and have only the methods that their authors need."""

from inspect import getattr_static, iscoroutinefunction
from typing import Any, cast

from harness_core.errors import UsageError
from harness_core.spelling import nearest


def completed[P](port: P, protocol: type, *, needs: tuple[str, ...] = ()) -> P:
    """The port, with the protocol's default for each method that it lacks, as if it were a subclass.

    A default permits, so a method that may only be misspelt is an error and never gets one.
    """
    names = [name for name in vars(protocol) if not name.startswith("_")]
    if port is None or hasattr(type(port), "__getattr__"):  # a proxy may block or fail when asked
        return port
    title = type(port).__name__
    others = [name for name in dir(port) if not name.startswith("_") and name not in names]
    if protocol in type(port).__mro__:
        methods = {name.lower(): name for name in others if _is_method(getattr_static(port, name, None))}
        inherited = [name for name in names if getattr_static(port, name) is vars(protocol)[name]]
        for name in inherited:
            if slip := nearest(name, methods, 0.6 if inherited == names else 0.8):  # or it would do nothing
                fix = f"Rename {methods[slip]} if that is meant to be it, or else define {name} too."
                raise UsageError(f"{title} has a method {methods[slip]}, which is never called, and no {name}.", fix)
    if not (missing := [name for name in names if name not in dir(port)]):
        return port
    for name in missing:
        near = nearest(name, others)
        if near or name in needs or missing == names:
            hint = f"Rename {near} if that is meant to be it, or else define {name} too." if near else None
            raise UsageError(f"{title} is no {protocol.__name__}: it has no method {name}.", hint)
    own: dict[str, Any] = {name: staticmethod(getattr(port, name)) for name in names if name not in missing}
    return cast(P, type(title, (protocol,), own)())


def check_synchronous(*ports: tuple[object, type]) -> None:
    """Each comes with its protocol. Nothing would await an `async` method, so what it was to store would be lost."""
    for port, protocol in ports:
        for name in vars(protocol) if port is not None else ():
            if iscoroutinefunction(getattr(type(port), name, None)):
                raise UsageError(
                    f"{type(port).__name__}.{name} is async, and a port's methods are called from a thread.",
                    "Make it a plain method. To reach an event loop from it, use asyncio.run_coroutine_threadsafe.",
                )


def _is_method(attribute: object) -> bool:
    return callable(attribute) or isinstance(attribute, classmethod)
