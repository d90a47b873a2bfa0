"""Many small models through one `cuelight check`, each against an answer from elsewhere."""

import json
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from programs import report


def by_ort(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def by_reference(model, inputs):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, inputs)


@dataclass
class Case:
    """`expected` is by_ort, by_reference, a list of outputs, or text that the error must hold."""

    model: onnx.ModelProto
    inputs: dict
    expected: object = by_ort
    tolerance: dict = field(default_factory=lambda: {"rtol": 1e-4, "atol": 1e-5})


def one_node(op, *inputs, opset=21, outputs=1, constants=(), expected=by_ort, **attributes):
    """An input is an array, or None to omit it. Those whose places `constants` lists are weights."""
    names = ["" if values is None else f"x{place}" for place, values in enumerate(inputs)]
    given = {name: np.asarray(values) for name, values in zip(names, inputs, strict=True) if name}
    weights = [numpy_helper.from_array(given.pop(f"x{place}"), f"x{place}") for place in constants]
    results = [f"y{place}" for place in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)
            for name, values in given.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        weights,
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
    return Case(model, given, expected)


def _as_proto(value, port):
    if port.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, port.name)
    if isinstance(value, list):
        return numpy_helper.from_list(value, port.name)
    return numpy_helper.from_array(np.asarray(value), port.name)


def _save(folder, case):
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    onnx.save(case.model, folder / "model.onnx")
    (folder / "data.json").write_text(json.dumps(case.tolerance))
    graph = case.model.graph
    outputs = case.expected(case.model, case.inputs) if callable(case.expected) else case.expected
    if isinstance(outputs, str):
        outputs = [np.zeros(0)] * len(graph.output)
    fed = [(case.inputs[port.name], port) for port in graph.input if port.name in case.inputs]
    for kind, values in (("input", fed), ("output", zip(outputs, graph.output, strict=True))):
        for index, (value, port) in enumerate(values):
            (data / f"{kind}_{index}.pb").write_bytes(_as_proto(value, port).SerializeToString())
    return folder


def check_cases(folder, cases, *options):
    """Fails with a line for each case that does not come out as expected."""
    cases = list(cases)
    assert cases
    folders = [_save(folder / f"{n}_{case.model.graph.name}", case) for n, case in enumerate(cases)]
    results = report("check", *folders, *options, status=(0, 1, 3))["folders"]
    faults = []
    for case, result in zip(cases, results, strict=True):
        if isinstance(case.expected, str):
            is_right = result["status"] in ("refused", "error") and case.expected in result["message"]
        else:
            is_right = result["status"] == "passed"
        if not is_right:
            faults.append(f"{result['folder']}: {result['status']}: {result['message']}")
    assert not faults, f"{len(faults)} of {len(cases)} cases:\n" + "\n".join(faults[:30])
