"""Tensors of strings, and models that use them."""

import numpy as np
from onnx import helper

from reference_cases import one_node

WORDS = ["", "a", "B", "ab", "a b", "zebra", "Ärger", "été", "Ξέφως", "日本語", "🙂", "x" * 70]


def strings(values):
    return np.array(values, dtype=object)


def words(random, *shape):
    return strings(WORDS)[random.integers(len(WORDS), size=int(np.prod(shape)))].reshape(shape)


def microsoft_node(op, *inputs, **options):
    case = one_node(op, *inputs, **options)
    case.model.graph.node[0].domain = "com.microsoft"
    case.model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return case
