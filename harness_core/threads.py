"""Work on a thread of its own."""

import _thread
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context


def in_thread[T](work: Callable[[], T], name: str) -> Future[T]:
    """Unlike a pool's thread, this one waits for no other work, and cannot hold up the process's exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    def start(thread: threading.Thread) -> None:
        try:
            thread.start()
        except RuntimeError as error:  # the system has no more threads
            future.set_exception(error)

    # `Thread.start` waits for the thread to begin, which under load takes seconds, so another thread calls it.
    _thread.start_new_thread(start, (threading.Thread(target=copy_context().run, args=[run], name=name, daemon=True),))
    return future
