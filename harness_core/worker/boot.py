"""Starts a clean process: `python -I -S boot.py FOLDERS ROLE WORD…`, where the folders hold the host's packages."""

import gc
import os
import socket
import sys
from importlib.util import find_spec

RESERVED = frozenset({"hookspecs", "pluggy", "msgspec"})
"""What a plugin gets from the host. For anything else outside the standard library, it gets its own version."""


def keep_forkserver(standard: list[str], descriptor: int) -> int:
    """Run it as a child. If that is killed, its workers die with it, and what they had started is ended here."""
    from harness_core.worker.processes import PR_SET_CHILD_SUBREAPER, kill_strays, prctl

    prctl(PR_SET_CHILD_SUBREAPER, 1)
    if pid := os.fork():
        os.close(descriptor)
        os.waitpid(pid, 0)
        kill_strays()
    else:
        forkserver(standard, descriptor)
    return 0


def forkserver(standard: list[str], descriptor: int) -> None:
    gc.disable()  # all that is imported stays
    from harness_core.worker import contract, debugging, forkserver, tools
    from harness_core.worker.confine import entering

    tools.schema_compiler()
    entering.prepare()
    contract.hook_types("tool_gate")  # the first of them takes longest
    sys.path[:] = standard
    sys.path_importer_cache.clear()
    sys.dont_write_bytecode = True
    debugging.prepare()
    find_spec("no such module")  # lists the standard library, which each worker's first import would
    visible = RESERVED | sys.stdlib_module_names | {"__main__"}
    for name in [name for name in sys.modules if name.partition(".")[0] not in visible]:
        del sys.modules[name]
    gc.freeze()
    gc.enable()
    forkserver.ForkServer(socket.socket(fileno=descriptor)).run()


def boot(folders: str, role: str, *words: str) -> int:
    standard = list(sys.path)
    sys.path += folders.split("\n")
    if role == "forkserver":
        return keep_forkserver(standard, int(words[0]))
    from harness_core.worker.confine import reaper

    return reaper.keep_program(list(words)) if role == "program" else reaper.keep_commands(*map(int, words))


if __name__ == "__main__":
    os._exit(boot(*sys.argv[1:]))
