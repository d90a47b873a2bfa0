"""The forms in which `tools/bench --rows operators` times each operator."""

from collections.abc import Callable, Iterator

from benchmarks.operator_forms import classical, layers, quantized, tensors
from benchmarks.operator_forms.form import ML, MS, Form

FAMILIES: dict[str, Callable[[], Iterator[Form]]] = {
    "unary": tensors.unary,
    "cast": tensors.casts,
    "binary": tensors.binary,
    "reduction": tensors.reduction,
    "movement": tensors.movement,
    "indexing": tensors.indexing,
    "random": tensors.random,
    "matrix": layers.matrix,
    "convolution": layers.convolution,
    "pooling": layers.pooling,
    "normalization": layers.normalization,
    "image": layers.image,
    "recurrent": layers.recurrent,
    "transformer": layers.transformer,
    "signal": layers.signal,
    "quantized": quantized.quantized,
    "ml": classical.ml,
    "text": classical.text,
}

_REASONS = {
    "its time is that of the nodes in its body": ["If", "Loop", "Scan", "SequenceMap"],
    "it passes on whole tensors, in a sequence or an optional": [
        *(f"Sequence{name}" for name in ("At", "Construct", "Empty", "Erase", "Insert", "Length")),
        *(f"Optional{name}" for name in ("", "GetElement", "HasElement")),
        "ConcatFromSequence",
        "SplitToSequence",
    ],
    "ORT runs it only with its past and present bound to the same memory": [MS + "SparseAttention"],
    "its input is one Python dictionary, whose conversion would be timed": [
        ML + "CastMap",
        ML + "DictVectorizer",
    ],
}
# Why an operator has no form.
UNTIMED = {op: reason for reason, ops in _REASONS.items() for op in ops}
