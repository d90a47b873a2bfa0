"""A random graph as it grows. ONNX Runtime computes each node at once, which gives its shape.

Each tensor is also computed with more noise than rounding makes, in both directions. A result that the noise
moves far is left out: right engines may disagree on it, as on a comparison of two nearly equal numbers.
"""

import contextlib
import random
from dataclasses import dataclass

import numpy as np
import onnxruntime
from onnx import ValueInfoProto, helper, numpy_helper

from reference_cases import Case

SIZES = (1, 2, 3, 3, 4, 5, 5, 7, 8, 9, 13, 17)
NOISE = 1e-6  # At each node: about ten roundings.
TOLERANCE = 1e-4
MOST_ELEMENTS = 20_000

_OPTIONS = onnxruntime.SessionOptions()
_OPTIONS.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
_OPTIONS.intra_op_num_threads = 1
_OPTIONS.log_severity_level = 4


class UnsteadyError(Exception):
    """The noise changed a shape, or a tensor is empty."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """The node that makes it has its name too."""

    name: str
    versions: tuple  # As computed, and with the noise each way.

    @property
    def shape(self):
        return self.versions[0].shape

    @property
    def rank(self):
        return len(self.shape)

    def port(self):
        dtype = helper.np_dtype_to_tensor_dtype(self.versions[0].dtype)
        return helper.make_tensor_value_info(self.name, dtype, self.shape)

    def is_steady(self):
        exact, *shaken = self.versions
        if not (exact.size <= MOST_ELEMENTS and self.rank <= 5 and 0.01 < np.abs(exact).max() < 30):
            return False
        return all(np.abs(other - exact).max() < TOLERANCE / 3 for other in shaken)


class RandomGraph(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.choice((13, 17, 18, 21, 23, 23))
        self.nodes, self.inputs, self.weights, self.outputs = [], [], [], []
        self.pool = []  # The float32 tensors that later nodes may read.
        self.pattern_uses = []  # Of random_patterns.py.

    def chance(self, share):
        return self.random() < share

    def sizes(self, rank):
        while np.prod(shape := tuple(self.choices(SIZES, k=rank))) > MOST_ELEMENTS / 8:
            pass
        return shape

    def axis(self, tensor):
        return self.randrange(-tensor.rank, tensor.rank)

    def normal(self, shape, scale=1):
        return np.asarray(self.numbers.standard_normal(shape) * scale, np.float32)

    def input(self, values):
        self.inputs.append(Tensor(f"x{len(self.inputs)}", (np.asarray(values),) * 3))
        return self.inputs[-1]

    def tensor(self, ranks=range(1, 6), fits=lambda shape: True):
        """Mostly one from the pool, and there mostly the newest. `fits` must allow some shape of SIZES."""
        if (known := [t for t in self.pool if t.rank in ranks and fits(t.shape)]) and self.chance(0.9):
            return known[-1] if self.chance(0.6) else self.choice(known)
        while not fits(shape := self.sizes(self.choice(ranks))):
            pass
        return self.of_shape(shape)

    def of_shape(self, shape):
        if (known := [t for t in self.pool if t.shape == tuple(shape)]) and self.chance(0.8):
            return self.choice(known)
        self.pool.append(self.input(self.normal(shape)))
        return self.pool[-1]

    def operand(self, shape, scale=1):
        """A weight or a tensor."""
        return self.normal(shape, scale) if self.chance(0.5) else self.of_shape(shape)

    def narrower(self, shape):
        """A shape that broadcasts to this one."""
        return tuple(size if self.chance(0.6) else 1 for size in shape[self.randint(0, len(shape)) :])

    def partner(self, tensor):
        """An operand that broadcasts with it, either way."""
        if self.chance(0.3):
            return self.operand(tensor.shape)
        shape = [size if size > 1 else self.choice((1, 1, 3)) for size in tensor.shape]
        return self.operand((2, *shape) if self.chance(0.1) else self.narrower(shape))

    def _as_tensor(self, given):
        if isinstance(given, Tensor):
            return given
        values = np.asarray(given, np.float32 if isinstance(given, float) else None)
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return Tensor(self.weights[-1].name, (values,) * 3)

    def _model(self, name, nodes, ports, outputs, weights=()):
        graph = helper.make_graph(nodes, name, ports, [ValueInfoProto(name=out) for out in outputs], weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])

    def _shaken(self, exact, up, down):
        if exact.size == 0 or not exact.shape == up.shape == down.shape:
            raise UnsteadyError
        if exact.dtype.kind != "f":
            return exact, up, down
        size = np.nan_to_num(np.abs(exact), posinf=0)
        noise = NOISE * (size + min(size.max(initial=0), 1)) * self.numbers.choice((-1, 1), exact.shape)
        return exact, np.asarray(up + noise, exact.dtype), np.asarray(down - noise, exact.dtype)

    def several(self, count, op, *inputs, outer=(), **attributes):
        """Adds a node. An input is a Tensor, None, or what makes a weight. Subgraphs read `outer`."""
        tensors = [None if given is None else self._as_tensor(given) for given in inputs]
        names = [f"{op}{len(self.nodes)}" + "_" * index for index in range(count)]
        node = helper.make_node(op, [t.name if t else "" for t in tensors], names, names[0], **attributes)
        self.nodes.append(node)
        read = list(dict.fromkeys(filter(None, [*tensors, *outer])))
        model = self._model(op, [node], [t.port() for t in read], names)
        session = onnxruntime.InferenceSession(model.SerializeToString(), _OPTIONS)
        runs = [session.run(None, {t.name: t.versions[at] for t in read}) for at in range(3)]
        return [Tensor(name, self._shaken(*versions)) for name, *versions in zip(names, *runs, strict=True)]

    def node(self, op, *inputs, **attributes):
        return self.several(1, op, *inputs, **attributes)[0]

    def either_way(self, op, *inputs):
        return self.node(op, *self.sample(inputs, len(inputs)))

    def reduce(self, op, x, axes, keepdims=1):
        if self.opset >= 18 or op == "ReduceSum":
            return self.node(op, x, list(axes), keepdims=keepdims)
        return self.node(op, x, axes=list(axes), keepdims=keepdims)

    def branch(self, test, *outer):
        """An If whose branches read these tensors."""

        def body(op):
            name = f"{op}_in_{len(self.nodes)}"
            node = helper.make_node(op, [t.name for t in outer], [name])
            return helper.make_graph([node], name, [], [ValueInfoProto(name=name)])

        return self.node("If", test, outer=outer, then_branch=body("Sum"), else_branch=body("Max"))

    def grow(self, builder):
        """Keeps what `builder(self)` adds only if its result is steady."""
        lists = self.nodes, self.inputs, self.weights, self.outputs, self.pool, self.pattern_uses
        lengths = [len(items) for items in lists]
        with contextlib.suppress(UnsteadyError):
            result = builder(self)
            if all(tensor.is_steady() for tensor in (result, *self.outputs[lengths[3] :])):
                self.pool.append(result)
                return True
        for items, length in zip(lists, lengths, strict=True):
            del items[length:]
        return False

    def case(self, name):
        """Every result that nothing reads is an output, and so are a few others."""
        read = {tensor for node in self.nodes for tensor in node.input}
        ends = [t for t in self.pool if t.name not in read or self.chance(0.05)]
        outputs = dict.fromkeys(t.name for t in ends + self.outputs)
        model = self._model(name, self.nodes, [t.port() for t in self.inputs], outputs, self.weights)
        inputs = {t.name: t.versions[0] for t in self.inputs}
        return Case(model, inputs, tolerance={"rtol": TOLERANCE, "atol": TOLERANCE})
