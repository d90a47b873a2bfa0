"""Runs ONNX files in a module that has ONNX Runtime's InferenceSession."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cuelight import _core
from cuelight._arrays import Array
from cuelight._errors import InvalidError
from cuelight._session import InferenceSession

Run = Callable[[Mapping[str, Array]], dict[str, Any] | str]  # The outputs, or an error's message.


def loader_for(runtime: Any) -> Callable[[str], Run]:
    if issubclass(runtime.InferenceSession, InferenceSession):
        raise InvalidError("`runtime` is cuelight itself; compare in a program that has not patched it")

    def load(path: str) -> Run:
        session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
        inputs = {it.name for it in (*session.get_inputs(), *session.get_overridable_initializers())}
        outputs = [it.name for it in session.get_outputs() if "map(" not in it.type]
        if not outputs:
            raise InvalidError("all the outputs are maps, which are not compared with another runtime's")

        def run(feed: Mapping[str, Array]) -> dict[str, Any] | str:
            try:
                values = session.run(outputs, {name: feed[name] for name in feed.keys() & inputs})
            except Exception as error:  # Its errors have no base of their own.
                return str(error)
            return dict(zip(outputs, values, strict=True))

        return run

    return load


def differs_in(runtime: Any, tolerance: float) -> Callable[[Path], bool]:
    """Whether the runtime gives other outputs for a case in ONNX's test layout than that expects."""
    load = loader_for(runtime)

    def read(case: Path, kind: str) -> dict[str, Array]:
        return dict(_core.read_named_array(str(it)) for it in case.glob(f"test_data_set_0/{kind}_*.pb"))

    def differs(case: Path) -> bool:
        outputs = load(str(case / "model.onnx"))(read(case, "input"))
        return not isinstance(outputs, str) and any(
            _core.differs(expected, np.asarray(outputs[name]), tolerance)
            for name, expected in read(case, "output").items()
        )

    return differs
