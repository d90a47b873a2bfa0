"""Models of one node of ai.onnx.ml."""

import numpy as np
from onnx import helper

from reference_cases import one_node


def ml_node(op, *inputs, version=1, **options):
    """As one_node. An attribute may be an array."""
    lists = {name: value.ravel().tolist() for name, value in options.items() if isinstance(value, np.ndarray)}
    case = one_node(op, *inputs, **(options | lists))
    case.model.graph.node[0].domain = "ai.onnx.ml"
    case.model.opset_import.append(helper.make_opsetid("ai.onnx.ml", version))
    return case


def normal(random, *shape):
    return random.standard_normal(shape, np.float32)
