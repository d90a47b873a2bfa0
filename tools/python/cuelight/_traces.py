"""Recorded runs."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, Unpack

from cuelight import _core
from cuelight._arrays import Array
from cuelight._diagnoses import Comparison, Reduction, Replays, Upcast, read_comparison
from cuelight._errors import Error, InvalidError
from cuelight._other_runtimes import differs_in, loader_for
from cuelight._runtimes import (
    ModelOptions,
    Operators,
    PathName,
    held_operators,
    model_settings,
    path_bytes,
    shared_runtime,
)
from cuelight._session import InferenceSession

_TOLERANCE = 1e-4  # As the command's.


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

    def replay_all(self, *, pace: float = 0, **options: Unpack[ModelOptions]) -> Replays:
        """Here or on workers. With a pace, the runs keep their recorded times and overlap, so much faster."""
        runtime, _, settings, _ = self._side(None, options)
        return Replays._make(_core.replay_all(runtime, self._trace, settings, pace))

    def compare(
        self,
        against: PathName | None = None,
        *,
        runtime: Any = None,
        tolerance: float = _TOLERANCE,
        **options: Unpack[ModelOptions],
    ) -> Comparison:
        """With another model, or this one under these options. `runtime` may be the module onnxruntime."""
        other = self._side(against, options, runtime and loader_for(runtime))
        return read_comparison(_core.compare(self._runtime(options), self._trace, other, tolerance))

    def reduce(
        self,
        folder: PathName,
        *,
        check_overflow: bool = False,
        against: PathName | Literal[True] | None = None,
        runtime: Any = None,
        test: Callable[[Path], bool] | None = None,
        run: int | None = None,
        tolerance: float = _TOLERANCE,
        **options: Unpack[ModelOptions],
    ) -> Reduction:
        """Writes the fewest nodes that show a run's error, or the failure that a keyword names.

        `against` is another model, or True for this one under the options. With `runtime`, the failure is a
        difference from that. `test` gets the folder of a case, and says whether that still shows it.
        """
        if runtime is not None:
            if test or against or check_overflow:
                raise InvalidError("only one failure can be kept, and `runtime` names one already")
            test = differs_in(runtime, tolerance)
            if run is None:
                run = self.compare(runtime=runtime, tolerance=tolerance, **options).worst_run
            if run is None:
                raise InvalidError(f"no output differs by more than the tolerance of {tolerance}")
        subject = self._side(None if against is True else against, options)
        shows = test and (lambda case: bool(test(Path(case))))
        failure = check_overflow, against is not None, shows, tolerance, run and range(len(self))[run]
        return Reduction._make(
            _core.reduce(self._runtime(options), self._trace, subject, failure, path_bytes(folder))
        )

    def upcast(self, path: PathName) -> Upcast:
        """Writes the model as ONNX, with those nodes in float32 that overflow in float16 on these runs."""
        return Upcast._make(_core.upcast(self._runtime({}), self._trace, path_bytes(path)))

    def report(self, path: PathName) -> None:
        """Writes an HTML page about the runs, the costliest nodes, their values and the first bad node."""
        _core.write_report(self._runtime({}), self._trace, path_bytes(path))

    def _runtime(self, options: ModelOptions) -> _core.Runtime:
        return shared_runtime({"threads": options.get("threads"), "operators": self._operators})

    def _side(
        self, model: PathName | None, options: ModelOptions, load: object = None
    ) -> tuple[_core.Runtime, bytes, dict[str, object], object]:
        settings = model_settings(options)
        runtime = shared_runtime({"operators": self._operators, **options})
        return runtime, b"" if model is None else path_bytes(model), settings, load
