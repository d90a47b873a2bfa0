"""Submitted runs. A daemon thread completes their futures, so that no runtime's thread waits for the GIL."""

import itertools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future

from cuelight import _core
from cuelight._arrays import Array
from cuelight._errors import InvalidError

Start = Callable[[_core.Mailbox, int], _core.SubmittedRun]


class _RunFuture(Future[list[Array]]):
    """It is pending until its run ends, so cancel() works until then. The runtime says which came first."""

    def __init__(self) -> None:
        super().__init__()
        self._process = os.getpid()
        self._cancel_run: Callable[[], bool] = lambda: False

    def cancel(self) -> bool:
        if os.getpid() == self._process and self._cancel_run():
            return super().cancel()
        return self.cancelled()

    def _check_process(self) -> None:
        if os.getpid() != self._process and not self.done():
            raise InvalidError("the run was submitted before a fork, and goes on in the parent")

    def result(self, timeout: float | None = None) -> list[Array]:
        self._check_process()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._check_process()
        return super().exception(timeout)


class _Dispatcher:
    def __init__(self) -> None:
        self._mailbox = _core.Mailbox()
        self._run_ids = itertools.count()
        self._lock = threading.Lock()
        self._has_thread = False
        self._runs: dict[int, tuple[_core.SubmittedRun, _RunFuture, object]] = {}

    def submit(self, start: Start, keep: object, future: _RunFuture) -> None:
        runs, run_id = self._runs, next(self._run_ids)
        with self._lock:  # The run may end before it is on the list.
            if not self._has_thread:
                threading.Thread(target=self._deliver_all, name="cuelight callbacks", daemon=True).start()
                self._has_thread = True
            runs[run_id] = (start(self._mailbox, run_id), future, keep)

        def cancel_run() -> bool:
            entry = runs.get(run_id)
            return entry is not None and entry[0].cancel()

        future._cancel_run = cancel_run

    def _deliver_all(self) -> None:
        while True:
            try:
                self._deliver(self._mailbox.take())
            except BaseException as error:  # From a callback, such as SystemExit. Later runs still need this.
                thread = threading.current_thread()
                threading.excepthook(
                    threading.ExceptHookArgs((type(error), error, error.__traceback__, thread))
                )

    def _deliver(self, run_id: int) -> None:
        with self._lock:
            entry = self._runs.pop(run_id, None)  # Ctrl-C may have kept it off the list.
        if entry is None:
            return
        future = entry[1]
        try:
            outcome: list[Array] | Exception = entry[0].outputs()
        except Exception as error:
            outcome = error.with_traceback(None)
        was_cancelled = entry[0].cancel()  # The run has ended, so this only asks.
        del entry  # First, so that whoever has the result finds cuelight idle.
        if was_cancelled:
            Future.cancel(future)  # The thread that cancelled the run may not have come this far.
        if future.set_running_or_notify_cancel():
            future.set_exception(outcome) if isinstance(outcome, Exception) else future.set_result(outcome)


_dispatchers: dict[int, _Dispatcher] = {}  # By process, since a fork leaves the thread behind.


def submit(
    start: Start, keep: object, callback: Callable[[Future[list[Array]]], None] | None = None
) -> Future[list[Array]]:
    """`keep` lives until the run has ended. `callback` is never called on this thread."""
    future = _RunFuture()
    if callback:
        future.add_done_callback(callback)
    process = os.getpid()
    (_dispatchers.get(process) or _dispatchers.setdefault(process, _Dispatcher())).submit(start, keep, future)
    return future
