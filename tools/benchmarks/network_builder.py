"""Writes networks with seeded random weights, on which neither speed nor correctness depends."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import numpy_helper


def random_weight(
    random: np.random.Generator, shape: tuple[int, ...], op: str, position: int
) -> NDArray[np.float32]:
    def uniform(low: float, high: float) -> NDArray[np.float32]:
        return random.random(shape, np.float32) * np.float32(high - low) + np.float32(low)

    if op in ("Conv", "Gemm") and position == 1:
        # He's scale, which keeps the signal's size through a ReLU. Every Gemm here has transB.
        bound = math.sqrt(6 / math.prod(shape[-1:] if op == "Gemm" else shape[1:]))
        return uniform(-bound, bound)
    if op == "Mul" or (op == "BatchNormalization" and position in (1, 4)):
        return uniform(0.8, 1.2)
    return uniform(-0.05, 0.05)


class Network:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []

    def constant(self, value: ArrayLike) -> str:
        self._weights.append(numpy_helper.from_array(np.asarray(value), f"constant{len(self._weights)}"))
        return self._weights[-1].name

    def add(self, op: str, *inputs: str, shape: tuple[int, ...] = (), **attributes: Any) -> str:
        """With a `shape`, it also gets weights of that shape, and a bias."""
        for position, sizes in ((1, shape), (2, shape[:1])) if shape else ():
            inputs += (self.constant(random_weight(self.random, sizes, op, position)),)
        name = f"{op}{len(self._nodes)}"
        self._nodes.append(onnx.helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def split(self, x: str, *sizes: int) -> list[str]:
        name = self.add("Split", x, self.constant(sizes), axis=1)
        self._nodes[-1].output.extend(f"{name}.{part}" for part in range(1, len(sizes)))
        return list(self._nodes[-1].output)

    def convolve(
        self, x: str, channels: int, filters: int, size: int = 1, stride: int = 1, group: int = 1
    ) -> str:
        shape = (filters, channels // group, size, size)
        return self.add("Conv", x, shape=shape, pads=[size // 2] * 4, strides=[stride] * 2, group=group)

    def save(self, path: Path, given: onnx.ValueInfoProto, output: str, shape: list[int]) -> None:
        made = onnx.helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, shape)
        graph = onnx.helper.make_graph(self._nodes, path.stem, [given], [made], self._weights)
        onnx.save(
            onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]),
            path,
        )
