"""The observers that environment variables attach to every session of a program."""

import itertools
import os
import re
import signal
import sys
import threading
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from cuelight import _core
from cuelight._errors import Error, InvalidError
from cuelight._observers import Observer, read_summary
from cuelight._runtimes import path_bytes

if TYPE_CHECKING:
    from cuelight._session import InferenceSession

_VARIABLES = ("CHECK_OVERFLOW", "DUMP", "PROFILE", "RECORD", "RECORD_FAILURES")
_OFF, _ON = ("", "0", "false", "no", "off"), ("1", "true", "yes", "on")
_SIGTERM_SECONDS = 2.0  # For each observer, whose runs may still be in flight.
_LONGEST_NAME = 100  # Of a model, in a file's name, which may have 255 bytes.
_session_numbers = itertools.count(1)
_observed: "weakref.WeakKeyDictionary[InferenceSession, _Observation]" = weakref.WeakKeyDictionary()


def _given() -> dict[str, str]:
    values = {name: os.environ.get(f"CUELIGHT_{name}", "").strip() for name in _VARIABLES}
    return {name: value for name, value in values.items() if value.lower() not in _OFF}


def _settings() -> dict[str, str]:
    """Paths are absolute, as a forked child may have another working folder."""
    settings = _given()
    if (check := settings.get("CHECK_OVERFLOW", "1")).lower() not in (*_ON, "fast"):
        raise InvalidError(f"CUELIGHT_CHECK_OVERFLOW must be 0, 1 or fast, not {check!r}")
    return {
        name: value.lower() if name == "CHECK_OVERFLOW" else os.path.abspath(os.path.expanduser(value))
        for name, value in settings.items()
    }


def _tell(text: str) -> None:
    print(f"cuelight: {text}", file=sys.stderr, flush=True)


class _Observation:
    """One session's observers in one process. They end with the session, or else with the process."""

    def __init__(self, session: "InferenceSession", model: _core.Model, settings: dict[str, str]) -> None:
        from multiprocessing import util  # It is slow to import, and few programs are observed.

        self.settings = settings
        stem = Path(session._model_path).stem if session._model_path else model.name()
        name = re.sub(r"[^\w-]", "_", stem, flags=re.ASCII)[:_LONGEST_NAME]
        self._name = f"{name}-{os.getpid()}-{next(_session_numbers)}"
        self._label = session._model_path or self._name
        self._observers: list[tuple[Observer[Any], Path | None]] = []
        self._process = os.getpid()
        for variable, value in settings.items():
            try:
                self._observers.append(self._attach(model, variable, value))
            except (OSError, Error) as error:
                if not (variable == "DUMP" and os.path.isfile(value)):
                    raise InvalidError(f"CUELIGHT_{variable}: {error}") from None
                # The configuration may name the nodes of another of the program's models.
                _tell(f"{self._label} is not dumped: {error}")
        # The children of multiprocessing skip atexit, and drop the finalizers from before their start.
        util.Finalize(session, self.close, exitpriority=0)
        util.register_after_fork(
            session, lambda alive: util.Finalize(alive, self.close, exitpriority=0) and None
        )

    def _attach(self, model: _core.Model, variable: str, value: str) -> tuple[Observer[Any], Path | None]:
        if variable == "CHECK_OVERFLOW":
            return Observer(model.check_overflow(value == "fast", f"cuelight: {self._label}"), len), None
        if variable == "DUMP" and value.lower().endswith(".json"):
            return Observer(model.dump(path_bytes(value), True), read_summary), None
        os.makedirs(value, exist_ok=True)
        if variable == "DUMP":
            return Observer(model.dump(path_bytes(Path(value, self._name)), False), read_summary), None
        if variable == "PROFILE":
            path = Path(value, f"{self._name}.json")
            return Observer(model.profile(path_bytes(path)), len), path
        only_failures = variable == "RECORD_FAILURES"
        path = Path(value, f"{self._name}{'-failures' * only_failures}.trace")
        return Observer(model.record(path_bytes(path), only_failures, 0), bool), path

    def close(self, seconds: float | None = None) -> None:
        observers, self._observers = self._observers, []
        for observer, path in observers if self._process == os.getpid() else ():
            try:
                observer._close(seconds)
                written = path or getattr(observer.result, "folder", None)
            except Error as error:
                _tell(f"{self._label}: {error}")
                continue
            if written and written.exists():
                _tell(f"{self._label}: wrote {written}")


class _InheritedModel:
    """Stands for a session's model in a forked child, which gets observers only if it uses the session."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session, self._model = weakref.ref(session), session._model
        if isinstance(inherited := cast(object, self._model), _InheritedModel):
            self._model = inherited._model
        self._lock = threading.Lock()

    def __getattr__(self, name: str) -> object:
        session = self._session()
        with self._lock:  # No thread may run before the observers are there.
            if session is not None and cast(object, session._model) is self:
                _observed[session] = _Observation(session, self._model, _observed[session].settings)
                session._model = self._model
        return getattr(self._model, name)


def _finish_and_end(number: int, _frame: object) -> None:
    for observation in list(_observed.values()):
        observation.close(_SIGTERM_SECONDS)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def finish_observers_on_sigterm() -> None:
    """Unless the program handles it. Servers that do so raise it again once they have stopped."""
    is_free = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    )
    if is_free and _given():
        signal.signal(signal.SIGTERM, _finish_and_end)


def observe_as_environment_says(session: "InferenceSession") -> None:
    if settings := _settings():
        _observed[session] = _Observation(session, session._model, settings)
        finish_observers_on_sigterm()


def _observe_in_child() -> None:
    for session in list(_observed):
        session._model = cast(_core.Model, _InheritedModel(session))


os.register_at_fork(after_in_child=_observe_in_child)
