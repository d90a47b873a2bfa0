"""Fetches state tensors from their workers before a fork, so that the child has their values."""

import os
import threading
import weakref

from cuelight import _core

# A fork must not hang on a long run or a silent worker. A gigabit link moves 500 MB in this time.
_WAIT_LIMIT_SECONDS = 5.0


class _Forking(threading.local):
    holds: tuple[_core.Hold | None, ...] = ()


_forking = _Forking()
_on_workers: weakref.WeakKeyDictionary[_core.StateTensor, _core.Runtime] = weakref.WeakKeyDictionary()


def fetch_before_forks(state: _core.StateTensor, runtime: _core.Runtime) -> None:
    _on_workers[state] = runtime


def _hold() -> None:
    states: dict[_core.Runtime, list[_core.StateTensor]] = {}
    for reference in _on_workers.keyrefs():  # A list of its own, as other threads may add to the dictionary.
        if state := reference():
            states.setdefault(_on_workers[state], []).append(state)
    _forking.holds = tuple(
        runtime.hold(its_states, _WAIT_LIMIT_SECONDS) for runtime, its_states in states.items()
    )


def _release() -> None:
    _forking.holds = ()


os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_release)
