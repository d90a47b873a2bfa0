"""The files that real_models.py checks. Each is exported or converted once, and kept in the cache."""

from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from benchmarks.models import cached, export_with, from_hub, minilm, minilm_inputs, noise
from benchmarks.quantized_models import Calibration


class NotExportedError(Exception):
    """PyTorch's exporter gave up on a model."""


class NotConvertedError(Exception):
    """A tool did not write the operators that its output is meant to check."""


REPOSITORIES = {
    "minilm": "Xenova/all-MiniLM-L6-v2",
    "kokoro": "onnx-community/Kokoro-82M-v1.0-ONNX",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}


def published(model: str, file: str) -> Path:
    return from_hub(f"{model}.{file}.onnx", REPOSITORIES[model], f"onnx/{file}.onnx")


def exported(model: str, exporter: str) -> Path:
    """Takes the names of export_real.py."""

    def export(folder: Path) -> None:
        folder.mkdir()
        export_with("export_real.py", model, exporter, folder)

    folder = cached(f"{model}.{exporter}", export)
    if (refusal := folder / "refusal.txt").exists():
        raise NotExportedError(refusal.read_text().splitlines()[0])
    return folder / "model.onnx"


def _to_float16(path: Path) -> None:
    onnx.save(convert_float_to_float16(onnx.load(minilm()), keep_io_types=True), path)


def _to_dynamic_int8(path: Path) -> None:
    quantization.quantize_dynamic(minilm(), path)


def _to_dynamic_int8_by_channel(path: Path) -> None:
    quantization.quantize_dynamic(minilm(), path, per_channel=True)


def _to_static_int8(path: Path) -> None:
    # The tool's default takes the mask of -3.4e38 too, whose range leaves nothing of the scores.
    quantization.quantize_static(
        minilm(),
        path,
        Calibration(minilm_inputs(4, length) for length in (8, 24, 64)),
        quant_format=quantization.QuantFormat.QDQ,
        op_types_to_quantize=["MatMul"],
    )


CONVERSIONS = {
    "float16": _to_float16,
    "int8-dynamic": _to_dynamic_int8,
    "int8-channels": _to_dynamic_int8_by_channel,
    "int8-qdq": _to_static_int8,
}


def converted_minilm(form: str) -> Path:
    return cached(f"minilm.{form}.onnx", CONVERSIONS[form])


def _expect_operators(path: Path, operators: str) -> None:
    found = {node.op_type for node in onnx.load(path, load_external_data=False).graph.node}
    if missing := sorted(set(operators.split()) - found):
        raise NotConvertedError(f"the converted model has no {', '.join(missing)}")


# The forms of convert_real.py, with operators that each must have.
_OPERATORS = {
    "bert-optimised": "Attention BiasGelu EmbedLayerNormalization SkipLayerNormalization",
    "minilm-optimised": "Attention BiasGelu EmbedLayerNormalization SkipLayerNormalization",
    "gpt2-optimised": "Attention EmbedLayerNormalization FastGelu SkipLayerNormalization",
    "q4": "GatherBlockQuantized MatMulNBits",
    "q4-level4": "GatherBlockQuantized MatMulNBits",
    "q8-level4": "MatMulNBits",
    "bnb4": "MatMulBnb4",
    "genai-int4": "GroupQueryAttention MatMulNBits SkipSimplifiedLayerNormalization",
    "genai-int4-level1": "GroupQueryAttention MatMulNBits SkipSimplifiedLayerNormalization",
}


def converted(model: str, form: str) -> Path:
    def convert(folder: Path) -> None:
        source: Path | str
        if form.startswith("genai"):
            source = REPOSITORIES.get(model, model)
        else:
            source = minilm() if model == "minilm" else exported(model, "torchscript")
        folder.mkdir()
        export_with("convert_real.py", form, source, folder)
        _expect_operators(folder / "model.onnx", _OPERATORS[form])

    return cached(f"{model.replace('/', '--')}.{form}", convert) / "model.onnx"


def genai_folder(repository: str) -> Path:
    """What onnxruntime-genai's builder makes of a model on the Hugging Face hub."""
    return converted("smollm2" if repository == REPOSITORIES["smollm2"] else repository, "genai-int4").parent


def qoperator_resnet() -> Path:
    def convert(path: Path) -> None:
        quantization.quantize_static(
            exported("resnet18", "torchscript"),
            path,
            Calibration([{"images": noise(8, 3, 224, 224)}]),
            quant_format=quantization.QuantFormat.QOperator,
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
        )
        _expect_operators(path, "QGemm QLinearAdd QLinearConv QLinearGlobalAveragePool")

    return cached("resnet18.qoperator.onnx", convert)
