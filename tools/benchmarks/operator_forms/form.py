"""A form of an operator: one node, with the types and shapes of its operands."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

F16, F32, F64 = "float16", "float32", "float64"
I8, U8, I32, I64, BOOL, TEXT = "int8", "uint8", "int32", "int64", "bool", "object"
MS, ML = "com.microsoft.", "ai.onnx.ml."

Shape = tuple[int, ...]

TOKENS = (4, 128, 384)  # A transformer's activations.
MAP = (1, 64, 56, 56)  # A convolutional network's.
PHOTO = (1, 3, 480, 640)
TABLE = (10000, 30)  # Rows of features.


@dataclass(frozen=True)
class Drawn:
    """A tensor of uniform random numbers in [low, high). Strings are `words` of such numbers."""

    dtype: str
    shape: Sequence[int]
    low: float | None = None
    high: float | None = None
    is_weight: bool = False
    words: int = 1

    def draw(self, random: np.random.Generator) -> NDArray[Any]:
        if self.dtype == BOOL:
            return np.asarray(random.random(self.shape) < 0.5)
        is_real = self.dtype.startswith("float")
        high = self.high if self.high is not None else 2 if is_real else 100
        low = self.low if self.low is not None else 0 if self.dtype in (U8, TEXT) else -high
        if is_real:
            return np.asarray(random.uniform(low, high, self.shape), self.dtype)
        if self.dtype != TEXT:
            return np.asarray(random.integers(int(low), int(high), self.shape), self.dtype)
        lines = random.integers(int(low), int(high), (np.prod(self.shape), self.words))
        return np.array([" ".join(f"w{word}" for word in line) for line in lines], object).reshape(self.shape)

    def __str__(self) -> str:
        return f"{'string' if self.dtype == TEXT else self.dtype}[{','.join(map(str, self.shape))}]"


def floats(*shape: int) -> Drawn:
    return Drawn(F32, shape)


def weight(*shape: int, dtype: str = F32, low: float | None = None, high: float | None = None) -> Drawn:
    return Drawn(dtype, shape, low, high, is_weight=True)


def scale(*shape: int) -> Drawn:
    return weight(*shape, low=0.01, high=0.03)


@dataclass(frozen=True)
class Form:
    op: str  # As `cuelight operators` names it.
    operands: Sequence[Any]  # Each is Drawn, a constant, or None where it is omitted.
    attributes: dict[str, Any]
    outputs: int
    opset: int
    # Its integers are rounded from sums of floats, so the order of a sum may move one by a step.
    is_rounded: bool = False
    # Where ORT's own answer is too inexact to judge by, the wider type in which it computes the right one.
    judged_in: str | None = None
    is_random: bool = False  # Only types and shapes can be compared.

    def __str__(self) -> str:
        def brief(value: Any) -> str:
            text = str(value.tolist() if isinstance(value, np.ndarray) else value).replace(" ", "")
            return text if len(text) <= 28 and "\n" not in text else "…"

        words = [brief(operand) for operand in self.operands if operand is not None]
        words += [f"{key}={brief(value)}" for key, value in self.attributes.items() if brief(value) != "…"]
        return " ".join([self.op, *words, *([f"outputs={self.outputs}"] if self.outputs > 1 else [])])

    def build(self) -> tuple[bytes, dict[str, NDArray[Any]]]:
        """The model, and its inputs."""
        random = np.random.default_rng(0)
        names = ["" if operand is None else f"x{place}" for place, operand in enumerate(self.operands)]
        feed, weights = {}, []
        for name, operand in zip(names, self.operands, strict=True):
            if isinstance(operand, Drawn) and not operand.is_weight:
                feed[name] = operand.draw(random)
            elif name:
                values = operand.draw(random) if isinstance(operand, Drawn) else np.asarray(operand)
                weights.append(numpy_helper.from_array(values, name))
        domain, _, op = self.op.rpartition(".")
        results = [f"y{place}" for place in range(self.outputs)]
        node = helper.make_node(op, names, results, domain=domain)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in self.attributes.items())
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)
            for name, values in feed.items()
        ]
        graph = helper.make_graph([node], op, inputs, [onnx.ValueInfoProto(name=y) for y in results], weights)
        versions = {"": 21, domain: self.opset}
        opsets = [helper.make_opsetid(*version) for version in versions.items()]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString(), feed


def form(op: str, *operands: Any, outputs: int = 1, since: int | None = None, **attributes: Any) -> Form:
    """`since` is the opset of the operator's own domain."""
    return Form(op, operands, attributes, outputs, since or (1 if "." in op else 21))


def rounded(plain: Form) -> Form:
    return replace(plain, is_rounded=True)


def code_of(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
