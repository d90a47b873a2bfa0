"""Random elementwise graphs on the simulated GPU, whose super kernels compute them in chains."""

import numpy as np
import pytest

import cuelight
from benchmarks.accuracy import same_bits
from builders import save_model

# The first three can only be broadcast to the last ones. A reshape cuts 24 elements into other axes.
SHAPES = [(), (4,), (3, 1), (2, 3, 4), (2, 3, 4)]
TYPES = {"1": np.float32, "10": np.float16, "6": np.int32}


def random_graph(seed):
    """Its text, inputs and weights, and its outputs by NumPy. Every operator here has one exact answer."""
    random = np.random.default_rng(seed)
    inputs = {
        f"x{at}": (8 * random.standard_normal(shape)).astype(np.float32) for at, shape in enumerate(SHAPES)
    }
    weights = {"flat": np.array([4, 6]), "back": np.array([2, 3, 4]), "row": np.float32([1, 2, 3, 4, 5, 6])}
    values, nodes = dict(inputs), []

    def add(text, value):
        nodes.append(f"t{len(nodes)} = {text}")
        values[name := f"t{len(nodes) - 1}"] = np.asarray(value)
        return name

    def cast(name, number):
        dtype = TYPES[number]
        return (
            name
            if values[name].dtype == dtype
            else add(f"Cast<to={number}>({name})", values[name].astype(dtype))
        )

    last = "x4"
    for _ in range(random.integers(2, 14)):
        number = random.choice(list(TYPES), p=[0.6, 0.25, 0.15])
        a, b = (
            cast(last, number),
            cast(random.choice([it for it in values if values[it].ndim != 2 or it == "x2"]), number),
        )
        x, y = values[a], values[b]
        match random.integers(6):
            case 0:
                last = add(f"Add({a}, {b})", x + y)
            case 1:
                last = add(f"Sub({b}, {a})", y - x)
            case 2:
                last = add(f"Max({a}, {b})", np.maximum(x, y))
            case 3:
                last = add(f"Neg({a})", -x)
            case 4:
                is_less = add(f"Less({a}, {b})", x < y)
                last = add(f"Where({is_less}, {a}, {b})", np.where(x < y, x, y))
                del values[is_less]
            case 5:
                flat = add(f"Reshape({(a := cast(a, '1'))}, flat)", values[a].reshape(4, 6))
                raised = add(f"Add({flat}, row)", values[flat] + weights["row"])
                last = add(f"Reshape({raised}, back)", values[raised].reshape(2, 3, 4))
    outputs = list(dict.fromkeys([last, random.choice([it for it in values if it not in inputs])]))[
        : 1 + seed % 2
    ]

    def ports(names):
        kinds = {"float32": "float", "float16": "float16", "int32": "int32"}
        shapes = {it: str(list(values[it].shape)) if values[it].ndim else "" for it in names}
        return ", ".join(f"{kinds[values[it].dtype.name]}{shapes[it]} {it}" for it in names)

    text = f"({ports(inputs)}) => ({ports(outputs)}) {{ {' '.join(nodes)} }}"
    return (
        text,
        {name: np.asarray(it) for name, it in inputs.items()},
        weights,
        [values[it] for it in outputs],
    )


@pytest.mark.parametrize("streams", [1, 2])
def test_chains_give_numpys_bits(streams, tmp_path):
    for seed in range(200):
        text, inputs, weights, expected = random_graph(seed)
        model = save_model(tmp_path / "m.onnx", text, weights)
        session = cuelight.InferenceSession(model, device="simulated:0", streams=streams)
        for _ in range(2):  # The second captures a graph.
            assert same_bits(session.run(None, inputs), expected), text
