"""Where the `harness` command starts."""

import atexit
import gc
import os
import sys


def main() -> None:
    gc.set_threshold(300_000)  # imports make little garbage, and with the MCP SDK nearly this many objects
    if not sys.flags.safe_path:  # every import would look there first, and under `-m` it is a stranger's checkout
        del sys.path[0]
    sys.path[:] = filter(_is_installed, sys.path)
    status: list[int] = []
    if not atexit._ncallbacks():  # an earlier handler, such as a tracing agent's, would come after ours
        atexit.register(_leave, status)
    try:
        from harness_core.cli import main as command
    except KeyboardInterrupt:
        sys.exit(130)
    status.append(command.main())
    sys.exit(status[0])


def _is_installed(entry: str) -> bool:
    """PYTHONPATH or an editable install may name a project, where a sandboxed command could leave a module for us.

    Packages on PYTHONPATH count only if we were installed among them, as by Nix or Spack.
    """
    ours, standard = os.path.dirname(os.path.dirname(__file__)), os.path.dirname(os.__file__)
    if not entry.endswith(("/site-packages", "/dist-packages")):
        return entry in (ours, standard) or entry.endswith("/lib-dynload")
    given = list(map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    return entry not in given or entry.startswith(f"{sys.prefix}/lib") or (ours in given and "-packages" in ours)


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
