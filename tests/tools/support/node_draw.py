"""A seeded draw of one node: its opset, element types, sizes and attributes, as ONNX's schemas allow them."""

import random
from collections import defaultdict

import numpy as np
import onnx
from onnx import helper

from reference_cases import one_node

OPSETS = range(7, 28)
_TYPES = "float double float16 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64"
# Those that NumPy has, by their names in a schema.
DTYPES = {
    f"tensor({name})": np.dtype({"float": "float32", "double": "float64"}.get(name, name))
    for name in _TYPES.split()
}
_VERSIONS = defaultdict(list)
for _schema in onnx.defs.get_all_schemas_with_history():
    if not _schema.domain:
        _VERSIONS[_schema.name].append(_schema)


class NodeDraw(random.Random):
    def __init__(self, op, seed):
        super().__init__(f"{op} {seed}")
        self.numbers = np.random.default_rng(self.getrandbits(64))
        versions = sorted(_VERSIONS[op], key=lambda schema: schema.since_version)
        opsets = {max(schema.since_version, OPSETS[0]) for schema in versions if not schema.deprecated}
        self.op, self.opset = op, self.choice(sorted(opsets & set(OPSETS)) or [versions[0].since_version])
        self.schema = [schema for schema in versions if schema.since_version <= self.opset][-1]
        self.may_be_empty = self.chance(0.2)
        self._dtypes = {}

    def chance(self, share):
        return self.random() < share

    def maybe(self, value, share=0.5):
        """None leaves an input or an attribute out."""
        return value if self.chance(share) else None

    def option(self, *values):
        return self.choice((None, *values))

    def flag(self):
        return self.option(0, 1, 1)

    def dtype(self, place=0):
        """Of an input. Those that the schema ties together get the same."""
        name = self.schema.inputs[place].type_str
        if name not in self._dtypes:
            listed = {rule.type_param_str: rule.allowed_type_strs for rule in self.schema.type_constraints}
            allowed = [DTYPES[kind] for kind in sorted(listed.get(name, [name])) if kind in DTYPES]
            is_plain = np.float32 in allowed and self.chance(0.6)
            self._dtypes[name] = np.dtype(np.float32) if is_plain else self.choice(allowed)
        return self._dtypes[name]

    def size(self, most=5):
        return 0 if self.may_be_empty and self.chance(0.3) else self.choice((1, *range(1, most + 1)))

    def shape(self, least_rank=0, most_rank=4, most=5):
        return [self.size(most) for _ in range(self.randint(least_rank, most_rank))]

    def narrower(self, shape):
        """One that broadcasts to `shape`."""
        return [
            self.choice((1, size, size)) for size in shape[self.choice((0, self.randint(0, len(shape)))) :]
        ]

    def axis(self, rank):
        return self.randrange(-rank, rank) if rank else self.choice((0, -1))

    def axes(self, rank, least=0):
        """Now and then with a repeat."""
        chosen = self.sample(range(rank), self.randint(min(least, rank), rank))
        if chosen and self.chance(0.1):
            chosen.append(self.choice(chosen))
        return [axis - self.choice((0, rank)) for axis in chosen]

    def integers(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def single(self, value, dtype=np.int64):
        """As a scalar, or as exporters often write one: a list of one."""
        return np.full(self.choice(((), (), (1,))), value).astype(dtype)

    def values(self, shape, place=0, dtype=None):
        dtype = np.dtype(dtype or self.dtype(place))
        if dtype.kind == "f":
            return np.asarray(2 * self.numbers.standard_normal(shape), dtype)
        return np.asarray(
            self.numbers.integers(-9 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 10, shape), dtype
        )

    def tensor(self, least_rank=0, most_rank=4):
        return self.values(self.shape(least_rank, most_rank))

    def with_edges(self, values, edges=(0, 1, -1, 0.5, -2.5, 30, -30, np.inf, -np.inf, np.nan)):
        """Now and then, some of its floats are replaced."""
        if values.dtype.kind != "f" or self.chance(0.7):
            return values
        chosen = self.numbers.choice(edges, values.shape)
        return np.where(self.numbers.random(values.shape) < 0.4, chosen, values).astype(values.dtype)

    def case(self, *inputs, outputs=1, **named):
        """Each of `named` becomes the attribute or input of that name, if this opset has one."""
        inputs, attributes = list(inputs), {}
        places = {formal.name: place for place, formal in enumerate(self.schema.inputs)}
        for name, value in named.items():
            if value is not None and name in places:
                inputs += [None] * (places[name] + 1 - len(inputs))
                inputs[places[name]] = value if isinstance(value, np.ndarray) else np.array(value, np.int64)
            elif value is not None and name in self.schema.attributes:
                attributes[name] = value.tolist() if isinstance(value, np.ndarray) else value
        while inputs and inputs[-1] is None:
            inputs.pop()
        constants = [place for place, value in enumerate(inputs) if value is not None and self.chance(0.35)]
        outputs = min(outputs, self.schema.max_output)
        case = one_node(self.op, *inputs, opset=self.opset, outputs=outputs, constants=constants)
        case.model.graph.node[0].attribute.extend(
            helper.make_attribute(name, value, attr_type=int(self.schema.attributes[name].type))
            for name, value in attributes.items()
        )
        # ONNX Runtime refuses less where it cannot infer shapes at load.
        hidden = self.choice(("nothing", "sizes", "ranks"))
        for declared in (port.type.tensor_type for port in case.model.graph.input):
            if hidden == "ranks":
                declared.ClearField("shape")
            elif hidden == "sizes":
                for dim in declared.shape.dim:
                    dim.Clear()
        return case


DRAWS = {}


def draws(names):
    """Registers a function from a NodeDraw to a Case, for each of these operators."""

    def register(function):
        DRAWS.update(dict.fromkeys(names.split(), function))
        return function

    return register
