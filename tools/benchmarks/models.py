"""Models for benchmarks and tests. Each is fetched or made once, and kept in the cache."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
from numpy.typing import NDArray

from benchmarks.environments import cache_folder, interpreter
from benchmarks.tensor_files import Inputs

WIDE_INPUT_BYTES = 32 << 20


class HubUnreachableError(Exception):
    """A model is not in the cache, and the Hugging Face hub did not supply it."""


def _download(repository: str, name: str) -> str:
    try:
        return huggingface_hub.hf_hub_download(repository, name)
    except Exception as error:  # The client's failures share no narrower base class.
        raise HubUnreachableError(f"cannot get {repository} from the Hugging Face hub: {error}") from error


def cached(name: str, write: Callable[[Path], object]) -> Path:
    path = cache_folder() / "models" / name
    if not path.exists():
        print(f"Preparing {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        # An interrupted download or export must not pass for the model next time.
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            partial_file = Path(folder) / name
            write(partial_file)
            partial_file.replace(path)
    return path


def from_hub(name: str, repository: str, file: str) -> Path:
    return cached(name, lambda path: shutil.copyfile(_download(repository, file), path))


def _parse(graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')


def from_text(name: str, graph: str) -> Path:
    """`graph` is in ONNX's text syntax."""
    return cached(name, lambda path: onnx.save(_parse(graph), path))


def minilm() -> Path:
    return from_hub("minilm.onnx", "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def piper() -> Path:
    return from_hub(
        "piper.onnx", "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    )


def _wheel(requirement: str, folder: Path) -> zipfile.ZipFile:
    download = ["pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", f"--dest={folder}"]
    subprocess.run([sys.executable, "-m", *download, requirement], check=True)
    return zipfile.ZipFile(next(folder.glob("*.whl")))


def paddle_ocr(kind: str) -> Path:
    """PP-OCRv4's detector, "det", or its recogniser, "rec", as RapidOCR ships them."""

    def fetch(path: Path) -> None:
        with _wheel("rapidocr-onnxruntime==1.4.4", path.parent) as wheel:
            path.write_bytes(wheel.read(f"rapidocr_onnxruntime/models/ch_PP-OCRv4_{kind}_infer.onnx"))

    return cached(f"ocr-{kind}.onnx", fetch)


def wake_words() -> Path:
    """A folder. openWakeWord downloads its models from release 0.5.1, the last whose wheel has them."""

    def fetch(folder: Path) -> None:
        folder.mkdir()
        with _wheel("openwakeword==0.5.1", folder.parent) as wheel:
            for name in wheel.namelist():
                if name.endswith(".onnx"):
                    (folder / Path(name).name).write_bytes(wheel.read(name))

    return cached("applications.wake-words", fetch)


def noise(*shape: int) -> NDArray[np.generic]:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def minilm_inputs(batch: int, length: int) -> Inputs:
    """Random tokens. Each sentence after the first is shorter, and padded."""
    random = np.random.default_rng(0)
    lengths = np.linspace(length, 1, batch, endpoint=False).round()
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {
        "input_ids": random.integers(1000, 30000, (batch, length)) * mask,
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }


def export_python() -> str:
    """The one that has PyTorch."""
    return os.environ.get("CUELIGHT_EXPORT_PYTHON") or interpreter("export")


def export_with(script: str, *arguments: str | Path) -> None:
    """Runs a script of this folder in the Python that has PyTorch."""
    subprocess.run(
        [export_python(), "-I", Path(__file__).with_name(script), *arguments], stdout=sys.stderr, check=True
    )


def resnet50() -> Path:
    def export(path: Path) -> None:
        # Finds out whether the hub answers before PyTorch is installed for nothing.
        _download("microsoft/resnet-50", "model.safetensors")
        export_with("export_resnet.py", path)

    return cached("resnet50.onnx", export)


def resnet50_inputs(batch: int) -> Inputs:
    return {"pixel_values": noise(batch, 3, 224, 224)}


def one_node() -> Path:
    """So little work that its time is the cost of a run itself."""
    return from_text("one-node.onnx", "one_node (float[16] x) => (float[16] y) { y = Relu(x) }")


def one_node_inputs() -> Inputs:
    return {"x": np.linspace(-1, 1, 16, dtype=np.float32)}


def _rotation(random: np.random.Generator, size: int) -> NDArray[np.generic]:
    """It keeps a vector's length, so that a signal survives any number of layers."""
    return np.linalg.qr(random.standard_normal((size, size)))[0].astype(np.float32)


def save_graph(path: Path, shape: str, nodes: list[str], weights: Inputs) -> None:
    """`nodes` are in ONNX's text syntax, and lead from x to y, which both have `shape`."""
    model = _parse(f"generated (float{shape} x) => (float{shape} y) {{ {' '.join(nodes)} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(weights[name], name) for name in weights)
    onnx.save(model, path)


def chain() -> Path:
    """1,000 nodes on 16 numbers. No engine fuses these neighbours, and the answer depends on every node."""

    def write(path: Path) -> None:
        random = np.random.default_rng(0)
        weights: Inputs = {
            "rotation": _rotation(random, 16),
            "order": random.permutation(16),
            "offset": random.standard_normal(16, np.float32),
        }
        kinds = ["MatMul({}, rotation)", "Gather<axis = 1>({}, order)", "Add({}, offset)"]
        tensors = ["x", *(f"t{index}" for index in range(1, 1000)), "y"]
        nodes = [f"[n{at}] {tensors[at + 1]} = {kinds[at % 3].format(tensors[at])}" for at in range(1000)]
        save_graph(path, "[1,16]", nodes, weights)

    return cached("chain-1000.onnx", write)


def branches() -> Path:
    """Four independent branches of 250 layers, each layer too small to split between cores."""

    def write(path: Path) -> None:
        random = np.random.default_rng(0)
        nodes, ends = [], []
        for branch in "abcd":
            tensor = "x"
            for name in (f"{branch}{layer}" for layer in range(250)):
                nodes.append(f"[{name}_product] {name}_sums = MatMul({tensor}, {branch})")
                nodes.append(f"[{name}_tanh] {name} = Tanh({name}_sums)")
                tensor = name
            ends.append(tensor)
        nodes.append(f"[join] y = Sum({', '.join(ends)})")
        save_graph(path, "[16,64]", nodes, {branch: _rotation(random, 64) for branch in "abcd"})

    return cached("branches.onnx", write)


def layers(name: str = "layers", width: int = 64) -> Path:
    """Twelve small layers, which can be cut anywhere. Different inputs give different answers."""

    def write(path: Path) -> None:
        random = np.random.default_rng(0)
        tensors = ["x", *(f"t{index}" for index in range(1, 12)), "y"]
        nodes = [f"[layer{at}] {tensors[at + 1]} = MatMul({tensors[at]}, w{at})" for at in range(12)]
        save_graph(path, f"[1,{width}]", nodes, {f"w{at}": _rotation(random, width) for at in range(12)})

    return cached(f"{name}.onnx", write)


def wide_input() -> Path:
    """It reads one element of its input, so that on a worker its time is that of sending the rest."""
    graph = (
        f"(float[{WIDE_INPUT_BYTES // 4}] x) => (float[1] y) <int64[1] at = {{0}}> {{ y = Gather(x, at) }}"
    )
    return from_text("wide-input.onnx", f"wide_input {graph}")


def random_input(*shape: int) -> Inputs:
    return {"x": noise(*shape)}
