"""The ways in which real_models.py judges cuelight's answers against those of ONNX Runtime (ORT)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

import cuelight
from benchmarks.accuracy import TOLERANCE, relative_error, rms_error
from benchmarks.tensor_files import Inputs

Arrays = list[NDArray[np.generic]]
# What a session answers to some inputs.
Trial = Callable[[Any], Arrays]

# Engines that break one tie differently go on to make different noise, but the same amount of it.
LOSS_ALLOWANCE = 1.25
# Of a quantised tensor's elements, so many may lie near enough to a tie to get the neighbouring code.
MOST_TIES = 1e-3


@dataclass(frozen=True)
class Verdict:
    error: float  # The largest, over the largest value that was expected.
    matches: bool
    remark: str = ""


def ort_session(model: Path | bytes, optimises: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    # Without this, ORT's int8 products saturate on processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def feeding(*feeds: Inputs) -> Trial:
    return lambda session: [output for feed in feeds for output in session.run(None, feed)]


def by_error(model: Path, trial: Trial) -> Verdict:
    error = relative_error(trial(cuelight.InferenceSession(model)), trial(ort_session(model)))
    return Verdict(error, error <= TOLERANCE)


def by_loss(model: Path, original: Path, trial: Trial) -> Verdict:
    """For a model that rounds what it computes, where `original` does not."""
    ours, theirs = trial(cuelight.InferenceSession(model)), trial(ort_session(model))
    exact = trial(ort_session(original))
    our_loss, their_loss = rms_error(ours, exact), rms_error(theirs, exact)
    limit = LOSS_ALLOWANCE * their_loss
    remark = f"from float32: {our_loss:.2e}, ORT {their_loss:.2e}, limit {limit:.2e}"
    return Verdict(relative_error(ours, theirs), our_loss <= limit < 1, remark)


def _cut(graph: onnx.GraphProto, values: Inputs) -> None:
    """Makes an input of each of these tensors, and an output of what its node computes."""
    for node in graph.node:
        node.output[:] = [f"{name}.computed" if name in values else name for name in node.output]
    for name, value in values.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, value.shape))
        graph.output.add(name=f"{name}.computed")


def _differs_by_ties(ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    if theirs.dtype not in (np.int8, np.uint8) or (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return False
    steps = np.abs(ours.astype(np.int32) - theirs)
    return bool(steps.max(initial=0) <= 1 and steps.sum() <= np.ceil(MOST_TIES * steps.size))


def by_pieces(path: Path, feed: Inputs, cuts_at: Callable[[onnx.NodeProto], Sequence[str]]) -> Verdict:
    """Feeds both engines ORT's values of the tensors that `cuts_at` names for each node.

    Every node still runs, but no difference can grow by passing a cut.
    """
    model = onnx.load(path)
    graph = model.graph
    computed = {name for node in graph.node for name in node.output} - {port.name for port in graph.output}
    names = list(dict.fromkeys(name for node in graph.node for name in cuts_at(node) if name in computed))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = dict(zip(names, ort_session(model.SerializeToString(), False).run(names, feed), strict=True))
    del graph.output[-len(names) :]

    _cut(graph, values)
    cut, trial = model.SerializeToString(), feeding(feed | values)
    ours, theirs = trial(cuelight.InferenceSession(cut)), trial(ort_session(cut, False))
    error, worst = max(
        (0.0 if _differs_by_ties(our, their) else relative_error([our], [their]), port.name)
        for our, their, port in zip(ours, theirs, graph.output, strict=True)
    )
    matches = error <= TOLERANCE
    return Verdict(error, matches, f"at {len(names)} cuts, and at the end" if matches else f"at {worst}")


def at_roundings(node: onnx.NodeProto) -> Sequence[str]:
    """Cuts before each node that quantises its input, and between those that compute on codes."""
    rounds = node.op_type.endswith("QuantizeLinear") or node.op_type == "MatMulNBits"
    if rounds:
        return [node.input[0]]
    return list(node.output) if node.op_type.startswith("QLinear") or node.op_type == "QGemm" else ()
