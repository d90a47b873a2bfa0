"""Published image networks with seeded random weights, on which neither speed nor correctness depends."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks.models import cached
from benchmarks.network_builder import Network, random_weight

# Of each stage: how much a block widens, its output channels, the blocks, and the first one's stride.
MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def save_light_model(path: Path, name: str) -> str:
    """One of the onnx package's `light` models, up to its Softmax, with seeded random weights.

    As shipped, ConstantOfShape nodes stand for all but the smallest weights, and the answer is constant.
    The small ones are replaced too: they were trained to suit the rest. Returns the input's name.
    """
    model = onnx.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx")
    graph = model.graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    shapes = {name: values.shape for name, values in stored.items() if values.dtype == np.float32}
    shapes |= {
        node.output[0]: tuple(stored[node.input[0]])
        for node in graph.node
        if node.op_type == "ConstantOfShape"
    }
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    (image,) = (port for port in graph.input if port.name not in stored)
    readers = {tensor: (node, position) for node in nodes for position, tensor in enumerate(node.input)}

    def role(tensor: str) -> tuple[str, int]:
        node, position = readers[tensor]
        return role(node.output[0]) if node.op_type in ("Reshape", "Unsqueeze") else (node.op_type, position)

    random = np.random.default_rng(0)
    weights = (
        numpy_helper.from_array(
            random_weight(random, shapes[tensor], *role(tensor)) if tensor in shapes else stored[tensor],
            tensor,
        )
        for tensor in readers
        if tensor in shapes or tensor in stored
    )
    if nodes[-1].op_type == "Softmax":
        graph.output[0].name = nodes.pop().input[0]
    filled = onnx.helper.make_graph(nodes, name, [image], graph.output, list(weights))
    onnx.save(onnx.helper.make_model(filled, ir_version=8, opset_imports=model.opset_import), path)
    return str(image.name)


def light(name: str) -> Path:
    """Its input is `image`."""

    def write(path: Path) -> None:
        old = save_light_model(path, name)
        model = onnx.load(path)
        model.graph.input[0].name = "image"
        for node in model.graph.node:
            node.input[:] = ["image" if tensor == old else tensor for tensor in node.input]
        onnx.save(model, path)

    return cached(f"{name}.onnx", write)


def _image(side: int) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, side, side])


def _save_mobilenet(path: Path) -> None:
    network = Network()
    add, convolve = network.add, network.convolve
    bounds = [network.constant(np.float32(bound)) for bound in (0, 6)]

    def relu6(x: str) -> str:
        return add("Clip", x, *bounds)

    x, channels = relu6(convolve("image", 3, 32, 3, 2)), 32
    for factor, filters, blocks, first_stride in MOBILENET_STAGES:
        for block in range(blocks):
            wide = channels * factor
            y = relu6(convolve(x, channels, wide)) if factor > 1 else x
            y = convolve(relu6(convolve(y, wide, wide, 3, 1 if block else first_stride, wide)), wide, filters)
            x, channels = add("Add", x, y) if block else y, filters
    x = add("Flatten", add("GlobalAveragePool", relu6(convolve(x, channels, 1280))))
    network.save(path, _image(224), add("Gemm", x, shape=(1000, 1280), transB=1), [1, 1000])


def mobilenet_v2() -> Path:
    """As exporters write it, with its batch norms folded."""
    return cached("mobilenet_v2.onnx", _save_mobilenet)


class _Yolo(Network):
    """The layers of YOLOv8n for 80 classes, up to the boxes' sides and the classes' scores."""

    def layer(self, x: str, channels: int, filters: int, size: int = 1, stride: int = 1) -> str:
        y = self.convolve(x, channels, filters, size, stride)
        return self.add("Mul", y, self.add("Sigmoid", y))

    def join(self, *parts: str, axis: int = 1) -> str:
        return self.add("Concat", *parts, axis=axis)

    def block(self, x: str, channels: int, filters: int, count: int = 1, *, adds: bool = False) -> str:
        half = filters // 2
        parts = self.split(self.layer(x, channels, filters), half, half)
        for _ in range(count):
            y = self.layer(self.layer(parts[-1], half, half, 3), half, half, 3)
            parts.append(self.add("Add", parts[-1], y) if adds else y)
        return self.layer(self.join(*parts), half * len(parts), filters)

    def features(self) -> list[str]:
        x, stages = self.layer("image", 3, 16, 3, 2), []
        for width, count in ((32, 1), (64, 2), (128, 2), (256, 1)):
            x = self.block(self.layer(x, width // 2, width, 3, 2), width, width, count, adds=True)
            stages.append(x)
        pooled = [self.layer(x, 256, 128)]
        for _ in range(3):
            pooled.append(self.add("MaxPool", pooled[-1], kernel_shape=[5, 5], pads=[2] * 4))
        top, twice = (
            self.layer(self.join(*pooled), 512, 256),
            self.constant(np.array([1, 1, 2, 2], np.float32)),
        )

        def doubled(x: str) -> str:
            return self.add(
                "Resize", x, "", twice, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
            )

        middle = self.block(self.join(doubled(top), stages[2]), 384, 128)
        fine = self.block(self.join(doubled(middle), stages[1]), 192, 64)
        middle = self.block(self.join(self.layer(fine, 64, 64, 3, 2), middle), 192, 128)
        return [fine, middle, self.block(self.join(self.layer(middle, 128, 128, 3, 2), top), 384, 256)]

    def reshape(self, x: str, *shape: int) -> str:
        return self.add("Reshape", x, self.constant(shape))

    def detections(self) -> str:
        def branch(x: str, channels: int, width: int) -> str:
            return self.convolve(self.layer(self.layer(x, channels, width, 3), width, width, 3), width, width)

        levels = zip(self.features(), (64, 128, 256), strict=True)
        found = (
            self.reshape(self.join(branch(x, width, 64), branch(x, width, 80)), 1, 144, -1)
            for x, width in levels
        )
        boxes, scores = self.split(self.join(*found, axis=2), 64, 80)
        bins = self.add("Transpose", self.reshape(boxes, 1, 4, 16, -1), perm=[0, 2, 1, 3])
        places = self.constant(np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1))
        distances = self.add("Conv", self.add("Softmax", bins, axis=1), places)
        return self.join(self.reshape(distances, 1, 4, -1), self.add("Sigmoid", scores))


def yolov8n() -> Path:
    def write(path: Path) -> None:
        network = _Yolo()
        network.save(path, _image(640), network.detections(), [1, 84, 8400])

    return cached("yolov8n.onnx", write)
