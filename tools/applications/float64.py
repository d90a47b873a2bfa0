"""python -m applications.float64 SCRIPT [ARGUMENT]...: runs a script's models in float64.

ONNX's reference evaluator shares no code with either engine, and so can tell which is more exact.
"""

import runpy
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

Array = NDArray[Any]


def _tap_windows(shape: Sequence[int], kernel: Sequence[int], attributes: Mapping[str, Any]) -> Any:
    """For each tap of a kernel, the slices of the padded image that `shape` positions pair it with."""
    if attributes["auto_pad"] != "NOTSET":
        raise NotImplementedError("auto_pad")
    strides, dilations = (attributes[name] or [1] * len(kernel) for name in ("strides", "dilations"))
    for tap in np.ndindex(*kernel):
        axes = zip(tap, dilations, shape, strides, strict=True)
        yield (
            tap,
            [slice(at * gap, at * gap + (size - 1) * stride + 1, stride) for at, gap, size, stride in axes],
        )


# The evaluator's own convolutions take too long or too much memory for seconds of speech.
class Conv(OpRun):
    def _run(self, x: Array, w: Array, b: Array | None = None, **attributes: Any) -> tuple[Array]:
        rank, groups = x.ndim - 2, attributes["group"]
        pads = np.reshape(attributes["pads"] or [0] * 2 * rank, (2, rank)).T
        x = np.pad(x, [(0, 0), (0, 0), *pads])
        reach = np.subtract(w.shape[2:], 1) * (attributes["dilations"] or 1)
        shape = (x.shape[2:] - reach - 1) // (attributes["strides"] or 1) + 1
        y = np.zeros((len(x), groups, len(w) // groups, shape.prod()))
        for tap, window in _tap_windows(shape, w.shape[2:], attributes):
            weights = np.ascontiguousarray(w[..., *tap]).reshape(groups, -1, w.shape[1])
            y += weights @ np.ascontiguousarray(x[..., *window]).reshape(len(x), groups, w.shape[1], -1)
        y = y.reshape(len(x), len(w), *shape)
        return (y if b is None else y + b.reshape(-1, *[1] * rank),)


class ConvTranspose(OpRun):
    def _run(self, x: Array, w: Array, b: Array | None = None, **attributes: Any) -> tuple[Array]:
        if attributes["group"] != 1 or attributes["output_shape"] or any(attributes["output_padding"] or ()):
            raise NotImplementedError("groups, output_shape or output_padding")
        rank = x.ndim - 2
        taps = list(_tap_windows(x.shape[2:], w.shape[2:], attributes))
        y: Any = np.zeros((len(x), w.shape[1], *(axis.stop for axis in taps[-1][1])))
        for tap, window in taps:
            y[..., *window] += np.einsum("nc...,cm->nm...", x, w[..., *tap], optimize=True)
        pads = np.reshape(attributes["pads"] or [0] * 2 * rank, (2, rank)).T
        y = y[..., *(slice(before, -after or None) for before, after in pads)]
        return (y if b is None else y + b.reshape(-1, *[1] * rank),)


# The evaluator's own drops an axis of a tensor that has three.
class GlobalMaxPool(OpRun):
    def _run(self, x: Array) -> tuple[Array]:
        return (x.max(axis=tuple(range(2, x.ndim)), keepdims=True),)


def _widen(graph: onnx.GraphProto) -> None:
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == onnx.TensorProto.FLOAT:
            values = onnx.numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i == onnx.TensorProto.FLOAT:
            attribute.i = onnx.TensorProto.DOUBLE


def _cast(value: object, old: type, new: type) -> Array:
    array = np.asarray(value)
    return array.astype(new) if array.dtype == old else array


class Session:
    """As much of an InferenceSession as the applications that need it use."""

    def __init__(self, path: str | Path, **_options: object) -> None:
        model = onnx.load(path)
        self._types = {
            port.name: onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
            for port in model.graph.input
        }
        _widen(model.graph)
        self._evaluator = ReferenceEvaluator(model, new_ops=[Conv, ConvTranspose, GlobalMaxPool])

    def run(self, names: list[str] | None, feed: Mapping[str, Any]) -> list[Array]:
        arrays = {name: np.asarray(value, self._types[name]) for name, value in feed.items()}
        wide = {name: _cast(array, np.float32, np.float64) for name, array in arrays.items()}
        return [_cast(output, np.float64, np.float32) for output in self._evaluator.run(names, wide)]


if __name__ == "__main__":
    onnxruntime.InferenceSession = Session
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
