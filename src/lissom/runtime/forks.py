"""Forking while other threads work. A child inherits their locks and half-done imports, but not the threads."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator

from lissom import system

# Handlers run in reverse order before a fork, and a compilation needs these modules' locks in order to end.
import logging  # noqa: F401  # isort: skip
import lissom.codegen.llvm  # noqa: F401  # isort: skip

_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
# A fork that waits holds this, so that new work cannot keep it waiting for ever.
_turnstile = threading.RLock()
_changed = threading.Condition()
_working: set[int] = set()


def lock() -> threading.RLock:
    """A lock that is free in a forked child. What it guards must be whole at every moment."""
    _locks.add(new := threading.RLock())
    return new


@contextlib.contextmanager
def delayed() -> Iterator[None]:
    """Make other threads' forks wait for the end of this block, which must not be nested."""
    try:
        with _turnstile, _changed:
            _working.add(threading.get_ident())
        yield
    finally:
        with _changed:
            _working.discard(threading.get_ident())
            _changed.notify_all()


def _before() -> None:
    _turnstile.acquire()
    _changed.acquire()
    _changed.wait_for(lambda: _working <= {threading.get_ident()})


def _after() -> None:
    _changed.release()
    _turnstile.release()


def _in_child() -> None:
    _after()
    # A thread that was just being handed one of these would own it for ever.
    for held in (_turnstile, _changed, *_locks):
        held._at_fork_reinit()  # type: ignore[attr-defined]


system.at_fork(before=_before, after_in_parent=_after, after_in_child=_in_child)
