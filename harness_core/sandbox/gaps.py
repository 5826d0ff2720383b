"""What this system cannot confine, in plain words."""

import sys

from harness_core.worker.confine import landlock, seccomp


def plugin_gaps() -> list[str]:
    """Nothing, where a plugin reaches only what it declared."""
    if sys.platform != "linux":
        return [
            "Plugins are NOT confined on this system, which is not Linux. "
            "Whatever it declares, a plugin can read and change your files, use the network and run programs."
        ]
    gaps = []
    if not (abi := landlock.abi()):
        gaps.append(
            "Files are NOT confined: this kernel has no Landlock (Linux 5.13). "
            "A plugin can read and change all of your files, the harness's secrets and trust among them."
        )
    elif abi < landlock.TRUNCATE_ABI:
        gaps.append("A plugin can empty a file that it may only read: this kernel's Landlock is older than Linux 6.2.")
    if abi < landlock.SIGNAL_ABI:
        gaps.append("A plugin can signal your other processes, the harness too: stopping that takes Linux 6.12.")
    if not seccomp.library():
        gaps.append(
            "The network is NOT confined: libseccomp is missing, or the kernel has no seccomp. "
            "A plugin can use the network and local sockets, and change the modes of your files."
        )
    return gaps
