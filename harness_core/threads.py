"""Work on a thread of its own."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context


def in_thread[T](work: Callable[[], T], name: str) -> Future[T]:
    """Unlike a pool's thread, this one is never waited for to start, and cannot hold up the process's exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=[run], name=name, daemon=True).start()
    return future
