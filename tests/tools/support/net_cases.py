"""What the tests of transformer, recurrent and normalising operators share."""

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

from reference_cases import by_reference

F16, F32, F64, BF16 = np.float16, np.float32, np.float64, ml_dtypes.bfloat16
TOLERANCES = {np.dtype(F16): 2e-3, np.dtype(BF16): 2e-2, np.dtype(F32): 1e-4, np.dtype(F64): 1e-10}


def numbers(seed):
    """A function that gives random arrays of a shape."""
    generator = np.random.default_rng(seed)
    return lambda *shape, dtype=F32: generator.uniform(-1, 1, shape).astype(dtype)


def with_nan(values, index):
    values = values.copy()
    values.flat[index] = np.nan
    return values


def answer(case):
    return case.expected(case.model, case.inputs) if callable(case.expected) else case.expected


def omitting(case, *outputs):
    """The case without the outputs in these places."""
    graph = case.model.graph
    expected = answer(case)
    for place in sorted(outputs, reverse=True):
        graph.node[0].output[place] = ""
        del graph.output[place]
    case.expected = [values for place, values in enumerate(expected) if place not in outputs]
    return case


def checked_as(case, dtype, *types, reference=by_reference):
    """Expects the answer for real inputs as `dtype`. The results have `types`, or the first input's."""
    model = type(case.model)()
    model.CopyFrom(case.model)
    first = case.inputs["x0"].dtype

    def convert(values):
        return values.astype(dtype) if values.dtype in TOLERANCES else values

    inputs = {name: convert(values) for name, values in case.inputs.items()}
    for port in model.graph.input:
        port.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(inputs[port.name].dtype)
    for weight in model.graph.initializer:
        weight.CopyFrom(numpy_helper.from_array(convert(numpy_helper.to_array(weight)), weight.name))
    results = reference(model, inputs)
    types = types or [first] * len(results)
    case.expected = [values.astype(own) for values, own in zip(results, types, strict=True)]
    error = max(TOLERANCES[np.dtype(own)] for own in (dtype, *types))
    case.tolerance = {"rtol": error, "atol": error / 10}
    return case
