"""Inputs and outputs that stay bound from run to run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cuelight import _core
from cuelight._arrays import Array
from cuelight._errors import BindingError, Fail, InvalidError
from cuelight._ort_values import ElementType, OrtValue, array_at, expect_host, expect_plain

if TYPE_CHECKING:
    from cuelight._session import InferenceSession


def _is_alike(old: object, new: object) -> bool:
    if not (isinstance(old, np.ndarray) and isinstance(new, np.ndarray)):
        return False
    return bool(old.shape == new.shape and old.dtype == new.dtype)


class IOBinding:
    """Runs read and write the bound memory in place. It must stay alive while it is bound."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._input_names = {port.name for port in session._inputs_meta + session._overridable_initializers}
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue] = {}
        self._buffers: dict[str, Array] = {}  # Of the outputs that are in the caller's memory.
        self._handed_out: set[str] = set()

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._input_names:
            raise BindingError(f"the model has no input {name!r}")
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        expect_host(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._held)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without a buffer, the run allocates it in the host's memory, whatever the device."""
        if buffer_ptr is None:
            self._outputs[name] = OrtValue(None)
            self._buffers.pop(name, None)
            self._handed_out.discard(name)
            return
        if element_type is None or shape is None:
            raise BindingError(f"the buffer for output {name!r} needs an element_type and a shape")
        expect_host(device_type)
        self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        array = ortvalue.numpy()
        expect_plain(array.dtype)
        if not array.flags.carray:
            raise BindingError(f"the buffer for output {name!r} must be writable, contiguous and aligned")
        self._outputs[name], self._buffers[name] = ortvalue, array

    def synchronize_inputs(self) -> None:
        """No effect: the bound memory is the host's."""

    def synchronize_outputs(self) -> None:
        """No effect: a run has written its outputs when it returns."""

    def get_outputs(self) -> list[OrtValue]:
        """In the order of binding. Later runs write to the same values, as long as their shapes stay."""
        self._handed_out.update(self._outputs)
        return list(self._outputs.values())

    def get_outputs_as_ortvaluevector(self) -> list[OrtValue]:
        return self.get_outputs()

    def copy_outputs_to_cpu(self) -> list[Any]:
        held = (value._held for value in self._outputs.values())
        return [value.copy() if isinstance(value, np.ndarray) else value for value in held]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._buffers.clear()
        self._handed_out.clear()

    def _run(self, stop: _core.StopFlag | None, timeout: float | None, states: _core.StateSet | None) -> None:
        names = list(self._outputs)
        if not names:
            raise BindingError("no output is bound")
        targets = list(map(self._buffers.get, names))
        try:
            results = self._session._model.run_into(names, targets, self._inputs, stop, timeout, states)
        except InvalidError as error:
            if isinstance(error, Fail):
                raise
            raise BindingError(*error.args) from None
        for name, target, result in zip(names, targets, results, strict=True):
            if target is not None:
                continue
            if name in self._handed_out and _is_alike(self._outputs[name]._held, result):
                np.copyto(self._outputs[name]._held, result)
            else:
                self._outputs[name] = OrtValue(result)
                self._handed_out.discard(name)
