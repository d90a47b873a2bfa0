"""Quantised forms of the benchmarks' models, as ONNX Runtime's tools write them."""

from collections.abc import Callable, Iterable
from pathlib import Path

from onnxruntime import quantization

from benchmarks.models import cached
from benchmarks.tensor_files import Inputs


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: Iterable[Inputs]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> Inputs | None:
        return next(self._batches, None)


def qdq(model: Callable[[], Path], inputs: Callable[[], Inputs]) -> Path:
    """With a scale for each channel of the weights."""

    def convert(path: Path) -> None:
        # It folds the batch norms, which would otherwise be quantised by themselves.
        quantization.quant_pre_process(
            model(), prepared := path.with_name("prepared.onnx"), skip_symbolic_shape=True
        )
        quantization.quantize_static(prepared, path, Calibration([inputs()]), per_channel=True)

    return cached(f"{model().stem}.qdq.onnx", convert)
