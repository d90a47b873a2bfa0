"""Compares cuelight with ONNX Runtime on one drawn case."""

import numpy as np
from onnx import helper, numpy_helper

import cuelight

# Relative, and absolute. The second is for sums that cancel.
_TOLERANCES = {"float16": (4e-3, 4e-3), "float32": (1e-4, 2e-5), "float64": (1e-5, 2e-6)}


class DrawnNode:
    """The last node of a case, for telling which known difference it falls under."""

    def __init__(self, case):
        graph = case.model.graph
        node = graph.node[-1]
        given = case.inputs | {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
        self.op, self.opset, self.given = node.op_type, case.model.opset_import[0].version, given
        self.inputs = [given.get(name) for name in node.input] + [None] * 9
        self.x, self.outputs = self.inputs[0], len(node.output)
        values = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        self.attributes = {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}

    def __getitem__(self, name):
        return self.attributes.get(name)

    def __str__(self):
        inputs = ", ".join(f"{name}={_text(value)}" for name, value in sorted(self.given.items()))
        return f"{self.op}-{self.opset}({inputs}) {self.attributes}"


def _text(value):
    return f"{value.dtype}{list(value.shape)}" + (str(value.ravel().tolist()) if 0 < value.size <= 6 else "")


def our_answer(case, **options):
    """The outputs, or the error."""
    try:
        session = cuelight.InferenceSession(case.model.SerializeToString(), threads=1, **options)
        return session.run(None, case.inputs)
    except cuelight.Error as error:
        return error


def mismatch(ours, theirs):
    """How two outputs differ, or two lists of them. None if they agree."""
    if isinstance(ours, cuelight.Error):
        return f"refused: {ours}"
    if isinstance(theirs, list):
        if len(ours) != len(theirs):
            return f"{len(ours)} tensors, not {len(theirs)}"
        found = ((place, mismatch(*pair)) for place, pair in enumerate(zip(ours, theirs, strict=True)))
        return next((f"output {place}: {text}" for place, text in found if text), None)
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"{ours.dtype}{list(ours.shape)}, not {theirs.dtype}{list(theirs.shape)}"
    tolerance = _TOLERANCES.get(ours.dtype.name)
    differs = ~np.isclose(ours, theirs, *tolerance, equal_nan=True) if tolerance else ours != theirs
    if not differs.any():
        return None
    return f"{differs.sum()} of {differs.size} values: {ours[differs][:3]}, not {theirs[differs][:3]}"
