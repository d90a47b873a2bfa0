"""Small models whose inputs and outputs are strings or maps."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from builders import parse_model

WORDS = np.array([["", "naïve", "漢字 🙂"], ["a\0b", "line\nbreak", "x" * 300]], object)
ECHO = "(string[] x) => (string[] y) { [copy] y = Identity(x) }"
ANIMALS = np.array(["dog", "cat", "emu"], object)


def map_type(keys, values):
    return helper.make_map_type_proto(keys, helper.make_tensor_type_proto(values, []))


def ml_model(nodes, inputs, outputs, weights=()):
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph(nodes, "values", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def ml_node(op, source, target, **attributes):
    return helper.make_node(op, [source], [target], op, domain="ai.onnx.ml", **attributes)


def vectorizer(keys=TensorProto.STRING, values=TensorProto.FLOAT):
    vocabulary = (
        {"string_vocabulary": ["b", "a"]} if keys == TensorProto.STRING else {"int64_vocabulary": [2, 1]}
    )
    return ml_model(
        [ml_node("DictVectorizer", "x", "y", **vocabulary)],
        [helper.make_value_info("x", map_type(keys, values))],
        [helper.make_tensor_value_info("y", values, [1, 2])],
    )


def classifier(labels=ANIMALS):
    """From the map `x` to `label` and the maps `scores`, with enough between to be split over workers."""
    kind = TensorProto.STRING if labels.dtype == object else TensorProto.INT64
    listed = {"classlabels_strings" if labels.dtype == object else "classlabels_int64s": labels.tolist()}
    random = np.random.default_rng(0)
    weights = {"w": random.random((2, 64), np.float32), "v": random.random((64, 3), np.float32) / 8}
    return ml_model(
        [
            ml_node("DictVectorizer", "x", "row", string_vocabulary=["b", "a"]),
            helper.make_node("MatMul", ["row", "w"], ["hidden"], "first"),
            helper.make_node("MatMul", ["hidden", "v"], ["logits"], "second"),
            helper.make_node("Softmax", ["logits"], ["chances"], "softmax"),
            helper.make_node("ArgMax", ["chances"], ["best"], "best", axis=1, keepdims=0),
            helper.make_node("Gather", ["labels", "best"], ["label"], "name"),
            ml_node("ZipMap", "chances", "scores", **listed),
        ],
        [helper.make_value_info("x", map_type(TensorProto.STRING, TensorProto.FLOAT))],
        [
            helper.make_tensor_value_info("label", kind, [1]),
            helper.make_value_info(
                "scores", helper.make_sequence_type_proto(map_type(kind, TensorProto.FLOAT))
            ),
        ],
        [numpy_helper.from_array(values, name) for name, values in (weights | {"labels": labels}).items()],
    )


def with_string_constants():
    """Each way that a file can hold strings is an output."""
    model = parse_model(
        """(float[1] x) => (string[2,3] a, string b, string[2] c, string[2,3] d, float[1] y) {
            a = Identity(w) b = Constant<value_string = "one">() c = Constant<value_strings = ["", "two"]>()
            y = Neg(x) }""",
        {"w": WORDS},
    )
    model.graph.node.append(helper.make_node("Constant", [], ["d"], value=numpy_helper.from_array(WORDS)))
    return model


def saved(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"
