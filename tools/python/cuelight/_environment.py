"""The observers that environment variables attach to every session of a program."""

import itertools
import os
import re
import sys
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from cuelight import _core
from cuelight._errors import Error, InvalidError
from cuelight._observers import Observer

if TYPE_CHECKING:
    from cuelight._session import InferenceSession

_VARIABLES = ("CHECK_OVERFLOW", "DUMP", "PROFILE", "RECORD", "RECORD_FAILURES")
_LONGEST_NAME = 100  # Of a model, in a file's name, which may have 255 bytes.
_session_numbers = itertools.count(1)
_observed: "weakref.WeakKeyDictionary[InferenceSession, _Observation]" = weakref.WeakKeyDictionary()


def _settings() -> dict[str, str]:
    given = {name: os.environ.get(f"CUELIGHT_{name}", "").strip() for name in _VARIABLES}
    settings = {name: value for name, value in given.items() if value not in ("", "0")}
    if settings.get("CHECK_OVERFLOW", "1") not in ("1", "fast"):
        raise InvalidError(
            f"CUELIGHT_CHECK_OVERFLOW must be 0, 1 or fast, not {settings['CHECK_OVERFLOW']!r}"
        )
    return settings


def _tell(text: str) -> None:
    print(f"cuelight: {text}", file=sys.stderr, flush=True)


class _Observation:
    """One session's observers in one process. They end with the session, or else with the process."""

    def __init__(self, session: "InferenceSession", settings: dict[str, str]) -> None:
        from multiprocessing import util  # It is slow to import, and few programs are observed.

        self.settings = settings
        stem = Path(session._model_path).stem if session._model_path else session._model.name()
        name = re.sub(r"[^\w-]", "_", stem, flags=re.ASCII)[:_LONGEST_NAME]
        self._name = f"{name}-{os.getpid()}-{next(_session_numbers)}"
        self._label = session._model_path or self._name
        self._observers: list[tuple[Observer[Any], Path | None]] = []
        self._process = os.getpid()
        for variable, value in settings.items():
            try:
                self._observers.append(self._attach(session, variable, value))
            except (OSError, Error) as error:
                raise InvalidError(f"CUELIGHT_{variable}: {error}") from None
        # The children of multiprocessing skip atexit, and drop the finalizers from before their start.
        util.Finalize(session, self.close, exitpriority=0)
        util.register_after_fork(
            session, lambda alive: util.Finalize(alive, self.close, exitpriority=0) and None
        )

    def _attach(
        self, session: "InferenceSession", variable: str, value: str
    ) -> tuple[Observer[Any], Path | None]:
        if variable == "CHECK_OVERFLOW":
            return Observer(
                session._model.check_overflow(value == "fast", f"cuelight: {self._label}"), len
            ), None
        given = Path(value).expanduser().absolute()
        if variable == "DUMP" and given.suffix.lower() == ".json":
            return session.dump_by(given), None
        given.mkdir(parents=True, exist_ok=True)
        if variable == "DUMP":
            return session.dump(given / self._name), None
        if variable == "PROFILE":
            path = given / f"{self._name}.json"
            return session.profile(path), path
        only_failures = variable == "RECORD_FAILURES"
        path = given / f"{self._name}{'-failures' * only_failures}.trace"
        return session.record(path, only_failures=only_failures), path

    def close(self) -> None:
        observers, self._observers = self._observers, []
        for observer, path in observers if self._process == os.getpid() else ():
            try:
                observer.close()
            except Error as error:
                _tell(f"{self._label}: {error}")
                continue
            written = path or getattr(observer.result, "folder", None)
            if written and written.exists():
                _tell(f"{self._label}: wrote {written}")


class _InheritedModel:
    """Stands for a session's model in a forked child, which gets observers only if it uses the session."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session, self._model = weakref.ref(session), session._model

    def __getattr__(self, name: str) -> object:
        session = self._session()
        if session is not None and cast(object, session._model) is self:
            session._model = self._model
            _observed[session] = _Observation(session, _observed[session].settings)
        return getattr(self._model, name)


def observe_as_environment_says(session: "InferenceSession") -> None:
    if settings := _settings():
        _observed[session] = _Observation(session, settings)


def _observe_in_child() -> None:
    for session in list(_observed):
        if not isinstance(cast(object, session._model), _InheritedModel):
            session._model = cast(_core.Model, _InheritedModel(session))


os.register_at_fork(after_in_child=_observe_in_child)
