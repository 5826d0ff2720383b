"""The decorators that mark hooks."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

import pluggy

PROJECT = "harness"


hookspec = pluggy.HookspecMarker(PROJECT)
_mark = pluggy.HookimplMarker(PROJECT)


@overload
def hookimpl[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def hookimpl[F: Callable[..., Any]](
    *,
    tools: Sequence[str] | None = None,
    on_error: Literal["refuse", "continue"] = "refuse",
    tryfirst: bool = False,
    trylast: bool = False,
    specname: str | None = None,
) -> Callable[[F], F]: ...
def hookimpl[F: Callable[..., Any]](
    function: F | None = None,
    /,
    *,
    tools: Sequence[str] | None = None,
    on_error: Literal["refuse", "continue"] = "refuse",
    tryfirst: bool = False,
    trylast: bool = False,
    specname: str | None = None,
) -> F | Callable[[F], F]:
    """Mark a function as the hook of the same name, or of `specname`.

    `tools` limits a tool hook to those names, in any letter case, where `*` matches any text; other calls never
    wake the plugin.
    `on_error="continue"` lets the action go ahead when this hook fails, so the hook is not a guard.
    Hooks run `tryfirst` first, then by plugin id, then `trylast`.
    """
    if on_error not in ("refuse", "continue"):
        raise ValueError(f'on_error is "refuse" or "continue", not {on_error!r}')
    names = (tools,) if isinstance(tools, str) else tools if tools is None else tuple(tools)

    def mark(function: F) -> F:
        _mark(function, tryfirst=tryfirst, trylast=trylast, specname=specname and specname.replace(".", "_"))
        getattr(function, f"{PROJECT}_impl").update(tools=names, on_error=on_error)
        return function

    return mark if function is None else mark(function)
