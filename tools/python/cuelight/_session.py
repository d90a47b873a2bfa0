"""A loaded model."""

import difflib
import functools
import os
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from datetime import datetime
from typing import Any, NamedTuple, NoReturn, Self, TypeVar, Unpack, cast

from cuelight import _core, _futures, _installed
from cuelight._arrays import Array
from cuelight._compatible import GraphOptimizationLevel, RunOptions, SessionOptions
from cuelight._defaults import defaults
from cuelight._descriptions import ModelMetadata, NodeArg, model_metadata, node_arg, output_args
from cuelight._environment import observe_as_environment_says
from cuelight._errors import BindingError, Error, InvalidError, UnsupportedError, UnsupportedModelError
from cuelight._io_binding import IOBinding
from cuelight._observers import (
    DumpSummary,
    Observer,
    Overflow,
    StepCost,
    WatchPort,
    read_overflows,
    read_summary,
)
from cuelight._ort_values import OrtValue
from cuelight._providers import CUDA_PROVIDER, ProviderOptions, Providers, choose_device, providers_of
from cuelight._runtimes import (
    Bytes,
    Feed,
    ModelOptions,
    ModelSource,
    Operators,
    PathName,
    States,
    bind_states,
    held_operators,
    model_settings,
    path_bytes,
    shared_runtime,
    source_of,
)
from cuelight._states import StateSet, core_set

UserData = TypeVar("UserData")


class Node(NamedTuple):
    op: str
    opset: int
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class Part(NamedTuple):
    """The piece of a model that one worker holds."""

    worker: str
    nodes: int
    first_node: str
    last_node: str
    weight_bytes: int


class MemoryUse(NamedTuple):
    """Of packed weights and arenas."""

    bytes: int
    peak_bytes: int


class _RefusedModel:
    """ONNX Runtime's tools make a session only to write its optimized model, so only a use is to fail."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __getattr__(self, _name: str) -> NoReturn:
        raise UnsupportedModelError(self._reason)


def _checked(options: SessionOptions | None) -> SessionOptions:
    if options is not None and not isinstance(options, SessionOptions):
        raise TypeError(
            f"sess_options is a {type(options).__module__}.{type(options).__name__}, whose contents cuelight "
            "cannot read; make it with cuelight.SessionOptions, or after cuelight.patch_onnxruntime()"
        )
    return options or SessionOptions()


def _drop_unknown(options: dict[str, object]) -> None:
    """ONNX Runtime ignores them, and programs pass their own through."""
    known = ModelOptions.__optional_keys__ | {"timeout", "states"}
    for name in options.keys() - known:
        del options[name]
        for meant in difflib.get_close_matches(name, known, 1, 0.85):
            warnings.warn(f"the keyword {name!r} is ignored; did you mean {meant!r}?", stacklevel=3)


class InferenceSession:
    """An ONNX model or a plan, from a path or from bytes. Any number of threads may run it at once.

    `timeout` is for each run, in seconds. `states` maps an input to the output that feeds it in the next run,
    and its first value or another session's StateTensor.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        *,
        timeout: float | None = None,
        states: States | None = None,
        disabled_optimizers: Iterable[str] | None = None,
        **options: Unpack[ModelOptions],
    ) -> None:
        given = _checked(sess_options)
        _drop_unknown(cast(dict[str, object], options))
        source = source_of(path_or_bytes)
        if given.optimized_model_filepath:
            _installed.write_optimized_model(path_or_bytes, given, disabled_optimizers or ())
        threads = given.intra_op_num_threads if given.use_per_session_threads else defaults.shared_threads
        options.setdefault("threads", max(threads, 0))
        options.setdefault(
            "fuse", int(given.graph_optimization_level) > GraphOptimizationLevel.ORT_ENABLE_BASIC
        )
        options["external_data"] = {**given._external_data, **(options.get("external_data") or {})}
        if defaults.seed is not None:
            options.setdefault("seed", defaults.seed)
        self._operators = options["operators"] = held_operators(options.get("operators"))
        tried = []  # Keeps the runtime of a GPU, which is slow to open.
        if not options.get("device"):
            options["device"] = choose_device(
                providers,
                provider_options,
                lambda device: tried.append(
                    shared_runtime({**options, "device": device}, given.log_severity_level)
                ),
            )
        settings = model_settings(options) | {
            "initializers": list(given._initializers.items()),
            "sizes_by_symbol": dict(given._sizes_by_symbol),
            "sizes_by_denotation": dict(given._sizes_by_denotation),
        }
        runtime = shared_runtime(options, given.log_severity_level)
        bindings = bind_states(runtime, states)
        self.timeout = timeout
        self.states = {name: state for name, _, state in bindings}
        # Programs read these two of ONNX Runtime's sessions. The bytes are kept only for such programs.
        self._model_path = None if isinstance(path_or_bytes, Bytes) else os.fsdecode(path_or_bytes)
        self._model_bytes = path_or_bytes if self._model_path is None and defaults.is_patched else None
        try:
            model = runtime.load(source, settings | {"states": bindings})
        except UnsupportedError as error:
            if not (given.optimized_model_filepath and _installed.can_optimize()):
                raise
            self._model = cast(_core.Model, _RefusedModel(str(error)))
            return
        self._adopt(runtime, model, given)
        observe_as_environment_says(self)

    def _adopt(self, runtime: _core.Runtime, model: _core.Model, options: SessionOptions) -> None:
        for name, member in vars(InferenceSession).items():
            if isinstance(member, functools.cached_property):  # Programs call __init__ again to reload.
                vars(self).pop(name, None)
        self._runtime = runtime
        self._model = model
        self._sess_options = options
        self._profile: tuple[Observer[list[StepCost]], str, int] | None = None
        self._profile_start = 0
        if options.enable_profiling:
            path = f"{options.profile_file_prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
            self._profile, self._profile_start = (self.profile(path), path, os.getpid()), time.time_ns()

    @classmethod
    def _of(cls, runtime: _core.Runtime, model: _core.Model, operators: Operators) -> Self:
        session = cls.__new__(cls)
        session._operators = held_operators(operators)
        session._adopt(runtime, model, SessionOptions())
        session._model_path = session._model_bytes = None
        session.timeout, session.states = None, {}
        return session

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        run_options: RunOptions | None = None,
        *,
        states: StateSet | None = None,
    ) -> list[Array]:
        """The named outputs, or all. Inputs are read in place, so no thread may write to them meanwhile."""
        if run_options is None and states is None:
            return self._model.run(output_names, input_feed, None, self.timeout, None)
        return self._model.run(output_names, input_feed, *self._run_settings(run_options, states))

    def submit(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        run_options: RunOptions | None = None,
        *,
        states: StateSet | None = None,
    ) -> Future[list[Array]]:
        """Like run(), but returns at once. A run whose future's cancel() returns True changes no state."""
        settings = self._run_settings(run_options, states)
        return _futures.submit(lambda *to: self._model.submit(output_names, input_feed, *settings, *to), self)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        callback: Callable[[list[Array], UserData, str], object],
        user_data: UserData,
        run_options: RunOptions | None = None,
        *,
        states: StateSet | None = None,
    ) -> None:
        """Like submit(), and then calls callback(outputs, user_data, error), where no error is ""."""

        def tell(done: Future[list[Array]]) -> None:
            error = done.exception()
            callback([] if error else done.result(), user_data, str(error or ""))

        settings = self._run_settings(run_options, states)
        _futures.submit(lambda *to: self._model.submit(output_names, input_feed, *settings, *to), self, tell)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
        *,
        states: StateSet | None = None,
    ) -> list[OrtValue]:
        """Like run(). Nothing is copied."""
        feed = {name: value._held for name, value in input_dict_ort_values.items()}
        return list(
            map(OrtValue, self._model.run(output_names, feed, *self._run_settings(run_options, states)))
        )

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self,
        iobinding: IOBinding,
        run_options: RunOptions | None = None,
        *,
        states: StateSet | None = None,
    ) -> None:
        if iobinding._session is not self:
            raise BindingError("the binding belongs to another session")
        iobinding._run(*self._run_settings(run_options, states))

    def make_states(self) -> StateSet:
        """A new conversation, which a run takes as `states` in place of the session's own."""
        return StateSet(self._runtime, self.states, self._runtime.make_states(self._model))

    def _run_settings(
        self, options: RunOptions | None, states: StateSet | None
    ) -> tuple[_core.StopFlag | None, float | None, _core.StateSet | None]:
        if options is None:
            return None, self.timeout, core_set(states)
        return options._stop, self.timeout if options.timeout is None else options.timeout, core_set(states)

    # Programs ask for these in each run, and read them by the names that they have in ONNX Runtime.
    @functools.cached_property
    def _inputs_meta(self) -> list[NodeArg]:
        return [node_arg(port) for port in self._model.inputs() if not port[3]]

    @functools.cached_property
    def _outputs_meta(self) -> list[NodeArg]:
        return output_args(self._model)

    @functools.cached_property
    def _overridable_initializers(self) -> list[NodeArg]:
        return [node_arg(port) for port in self._model.inputs() if port[3]]

    @functools.cached_property
    def _model_meta(self) -> ModelMetadata:
        return self.get_modelmeta()

    @functools.cached_property
    def _providers(self) -> list[str]:
        return self.get_providers()

    @functools.cached_property
    def _provider_options(self) -> dict[str, dict[str, str]]:
        return self.get_provider_options()

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._overridable_initializers)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_modelmeta(self) -> ModelMetadata:
        return model_metadata(self._model)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return providers_of(self._model.device())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        number = self._model.device().partition(":")[2]
        return {name: {"device_id": number} if name == CUDA_PROVIDER else {} for name in self.get_providers()}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
    ) -> None:
        """A session keeps its device, so this only warns if they ask for another."""
        wanted, device = choose_device(providers, provider_options, str), self._model.device()
        if providers and wanted != device:
            warnings.warn(f"the session stays on {device}; make a new one for {wanted}", stacklevel=2)

    def enable_fallback(self) -> None:
        """No effect: a session keeps its device."""

    def disable_fallback(self) -> None:
        """No effect: a session keeps its device."""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile_start

    def end_profiling(self) -> str:
        """Writes the profile that SessionOptions.enable_profiling began, and returns its path, or ""."""
        if not self._profile:
            return ""
        observer, path, process = self._profile
        try:
            observer.close()
        except Error:  # After Ctrl-C it may be called again.
            self._profile = None
            raise
        self._profile = None
        return path if process == os.getpid() else ""

    @property
    def threads(self) -> int:
        return self._runtime.threads()

    def gears(self) -> list[dict[str, list[int]]]:
        """The inputs' shapes in each gear."""
        names = [port[0] for port in self._model.inputs()]
        return [dict(zip(names, shapes, strict=True)) for shapes in self._model.gears()]

    def image_settings(self, *images: str, input: str = "") -> Array:
        """For a dynamic aipp's settings input: the keys that differ from its file's, by image or for all."""
        return self._model.image_settings(input, images)

    def node(self, name: str) -> Node:
        return Node._make(self._model.node(name))

    def parts(self) -> list[Part]:
        """Where it runs at present. Empty without workers."""
        return list(map(Part._make, self._model.parts()))

    def memory_use(self) -> MemoryUse:
        return MemoryUse._make(self._model.memory_use())

    def collect(self, *names: str) -> Observer[list[dict[str, Array]]]:
        """Keeps these tensors and these nodes' outputs, or every node's: for each run, by tensor."""
        return Observer(self._model.collect(names), list)

    def check_overflow(self, *, fast: bool = False) -> Observer[list[Overflow]]:
        """Finds where NaN and infinities come from. A fast check misses what a fused step hides again."""
        return Observer(self._model.check_overflow(fast, ""), read_overflows)

    def profile(self, path: PathName) -> Observer[list[StepCost]]:
        """Writes Chrome trace JSON. Its result has the costliest step first."""
        return Observer(self._model.profile(path_bytes(path)), lambda rows: list(map(StepCost._make, rows)))

    def record(self, path: PathName, *, only_failures: bool = False, ring_bytes: int = 0) -> Observer[None]:
        """Appends the model and its runs to a trace. A NaN counts as a failure. A ring drops the oldest."""
        if ring_bytes < 0:
            raise InvalidError(f"ring_bytes is {ring_bytes}, but must be 0 or more")
        return Observer(self._model.record(path_bytes(path), only_failures, ring_bytes), lambda _: None)

    def watch_port(self, listen: str = "127.0.0.1:0", *, keys: PathName | None = None) -> WatchPort:
        """Lets the holders of the keys see this session's weights and runs, with `cuelight watch`."""
        return WatchPort(self._model.open_watch_port(listen, path_bytes(keys or "")))

    def dump(self, folder: PathName) -> Observer[DumpSummary]:
        """Writes every node's outputs, for read_dump() and `cuelight diff`."""
        return Observer(self._model.dump(path_bytes(folder), False), read_summary)

    def dump_by(self, configuration: PathName) -> Observer[DumpSummary]:
        """Writes what a JSON file with a "dump" object says."""
        return Observer(self._model.dump(path_bytes(configuration), True), read_summary)
