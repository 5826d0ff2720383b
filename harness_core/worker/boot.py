"""Starts a clean process: `python -I -S boot.py FOLDERS ROLE WORD…`, where the folders hold the host's packages."""

import gc
import os
import signal
import sys


def run_forkserver(standard: list[str], descriptor: int) -> int:
    """Run it as a child. If that is killed, its workers die with it, and what they had started is ended here."""
    from harness_core.worker.processes import PR_SET_CHILD_SUBREAPER, kill_strays, prctl

    prctl(PR_SET_CHILD_SUBREAPER, 1)
    if pid := os.fork():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.close(descriptor)
        os.waitpid(pid, 0)
        kill_strays()
    else:
        gc.disable()  # all that is imported stays
        from harness_core.worker import forkserver

        forkserver.main(standard, descriptor)
    return 0


def boot(folders: str, role: str, *words: str) -> int:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # the host may ignore or block signals, and that is inherited
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    standard = list(sys.path)
    sys.path += folders.split("\n")
    if role == "forkserver":
        return run_forkserver(standard, int(words[0]))
    gc.disable()  # all that is imported stays
    from harness_core.worker.confine import reaper

    gc.freeze()
    gc.enable()
    return reaper.supervise_program(list(words)) if role == "program" else reaper.supervise_commands(*map(int, words))


if __name__ == "__main__":
    os._exit(boot(*sys.argv[1:]))
