"""What a worker leaves for its plugin's author when it hangs, crashes or meets a breakpoint."""

import faulthandler
import signal
import sys

from harness_core.worker.wire import STACK_SIGNAL


def prepare() -> None:
    """`faulthandler` writes every thread's stack even while compiled code holds the interpreter."""
    faulthandler.enable(2)
    signal.signal(STACK_SIGNAL, _print_tasks)
    faulthandler.register(STACK_SIGNAL, 2, chain=True)
    sys.breakpointhook = _pass_breakpoint


def _print_tasks(*_: object) -> None:
    """A coroutine that waits is on no thread's stack."""
    if (asyncio := sys.modules.get("asyncio")) and asyncio._get_running_loop():
        for task in asyncio.all_tasks():
            asyncio.print_call_graph(task, file=sys.stderr)


def _pass_breakpoint(*args: object, **options: object) -> None:
    frame = sys._getframe(1)
    place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    print(f"{place}: a worker cannot stop at breakpoint(). Run: pytest --harness-in-process", file=sys.stderr)
