"""Recorded runs."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from cuelight import _core
from cuelight._arrays import Array
from cuelight._errors import Error
from cuelight._runtimes import Operators, PathName, held_operators, path_bytes, shared_runtime
from cuelight._session import InferenceSession


class TracedModel(NamedTuple):
    name: str
    device: str
    instruction_set: str
    version: str
    threads: int


class TracedRun(NamedTuple):
    model: int
    seconds: float
    inputs: dict[str, Array]
    error: Error | None


class Replay(NamedTuple):
    """It is "incomparable" if either run met a cancel, its deadline or a lack of memory."""

    finding: Literal["same", "different", "incomparable"]
    detail: str
    outputs: list[Array]
    error: Error | None


class Trace:
    """A trace file, as a sequence of its runs. One that is cut off opens, and `early_end` says so."""

    def __init__(self, path: PathName, *, operators: Operators = ()) -> None:
        self._operators = held_operators(operators)
        self._trace = _core.Trace.open(path_bytes(path))
        self._sessions: dict[int, InferenceSession] = {}
        self.models = list(map(TracedModel._make, self._trace.models()))
        self.early_end = self._trace.early_end()

    def __len__(self) -> int:
        return self._trace.run_count()

    def __getitem__(self, run: int) -> TracedRun:
        return TracedRun._make(self._trace.run(range(len(self))[run]))

    def __iter__(self) -> Iterator[TracedRun]:
        return map(self.__getitem__, range(len(self)))

    def session(self, model: int = 0) -> InferenceSession:
        """The model as it was recorded, on as many threads. Its observers see the replays."""
        model = range(len(self.models))[model]
        if model not in self._sessions:
            runtime = shared_runtime({"threads": self.models[model].threads, "operators": self._operators})
            self._sessions.setdefault(
                model, InferenceSession._of(runtime, runtime.load_traced(self._trace, model), self._operators)
            )
        return self._sessions[model]

    def replay(self, run: int) -> Replay:
        """Runs the recorded inputs again, in the recorded order of launches, and compares the bits."""
        session = self.session(self[run].model)
        return Replay._make(session._model.replay(self._trace, range(len(self))[run], session.timeout))
