"""Forms of the operators on quantized tensors."""

from collections.abc import Iterator

import numpy as np

from benchmarks.operator_forms.form import (
    BOOL,
    F32,
    I8,
    I32,
    I64,
    MAP,
    MS,
    TOKENS,
    U8,
    Drawn,
    Form,
    floats,
    form,
    rounded,
    scale,
    weight,
)

# Scales and zero points.
UNSIGNED, SIGNED = (np.float32(0.02), np.uint8(50)), (np.float32(0.02), np.int8(0))
OF_SUMS = (np.float32(0.5), np.uint8(128))


def conversions() -> Iterator[Form]:
    for domain in ("", MS):
        yield form(domain + "QuantizeLinear", floats(*MAP), *UNSIGNED)
        yield form(domain + "DequantizeLinear", Drawn(U8, MAP), *UNSIGNED)
    for axis in (1, 3):
        each = scale(MAP[axis]), np.zeros(MAP[axis], I8)
        yield form("QuantizeLinear", floats(*MAP), *each, axis=axis)
        yield form("DequantizeLinear", Drawn(I8, MAP), *each, axis=axis)
    yield form("DequantizeLinear", Drawn(I8, (512, 384)), scale(512, 12), axis=1, block_size=32)
    yield form("DynamicQuantizeLinear", floats(*TOKENS), outputs=3)


def products() -> Iterator[Form]:
    b = weight(384, 384, dtype=I8, high=60)
    for rows in (1, 128):
        a, x = Drawn(U8, (rows, 384)), floats(rows, 384)
        yield form("MatMulInteger", a, b, UNSIGNED[1])
        yield rounded(form("QLinearMatMul", a, *UNSIGNED, b, *SIGNED, *OF_SUMS))
        yield rounded(form(MS + "QGemm", a, *UNSIGNED, b, *SIGNED, None, *OF_SUMS))
        yield form(MS + "MatMulIntegerToFloat", a, b, UNSIGNED[0], SIGNED[0], UNSIGNED[1])
        yield form(MS + "DynamicQuantizeMatMul", x, b, SIGNED[0])
        for bits in (4, 8):
            blocks = weight(384, 12, 4 * bits, dtype=U8, high=256)
            yield form(MS + "MatMulNBits", x, blocks, scale(384, 12), K=384, N=384, bits=bits, block_size=32)
        codes = weight(384 * 192, dtype=U8, high=256)
        yield form(MS + "MatMulBnb4", x, codes, scale(384 * 6), K=384, N=384, block_size=64, quant_type=1)
    x = Drawn(U8, (1, 64, 28, 28))
    for size, group in ((1, 1), (3, 1), (3, 64)):
        w = weight(64, 64 // group, size, size, dtype=I8, high=60)
        yield form("ConvInteger", x, w, UNSIGNED[1], group=group)
        yield rounded(form("QLinearConv", x, *UNSIGNED, w, *SIGNED, *OF_SUMS, group=group))
    w = weight(64, 64, 3, 3, dtype=I8, high=60)
    yield rounded(
        form(MS + "QLinearConv", Drawn(U8, (1, 28, 28, 64)), *UNSIGNED, w, *SIGNED, *OF_SUMS, channels_last=1)
    )
    w, units = weight(1, 128, 512, dtype=I8, high=60), (np.array([0.001], F32), np.zeros(1, I8))
    yield form(
        MS + "DynamicQuantizeLSTM", floats(50, 1, 128), w, w, *[None] * 5, *units, *units, hidden_size=128
    )
    w = weight(384, 1152, dtype=I8, high=4)
    yield form(
        MS + "QAttention",
        Drawn(U8, (1, 128, 384)),
        w,
        weight(1152),
        UNSIGNED[0],
        SIGNED[0],
        None,
        UNSIGNED[1],
        num_heads=6,
    )


def layers() -> Iterator[Form]:
    x = (Drawn(U8, MAP), *UNSIGNED)
    for op in ("QLinearAdd", "QLinearMul"):
        yield rounded(form(MS + op, *x, *x, *UNSIGNED))
        yield rounded(form(MS + op, *x, Drawn(U8, (64, 1, 1)), *UNSIGNED, *UNSIGNED))
    for op in ("QLinearSigmoid", "QLinearLeakyRelu", "QLinearGlobalAveragePool"):
        yield rounded(form(MS + op, *x, *UNSIGNED))
    yield rounded(form(MS + "QLinearAveragePool", *x, *UNSIGNED, kernel_shape=[3, 3]))
    yield rounded(form(MS + "QLinearSoftmax", *x, np.float32(1 / 256), np.uint8(0), axis=-1, opset=13))
    yield rounded(form(MS + "QLinearConcat", *OF_SUMS, *x, *x, axis=1))
    yield rounded(form(MS + "QLinearWhere", Drawn(BOOL, MAP), *x, *x, *OF_SUMS))
    yield form(MS + "NhwcMaxPool", Drawn(U8, (1, 56, 56, 64)), kernel_shape=[3, 3], strides=[2, 2])
    table = weight(5000, 192, dtype=U8, high=256)
    yield form(
        MS + "GatherBlockQuantized", table, Drawn(I64, (128,), 0, 5000), scale(5000, 12), block_size=32
    )
    ids = Drawn(I32, (4, 128), 0)
    tables = [weight(*shape, dtype=U8) for shape in ((100, 384), (128, 384), (100, 384), (384,), (384,))]
    yield form(
        MS + "QEmbedLayerNormalization",
        ids,
        ids,
        *tables,
        None,
        *[UNSIGNED[0]] * 5,
        *[UNSIGNED[1]] * 5,
        outputs=2,
    )


def quantized() -> Iterator[Form]:
    yield from conversions()
    yield from products()
    yield from layers()
