"""Where the `harness` command starts."""

import atexit
import gc
import os
import sys


def main() -> None:
    gc.set_threshold(200_000)  # start-up makes many objects and little garbage, from its first import on
    if not sys.flags.safe_path:  # every import would look there first, and under `-m` it is a stranger's checkout
        del sys.path[0]
    sys.path[:] = [entry for entry in sys.path if not _is_in_project(entry)]
    status: list[int] = []
    if not atexit._ncallbacks():  # an earlier handler, such as a tracing agent's, would come after ours
        atexit.register(_leave, status)
    try:
        from harness_core.cli import main as command
    except KeyboardInterrupt:
        sys.exit(130)
    status.append(command.main())
    sys.exit(status[0])


def _is_in_project(entry: str) -> bool:
    """PYTHONPATH or an editable install may name it, and a sandboxed command could leave a module there for us."""
    if f"{entry}/".startswith((f"{sys.prefix}/", f"{sys.base_prefix}/")) or __file__.startswith(f"{entry}/harness_"):
        return False
    named = (word.partition("=")[2] if word.startswith("--") else word for word in sys.argv[1:])  # as by `--dir`
    try:
        folders = [os.path.join(os.path.realpath(folder), "") for folder in (".", *named) if os.path.isdir(folder)]
    except FileNotFoundError:
        return False
    home = os.path.join(os.path.realpath(os.path.expanduser("~")), "")
    projects = tuple(folder for folder in folders if not home.startswith(folder))
    return any(f"{way}/".startswith(projects) for way in (entry, os.path.realpath(entry)))


def _leave(status: list[int]) -> None:
    """Threads have ended and handlers have run. Taking the modules apart would add a twentieth to a short command."""
    if status:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        except OSError, ValueError:  # the interpreter would complain of it again, and exit with 120
            os._exit(status[0] or 1)
        os._exit(status[0])


if __name__ == "__main__":
    main()
