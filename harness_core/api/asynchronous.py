"""`Harness` for asyncio: the same methods, each run in a thread."""

import asyncio
import inspect
import threading
from annotationlib import Format
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, lru_cache, partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, Self

from harness_core.agent.questions import LOOP_THREAD
from harness_core.api import discovery, table
from harness_core.api.harness import Harness
from harness_core.api.streams import TurnStream
from harness_core.cancel import CancelToken
from harness_core.errors import Refused
from harness_core.run_events import Listener, RunEvent
from harness_core.threads import in_thread
from hookspecs import Session

if TYPE_CHECKING:
    from harness_core.api.typed import AsyncGroups
else:
    AsyncGroups = object

_KEPT_TOOLS = 128
_ANSWERING = {"on_paste", "on_call"}
"""The callbacks whose result a method waits for."""
_CALLERS_LOOP: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("loop", default=None)


def _signed_as[**P](
    model: Callable[Concatenate[Any, P], None],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, P], None]]:
    return wraps(model, assigned=(), updated=())


class AsyncHarness(AsyncGroups):
    """Takes the arguments of `Harness`, which is its `sync`. Await any method, as in `await harness.plugins.list()`."""

    @_signed_as(Harness.__init__)
    def __init__(self, *args: Any, **options: Any) -> None:
        self.sync: Harness = Harness(*args, **options)

    async def call(self, method: str, params: dict[str, Any] | None = None) -> Any:
        """Run a method by name, with camelCase JSON in and out."""
        work = partial(table.call, self.sync, method, params or {})
        return await (_cancellable(work) if _takes_cancel(table.function_of(method)) else _in_thread(work))

    async def close(self) -> None:
        await _in_thread(self.sync.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _group(self, name: str) -> Any:
        if name not in discovery.groups():
            raise AttributeError(f"'AsyncHarness' object has no attribute {name!r}")
        return {"sessions": _Sessions, "runs": _Runs, "apps": _Apps}.get(name, _Group)(self.sync, name)

    if not TYPE_CHECKING:
        __getattr__ = _group


class _Group:
    def __init__(self, harness: Harness, name: str) -> None:
        self._harness = harness
        self._name = name

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        function = getattr(discovery.class_with(self._name, name), name)

        @wraps(function)
        async def adapted(*args: Any, **options: Any) -> Any:
            def work(**given: Any) -> Any:
                return getattr(getattr(self._harness, self._name), name)(*args, **(bridged | given))

            if name.startswith("on_"):  # it keeps its one argument, a callback
                args, bridged = (_Relay(*args, *options.values()),), dict[str, Any]()
                return await _in_thread(work)
            async with _Callbacks(options) as bridged:
                return await (
                    _cancellable(work, options.get("cancel")) if _takes_cancel(function) else _in_thread(work)
                )

        return adapted


class _Sessions(_Group):
    def stream(self, prompt: str = "", *, on_event: Listener | None = None, **options: Any) -> TurnStream:
        with _CALLERS_LOOP.set(loop := asyncio.get_running_loop()):
            return self._harness.sessions.stream(prompt, on_event=on_event and _on(loop, on_event), **options)

    def provide(self, provider: Callable[[Session], Any]) -> None:
        """Tools that are `async def` run on the event loop that calls this, where their connections live.

        With none, as at the top of a module, or once it has closed, they run on the loop that awaits their turn.
        Nothing awaits a turn that a plugin starts, so that has the loop of the last.
        """
        own, on_loop = _running_loop(), lru_cache(_KEPT_TOOLS)(_on)  # the same tools stay loaded
        last = None

        def provided(session: Session) -> list[Callable[..., Any]]:
            nonlocal last
            last = _CALLERS_LOOP.get() or (last if last and last.is_running() and not _running_loop() else None)
            loop = own if own and not own.is_closed() else last
            return [on_loop(loop, tool) for tool in on_loop(loop, provider)(session)]

        self._harness.sessions.provide(provided)


class _Apps(_Group):
    async def expose(self, name: str, tools: Iterable[Callable[..., Any]], **options: Any) -> Any:
        on_loop = [_on(asyncio.get_running_loop(), tool) for tool in tools]
        return await _in_thread(lambda: self._harness.apps.expose(name, on_loop, **options))


class _Runs(_Group):
    async def listen(
        self, session_id: str, cursor: str | None = None, *, user_id: str | None = None
    ) -> AsyncIterator[RunEvent]:
        feed = await _in_thread(lambda: self._harness.runs.listen(session_id, cursor, user_id=user_id))
        with feed:
            while events := await _in_thread(partial(feed.take, float("inf"))):
                for event in events:
                    yield event

    def subscribe(self, on_event: Listener, session_id: str | None = None) -> Callable[[], None]:
        relay = _Relay(on_event)
        remove = self._harness.runs.subscribe(relay, session_id)

        def stop() -> None:
            remove()
            relay.end()

        return stop


class _Relay:
    """Calls a callback on the event loop, in order, awaiting it if need be. The caller never waits for it."""

    def __init__(self, callback: Callable[..., Any]) -> None:
        self._callback = callback
        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[tuple[Any, ...] | None] = asyncio.Queue()
        self.task = self._loop.create_task(self._deliver())

    def __call__(self, *args: Any) -> None:
        self._put(args)

    def end(self) -> None:
        self._put(None)

    def _put(self, args: tuple[Any, ...] | None) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._queue.put_nowait, args)

    async def _deliver(self) -> None:
        while (args := await self._queue.get()) is not None:
            try:
                if inspect.isawaitable(result := self._callback(*args)):
                    await result
            except Exception as error:
                self._loop.call_exception_handler({"message": "A harness callback failed", "exception": error})


class _Callbacks:
    """A call's options with each `on_…` on the loop. The block ends once all that they were told is delivered."""

    def __init__(self, options: dict[str, Any]) -> None:
        callbacks = {name: value for name, value in options.items() if name.startswith("on_") and value}
        asked = {name: _on(asyncio.get_running_loop(), callbacks[name]) for name in callbacks.keys() & _ANSWERING}
        self._relays = {name: _Relay(value) for name, value in callbacks.items() if name not in asked}
        self._options = options | asked | self._relays

    async def __aenter__(self) -> dict[str, Any]:
        return self._options

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for relay in self._relays.values():
            if kind is asyncio.CancelledError:
                relay.task.cancel()
            else:
                relay.end()
        await asyncio.gather(*(relay.task for relay in self._relays.values()), return_exceptions=True)


@cache
def _takes_cancel(function: Callable[..., Any]) -> bool:
    return "cancel" in inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


async def _cancellable[T](work: Callable[..., T], given: CancelToken | None = None) -> T:
    """Cancelling this interrupts the work, and waits until it has ended."""
    with (given or CancelToken()).child() as cancel:
        future = _in_thread(partial(work, cancel=cancel))
        try:
            await asyncio.wait([future])  # `shield` would log the work's `Interrupted` as an error
        except asyncio.CancelledError:
            cancel.cancel()
            future.add_done_callback(asyncio.Future.exception)  # or a second cancellation would get it logged
            await asyncio.wait([future])
            raise
        return future.result()


def _in_thread[T](work: Callable[[], T]) -> asyncio.Future[T]:
    """A thread of its own: in a pool, turns that wait for answers could leave no thread for the answers."""
    with _CALLERS_LOOP.set(asyncio.get_running_loop()):
        return asyncio.wrap_future(in_thread(work, "harness"))


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None


def _on(loop: asyncio.AbstractEventLoop | None, function: Callable[..., Any]) -> Callable[..., Any]:
    """The function for a turn's thread to call. An interrupt cancels a tool that is `async def`."""
    if loop is None or not inspect.iscoroutinefunction(function):
        return function
    if isinstance(function, partial):
        again = partial(_on(loop, function.func), *function.args, **function.keywords)
        vars(again).update({key: value for key, value in vars(function).items() if key != "__wrapped__"})
        return again
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    takes_host = "host" in signature.parameters

    async def on_loop(*args: Any, **options: Any) -> Any:
        with LOOP_THREAD.set(threading.current_thread()):
            return await function(*args, **options)

    @wraps(function)
    def bridged(*args: Any, **options: Any) -> Any:
        if _running_loop() is loop:
            raise Refused("The event loop is waiting for this turn.", "Start it with: await asyncio.to_thread(…)")
        host = options.get("host") if takes_host else options.pop("host", None)
        if loop.is_closed():  # the host awaits it on a loop of its own
            return function(*args, **options)
        future = asyncio.run_coroutine_threadsafe(on_loop(*args, **options), loop)
        if host is None:
            return future.result()
        try:
            with host.on_interrupt(future.cancel):
                return future.result()
        finally:
            future.cancel()  # if the interrupt came first, the block was never entered

    if not takes_host:
        added = inspect.Parameter("host", inspect.Parameter.KEYWORD_ONLY)
        parameters = sorted([*signature.parameters.values(), added], key=lambda parameter: parameter.kind)
        vars(bridged)["__signature__"] = signature.replace(parameters=parameters)
    return bridged
