"""Converts a model with ONNX Runtime's tools: convert_real.py FORM SOURCE FOLDER writes FOLDER/model.onnx.

SOURCE is an ONNX file, or for the forms of onnxruntime-genai a model's name on the Hugging Face hub.
"""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model


def optimise(kind: str, width: int, source: str, path: Path) -> None:
    # Level 0 leaves out the passes of a session, whose result depends on the processor.
    optimize_model(source, kind, num_heads=12, hidden_size=width, opt_level=0).save_model_to_file(str(path))


def quantise_blocks(source: str, path: Path, **options: object) -> None:
    # For int4 the tool declares opset 21, but converts no node to it.
    model = onnx.version_converter.convert_version(onnx.load(source), 21)
    quantiser = MatMulNBitsQuantizer(model, algo_config=DefaultWeightOnlyQuantConfig(**options))
    quantiser.process()
    onnx.save(quantiser.model.model, path)


def quantise_bnb4(source: str, path: Path) -> None:
    quantiser = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, block_size=64)
    quantiser.process()
    onnx.save(quantiser.model.model, path)


def build_for_genai(source: str, path: Path, extra_options: tuple[str, ...] = ()) -> None:
    with tempfile.TemporaryDirectory() as cache:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
        places = ["-m", source, "-o", str(path.parent), "-c", cache]
        subprocess.run([*builder, *places, "--extra_options", "hf_token=false", *extra_options], check=True)


CONVERTERS: dict[str, Callable[[str, Path], None]] = {
    "bert-optimised": functools.partial(optimise, "bert", 768),
    "minilm-optimised": functools.partial(optimise, "bert", 384),
    "gpt2-optimised": functools.partial(optimise, "gpt2", 768),
    "q4": functools.partial(quantise_blocks, block_size=32, op_types_to_quantize=("MatMul", "Gather")),
    "q4-level4": functools.partial(
        quantise_blocks, block_size=32, op_types_to_quantize=("MatMul", "Gather"), accuracy_level=4
    ),
    "q8-level4": functools.partial(quantise_blocks, block_size=64, bits=8, accuracy_level=4),
    "bnb4": quantise_bnb4,
    "genai-int4": build_for_genai,
    "genai-int4-level1": functools.partial(build_for_genai, extra_options=("accuracy_level=1",)),
}


def main(form: str, source: str, folder: str) -> None:
    CONVERTERS[form](source, Path(folder, "model.onnx"))


if __name__ == "__main__":
    main(*sys.argv[1:])
