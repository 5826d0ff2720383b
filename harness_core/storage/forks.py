"""Going on in a child process after `fork`, which copies objects and descriptors but no threads.

A server that loads its application before it forks does this, and so does a tool that uses `multiprocessing`.
"""

import os
from collections.abc import Callable
from types import MethodType
from typing import Any
from weakref import WeakKeyDictionary

_resets: WeakKeyDictionary[object, Callable[..., None]] = WeakKeyDictionary()
_parents: list[dict[str, Any]] = []
"""What the parent's objects held. It stays alive, or a finalizer would clear away what the parent still uses."""
_descriptors: set[int] = set()


def in_each_process(reset: Callable[[], None]) -> None:
    """Call a method that makes its object's locks, threads and connections: now, and again in a forked child."""
    assert isinstance(reset, MethodType)
    _resets[reset.__self__] = reset.__func__
    reset()


def keep_from_children(descriptor: int) -> None:
    """A forked child gets /dev/null in its place, so it holds no lock or connection of ours. End with `release`."""
    _descriptors.add(descriptor)


def release(descriptor: int) -> None:
    """Call this before the descriptor is closed."""
    _descriptors.discard(descriptor)


def _after_fork() -> None:
    if _descriptors:
        nowhere = os.open(os.devnull, os.O_RDWR)
        while _descriptors:
            os.dup2(nowhere, _descriptors.pop(), inheritable=False)
        os.close(nowhere)
    for owner, reset in list(_resets.items()):
        _parents.append(vars(owner).copy())
        reset(owner)


os.register_at_fork(after_in_child=_after_fork)
