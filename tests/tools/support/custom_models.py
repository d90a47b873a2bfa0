"""Models with operators of the domain "test", and libraries of such operators."""

import onnx

from benchmarks.environments import ROOT
from builders import parse_model
from embedding import call


def custom_model(graph, version=2):
    model = parse_model(graph)
    model.opset_import.append(onnx.helper.make_opsetid("test", version))
    return model


def save_custom(folder, graph, version=2):
    onnx.save(custom_model(graph, version), folder / "custom.onnx")
    return folder / "custom.onnx"


def build_library(folder, source):
    """With nothing of cuelight's but its headers."""
    (folder / "cuelight").symlink_to(ROOT)
    options = ["-std=c++20", "-shared", "-fPIC", "-Wl,-z,defs", f"-I{folder}"]
    call("c++", *options, "-o", folder / "liboperators.so", "-xc++", "-", input=source)
    return folder / "liboperators.so"
