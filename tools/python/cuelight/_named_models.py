"""Models that workers keep under a name."""

from typing import Unpack

from cuelight._runtimes import (
    ModelOptions,
    ModelSource,
    RuntimeOptions,
    States,
    bind_states,
    model_settings,
    shared_runtime,
    source_of,
)
from cuelight._session import InferenceSession


def keep(model: ModelSource, name: str, **options: Unpack[ModelOptions]) -> None:
    """Has each of `workers` load the model, and keep it under that name after this program has ended."""
    settings = model_settings(options)
    shared_runtime(options).keep(source_of(model), name, settings)


def forget(name: str, **options: Unpack[RuntimeOptions]) -> None:
    """Unloads the model of that name from `workers`."""
    model_settings(options)  # It refuses unknown names.
    shared_runtime(options).forget(name)


def connect(
    name: str, *, timeout: float | None = None, states: States | None = None, **options: Unpack[ModelOptions]
) -> InferenceSession:
    """A session of the model that `workers` keep or publish under that name. It loads nothing."""
    settings, runtime = model_settings(options), shared_runtime(options)
    bindings = bind_states(runtime, states)
    model = runtime.connect(name, settings | {"states": bindings})
    session = InferenceSession._of(runtime, model, options.get("operators") or ())
    session.timeout, session.states = timeout, {port: state for port, _, state in bindings}
    return session
