"""What this system cannot confine, in plain words."""

import sys

from harness_core.worker.confine import landlock, seccomp


def plugin_gaps() -> list[str]:
    """The ways in which a plugin can reach more than it declared. A system that confines it fully has none."""
    if sys.platform == "darwin":
        return ["Seatbelt confines plugins here, which has never been tested. To try its bounds, run: harness doctor"]
    if sys.platform != "linux":
        return [
            "Plugins are NOT confined on this system. "
            "Whatever it declares, a plugin can read and change your files, use the network and run programs."
        ]
    gaps = []
    if not landlock.abi():
        gaps.append(
            "Files are NOT confined: this kernel has no Landlock (Linux 5.13). "
            "A plugin can read and change all of your files, the harness's secrets and trust among them."
        )
    if not seccomp.library():
        gaps.append(
            "The network is NOT confined: libseccomp is missing, or the kernel has no seccomp. "
            "A plugin can use the network and local sockets, and change the modes of your files."
        )
    return gaps
