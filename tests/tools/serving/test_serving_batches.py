"""Requests that wait together get the bits that they get alone."""

import queue

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

import cuelight as package
from benchmarks import models
from benchmarks.processes import Server
from builders import save_model
from serving import Caller, metric

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "wide": RANDOM.standard_normal((37, 8192), np.float32) / 6,
    "narrow": RANDOM.standard_normal((8192, 37), np.float32) / 90,
    "square": RANDOM.standard_normal((37, 37), np.float32),
    "bias": RANDOM.standard_normal(37, np.float32),
    "kernel": RANDOM.standard_normal((19, 5, 1), np.float32),
    "long_kernel": RANDOM.standard_normal((5, 1, 5), np.float32),
    "bytes": RANDOM.integers(-127, 128, (37, 37), np.int8),
    "scale": np.float32(0.02),
    "zero": np.uint8(128),
    "last": np.array([-1]),
    "middle": np.array([1]),
    "first": np.array([0]),
}
UNARY = "Cos Elu Erf Exp Gelu HardSigmoid HardSwish Log Reciprocal Selu Sigmoid Sin Softplus Sqrt Tanh"
JOINED = {
    **{name: f"y = {name}(a)" for name in [*UNARY.split(), "Softmax", "LogSoftmax", "GlobalAveragePool"]},
    **{name: f"y = {name}(a, last)" for name in ("ReduceL2", "ReduceMean", "ReduceSum")},
    "Pow": "b = Abs(a) y = Pow(b, bias)",
    "LayerNormalization": "y = LayerNormalization(a, bias, bias)",
    "Conv": "y = Conv(a, kernel)",
    "depthwise": "y = Conv <group = 5> (a, long_kernel)",
    "AveragePool": "y = AveragePool <kernel_shape = [3]> (a)",
    "one row": "b = ReduceMax <keepdims = 0> (a, middle) y = Gemm(b, square, bias)",
    "attention": "b = Transpose <perm = [0, 2, 1]> (a) c = MatMul(a, b) d = Softmax(c) y = MatMul(d, a)",
    "int8": "b = QuantizeLinear(a, scale, zero) c = MatMulInteger(b, bytes, zero) y = Cast <to = 1> (c)",
}
APART = {
    "across rows": "y = Softmax <axis = 0> (a)",
    "mean of rows": "b = ReduceMean(a, first) y = Sub(a, b)",
    "dynamic int8": "b, s, z = DynamicQuantizeLinear(a) y = DequantizeLinear(b, s, z)",
    "count of rows": "b = Shape <end = 1> (a) c = Cast <to = 1> (b) y = Mul(a, c)",
}


def save(path, nodes):
    """The products make a run last long enough for others to wait."""
    graph = f"""(float[n, 5, 37] x) => (float[] y) {{
        h = MatMul(x, wide) g = Tanh(h) a = MatMul(g, narrow) {nodes} }}"""
    return save_model(path, graph, WEIGHTS, opset=20)


def call_at_once(caller, model, feeds, output):
    results = [queue.SimpleQueue() for _ in feeds]
    for inputs, own in zip([caller.inputs(feed) for feed in feeds], results, strict=True):
        caller.client.async_infer(model, inputs, lambda result, error, own=own: own.put(error or result))
    answers = [own.get() for own in results]
    return [it if isinstance(it, InferenceServerException) else it.as_numpy(output) for it in answers]


def was_joined(server, model):
    runs = metric(server.http, "nv_inference_exec_count", model=model)
    return runs < metric(server.http, "nv_inference_request_success", model=model)


def check_bits(server, model, feeds, output, is_done):
    session, caller = package.InferenceSession(model), Caller(server)
    alone = [session.run([output], feed)[0].tobytes() for feed in feeds]
    for _ in range(200):
        assert [it.tobytes() for it in call_at_once(caller, model.stem, feeds, output)] == alone
        if is_done():
            return
    pytest.fail(server.errors)


@pytest.mark.parametrize("name", [*JOINED, *APART])
def test_only_independent_rows_are_joined(start, tmp_path, name):
    model = save(tmp_path / "model.onnx", (JOINED | APART)[name])
    feeds = [{"x": RANDOM.standard_normal((1 + it % 7 // 5, 5, 37), np.float32)} for it in range(64)]
    server = start(Server(model))
    if name in JOINED:
        check_bits(server, model, feeds, "y", lambda: was_joined(server, "model"))
    else:
        check_bits(server, model, feeds, "y", lambda: "other rows" in server.errors)
        assert not was_joined(server, "model")


def test_a_flat_convolution_in_three_dimensions_keeps_its_bits(start, tmp_path):
    graph = "(float[n, 32, 1, 8, 8] x) => (float[] y) { y = Conv <pads = [0, 1, 1, 0, 1, 1]> (x, w) }"
    model = save_model(tmp_path / "m.onnx", graph, {"w": RANDOM.random((32, 32, 1, 3, 3), np.float32)})
    feeds = [{"x": RANDOM.standard_normal((1, 32, 1, 8, 8), np.float32)} for _ in range(64)]
    server = start(Server(model))
    check_bits(server, model, feeds, "y", lambda: "not batched" in server.errors)


def test_minilm_is_joined_and_one_bad_request_fails_alone(start, minilm):
    server, output = start(Server(minilm)), "last_hidden_state"
    feeds = [models.minilm_inputs(1, 3 + it % 3 * 8) for it in range(48)]
    for index, feed in enumerate(feeds):
        feed["input_ids"][0, 1] = 2000 + index
    check_bits(server, minilm, feeds, output, lambda: was_joined(server, "minilm"))
    feeds[30]["input_ids"][0, 1] = 10**6
    answers = call_at_once(Caller(server), "minilm", feeds, output)
    assert "word_embeddings/Gather" in answers.pop(30).message()
    assert all(isinstance(answer, np.ndarray) for answer in answers)
