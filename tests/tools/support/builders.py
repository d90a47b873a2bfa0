"""Builds the models and data that the tests run."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

ONNX_TEST_DATA = Path(onnx.__file__).parent / "backend/test/data"


def parse_model(graph, weights=None, opset=17):
    """`graph` is in ONNX's text syntax: "(float[2] x) => (float[2] y) { y = Relu(x) }"."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> test {graph}')
    model.graph.initializer.extend(
        numpy_helper.from_array(values, name) for name, values in (weights or {}).items()
    )
    return model


def save_model(path, graph, weights=None, opset=17):
    onnx.save(parse_model(graph, weights, opset), path)
    return path


def save_tensor(path, values, name=""):
    """As .npy or .pb, by the extension."""
    if path.suffix == ".pb":
        onnx.save_tensor(numpy_helper.from_array(values, name), path)
    else:
        np.save(path, values)
    return path


def save_case(folder, graph, *data_sets):
    """In ONNX's test layout. A data set is (inputs, outputs); a tensor is an array or (array, name)."""
    folder.mkdir()
    save_model(folder / "model.onnx", graph)
    for number, data_set in enumerate(data_sets):
        data = folder / f"test_data_set_{number}"
        data.mkdir()
        for kind, tensors in zip(("input", "output"), data_set, strict=True):
            for index, tensor in enumerate(tensors):
                save_tensor(
                    data / f"{kind}_{index}.pb", *(tensor if isinstance(tensor, tuple) else (tensor,))
                )
    return folder


def floats(*values):
    return np.array(values, np.float32)


def random_image(seed):
    """Noise on large patches of colour. Plain noise would look the same to any pooling, whatever its seed."""
    random = np.random.default_rng(seed)
    patches = random.standard_normal((1, 3, 2, 2), np.float32).repeat(112, axis=2).repeat(112, axis=3)
    return patches + random.standard_normal(patches.shape, np.float32)


def save_chain(path, length, shape="[4,8]"):
    """Node n<i> is step i."""
    nodes = " ".join(f"[n{index}] x{index + 1} = Softmax(x{index})" for index in range(length))
    return save_model(path, f"(float{shape} x0) => (float{shape} x{length}) {{ {nodes} }}")


def save_branches(path, names, length, width):
    """From `stem`, a branch of nodes <name>0, <name>1, ... for each of `names`. They meet at `join`."""
    random = np.random.default_rng(0)
    nodes = ["[stem] stem = Softmax(x)"]
    for name in names:
        for index in range(length):
            nodes.append(
                f"[{name}{index}] {name}{index} = MatMul({f'{name}{index - 1}' if index else 'stem'}, {name})"
            )
    nodes.append(f"[join] y = Concat<axis = 0>({', '.join(f'{name}{length - 1}' for name in names)})")
    weights = {name: random.standard_normal((width, width), np.float32) / width**0.5 for name in names}
    return save_model(path, f"(float[n,{width}] x) => (float[?,{width}] y) {{ {' '.join(nodes)} }}", weights)


def save_scaling(path, factor, output="y"):
    path.parent.mkdir(parents=True, exist_ok=True)
    graph = f"(float[n] x) => (float[n] {output}) {{ [scale] {output} = Mul(x, factor) }}"
    return save_model(path, graph, {"factor": np.float32(factor)})
