"""Forms of the layers of neural networks, and of the operators on images and signals."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.operator_forms.form import (
    F16,
    F32,
    F64,
    I32,
    I64,
    MAP,
    MS,
    PHOTO,
    TABLE,
    TOKENS,
    U8,
    Drawn,
    Form,
    Shape,
    floats,
    form,
    rounded,
    scale,
    weight,
)

PLANE, WAVE, VOLUME = (1, 1, 256, 256), (1, 64, 4000), (1, 8, 16, 32, 32)


def matrix() -> Iterator[Form]:
    for dtype in (F32, F64, F16, I32, I64):
        for given, table in (
            ((128, 384), (384, 384)),
            ((1, 1024), (1024, 1024)),
            (TABLE, (30, 1)),
            (TABLE, (30, 4)),
        ):
            yield form("MatMul", Drawn(dtype, given), weight(*table, dtype=dtype))
        for left, right in (
            ((12, 128, 64), (12, 64, 128)),
            ((5000, 4, 4), (5000, 4, 4)),
            ((512, 512), (512,)),
        ):
            yield form("MatMul", Drawn(dtype, left), Drawn(dtype, right))
    for dtype in (F32, F64):
        b, c = weight(384, 384, dtype=dtype), weight(384, dtype=dtype)
        yield from (form("Gemm", Drawn(dtype, (rows, 384)), b, c, transB=1) for rows in (1, 128))
        yield form("Gemm", Drawn(dtype, (384, 128)), b, c, transA=1, alpha=0.5, beta=2.0)
        heads = Drawn(dtype, (2, 6, 128, 64))
        yield form("Einsum", heads, heads, equation="bhid,bhjd->bhij")
        yield form("Einsum", heads, heads, equation="bhid,bhid->bhi")
        yield from (form("Einsum", heads, equation=f"bhid->{to}") for to in ("bihd", "bhdi", "bhd"))
        yield form("Einsum", Drawn(dtype, (512,)), Drawn(dtype, (384,)), equation="i,j->ij")
        yield form(MS + "CDist", Drawn(dtype, (500, 64)), weight(200, 64, dtype=dtype), metric="sqeuclidean")
    yield from (form("MatMul", Drawn(dtype, (20000, 3)), Drawn(dtype, (3, 3))) for dtype in (F32, F64))
    yield from (form("Det", floats(count, size, size)) for count, size in ((5000, 3), (4, 16)))
    yield form(MS + "FusedGemm", floats(128, 384), weight(384, 384), weight(384), activation="Relu")
    for op in ("FusedMatMul", "TransposeMatMul"):
        yield form(MS + op, floats(12, 128, 64), floats(12, 128, 64), transB=1, alpha=0.125)


def convolution() -> Iterator[Form]:
    x = floats(1, 64, 28, 28)
    yield from (form("Conv", x, weight(64, 64, k, k), pads=[k // 2] * 4) for k in (1, 3))
    yield form("Conv", Drawn(F16, x.shape), weight(64, 64, 3, 3, dtype=F16))
    yield from (form("Conv", floats(*MAP), weight(64, 1, k, k), group=64) for k in (3, 7))
    yield form("Conv", x, weight(64, 4, 3, 3), group=16)
    yield form("Conv", x, weight(64, 64, 3, 3), dilations=[2, 2])
    yield form("Conv", floats(1, 3, 224, 224), weight(32, 3, 3, 3), strides=[2, 2])
    yield form("Conv", floats(*MAP), weight(1, 64, 3, 3))
    yield from (form("Conv", floats(*PLANE), weight(1, 1, k, k)) for k in (3, 9))
    yield form("Conv", floats(1, 3, 256, 256), weight(3, 1, 5, 5), group=3)
    yield form("Conv", floats(*WAVE), weight(64, 64, 3))
    yield form("Conv", floats(*WAVE), weight(64, 1, 31), group=64)
    yield form("Conv", floats(1, 1, 16000), weight(64, 1, 10), strides=[5])
    yield form("Conv", floats(*VOLUME), weight(8, 8, 3, 3, 3))
    yield form("Conv", floats(1, 1, 160000), weight(1, 1, 63))
    yield form("Conv", floats(1, 3, 256, 256), weight(3, 3, 3, 3))
    yield form("Conv", x, weight(128, 1, 3, 3), group=64)
    yield form("Conv", x, floats(64, 64, 3, 3))
    yield form("ConvTranspose", floats(*PLANE), weight(1, 1, 4, 4), strides=[2, 2])
    yield form("ConvTranspose", floats(1, 513, 100), weight(513, 1, 1024), strides=[256])
    yield form("ConvTranspose", floats(*MAP), weight(64, 3, 3, 3))
    yield form("ConvTranspose", floats(16, 100, 1, 1), weight(100, 128, 4, 4))
    yield form("ConvTranspose", floats(1, 32, 100, 100), weight(32, 1, 2, 2), strides=[2, 2])
    yield form(MS + "FusedConv", x, weight(64, 64, 3, 3), activation="Relu")
    yield from (form("ConvTranspose", x, weight(64, 32, k, k), strides=[2, 2]) for k in (2, 4))
    yield form("ConvTranspose", x, weight(64, 1, 4, 4), strides=[2, 2], group=64)
    yield form("ConvTranspose", floats(1, 64, 500), weight(64, 32, 16), strides=[8])
    yield form("ConvTranspose", floats(*VOLUME), weight(8, 4, 2, 2, 2), strides=[2, 2, 2])
    yield form("DeformConv", x, weight(64, 64, 3, 3), floats(1, 18, 26, 26), since=22)


def pooling() -> Iterator[Form]:
    windows: list[tuple[Shape, int, int]] = [
        (MAP, 3, 2),
        (MAP, 2, 2),
        ((1, 256, 20, 20), 5, 1),
        (PLANE, 9, 1),
        (PLANE, 3, 1),
        (PHOTO, 2, 2),
    ]
    windows += [
        ((1, 3, 256, 256), 5, 1),
        (WAVE, 4, 4),
        ((1, 1, 160000), 25, 1),
        (VOLUME, 2, 2),
        (VOLUME, 3, 1),
    ]
    for shape, size, stride in windows:
        axes = len(shape) - 2
        pads = [size // 2 * (size % 2)] * 2 * axes
        for op in ("MaxPool", "AveragePool", "LpPool"):
            yield form(op, floats(*shape), kernel_shape=[size] * axes, strides=[stride] * axes, pads=pads)
    for shape in (MAP, PLANE):
        for dtype in (F64, F16, U8):
            yield form("MaxPool", Drawn(dtype, shape), kernel_shape=[3, 3], pads=[1] * 4)
        yield form("MaxPool", floats(*shape), kernel_shape=[2, 2], strides=[2, 2], outputs=2)
        yield form("MaxPool", floats(*shape), kernel_shape=[3, 3], dilations=[2, 2])
        yield form("AveragePool", floats(*shape), kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    for op in ("MaxPool", "AveragePool"):
        yield form(op, floats(*PLANE), kernel_shape=[31, 31], pads=[15] * 4)
        yield form(op, floats(*PHOTO), kernel_shape=[16, 16], strides=[16, 16])
        yield form(op, floats(1, 1, 160000), kernel_shape=[400], strides=[160])
        yield form(op, floats(1, 24, 64, 64), kernel_shape=[2, 2], strides=[2, 2])
        yield form(op, floats(64, 1, 28, 28), kernel_shape=[2, 2], strides=[2, 2])
    for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
        yield from (form(op, floats(*shape)) for shape in (MAP, (1, 2048, 7, 7), PHOTO, PLANE))
    places = np.arange(64 * 28 * 28).reshape(1, 64, 28, 28) * 4
    yield form("MaxUnpool", floats(1, 64, 28, 28), places, kernel_shape=[2, 2], strides=[2, 2])


def normalization() -> Iterator[Form]:
    for dtype in (F32, F64, F16):
        x, gain, each = Drawn(dtype, TOKENS), weight(384, dtype=dtype), weight(64, dtype=dtype, low=0.5)
        for op in ("Softmax", "LogSoftmax"):
            yield from (form(op, x, axis=axis) for axis in (1, 2))
        yield form("LayerNormalization", x, gain, gain)
        yield form("RMSNormalization", x, gain, since=23)
        yield form("BatchNormalization", Drawn(dtype, MAP), each, each, each, each)
    yield from (form("Softmax", floats(*shape), axis=1) for shape in ((1, 50257), (50000, 2), TABLE, PHOTO))
    x, gain, each = floats(*TOKENS), weight(384), weight(64)
    yield form("LayerNormalization", floats(*TABLE), weight(30), weight(30))
    for dtype in (F32, F64):
        yield form("BatchNormalization", Drawn(dtype, TABLE), *[weight(30, dtype=dtype, low=0.5)] * 4)
    yield form("Softmax", Drawn(F64, TABLE))
    yield form("LayerNormalization", floats(50000, 4), weight(4), weight(4))
    yield form("LRN", floats(1, 3, 224, 224), size=3)
    yield form("SimplifiedLayerNormalization", x, gain)
    yield from (form("InstanceNormalization", floats(*shape), each, each) for shape in (MAP, WAVE))
    yield form("GroupNormalization", floats(*MAP), each, each, num_groups=8)
    yield from (form("LpNormalization", x, axis=axis, p=p) for axis in (1, 2) for p in (1, 2))
    yield form("MeanVarianceNormalization", floats(*MAP))
    yield form("MeanVarianceNormalization", floats(8400, 80), axes=[1])
    yield from (form("LpNormalization", floats(*shape), axis=1) for shape in ((40000, 3), PHOTO))
    yield form("Softmax", floats(40000, 3), axis=0)
    yield form("Softmax", Drawn(F64, (40000, 3)))
    yield form("LRN", floats(*MAP), size=5)
    yield form(MS + "SkipLayerNormalization", x, x, gain, gain)
    yield form(MS + "SkipSimplifiedLayerNormalization", x, x, gain)
    ids = Drawn(I32, (4, 128), 0)
    tables = weight(100, 384), weight(128, 384), weight(100, 384)
    yield form(MS + "EmbedLayerNormalization", ids, ids, *tables, gain, gain, outputs=2)


def image() -> Iterator[Form]:
    def resize(dtype: str, shape: Shape, sizes: Shape, **attributes: object) -> Form:
        plain = form("Resize", Drawn(dtype, shape), None, None, sizes, outputs=1, since=21, **attributes)
        if dtype == U8 and "antialias" in attributes:  # ORT rounds between its two passes.
            plain = replace(plain, judged_in=F32)
        return rounded(plain) if attributes["mode"] != "nearest" else plain

    small, doubled = (1, 3, 224, 224), (1, 64, 56, 56)
    for dtype in (F32, U8):
        for mode in ("nearest", "linear", "cubic")[: 3 if dtype == F32 else 2]:
            yield resize(dtype, (1, 64, 28, 28), doubled, mode=mode)
            yield resize(dtype, PHOTO, small, mode=mode)
            if mode != "cubic":  # ORT refuses it.
                yield resize(dtype, (1, 480, 640, 3), (1, 224, 224, 3), mode=mode)
        for mode in ("linear", "cubic"):
            yield resize(dtype, PHOTO, small, mode=mode, antialias=1)
            yield resize(dtype, (1, 480, 640, 3), (1, 224, 224, 3), mode=mode, antialias=1)
    for mode in ("nearest", "linear"):
        yield resize(F32, (1, 28, 28, 64), (1, 56, 56, 64), mode=mode)
        yield resize(F32, (1, 4, 8, 16, 16), (1, 4, 16, 32, 32), mode=mode)
        yield resize(F32, (1, 64, 2000), WAVE, mode=mode)
        yield form("Upsample", floats(1, 64, 28, 28), np.array([1, 1, 2, 2], F32), mode=mode, since=9)
    yield resize(
        F32, (1, 21, 32, 32), (1, 21, 256, 256), mode="linear", coordinate_transformation_mode="align_corners"
    )
    yield resize(
        F32,
        (1, 64, 28, 28),
        doubled,
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
    yield resize(U8, (1, 1500, 2000, 3), (1, 224, 224, 3), mode="cubic", antialias=1)
    yield resize(U8, (1, 1, 100, 1920), (1, 1, 200, 3840), mode="linear")
    yield resize(F32, (1, 3, 64, 64), (1, 3, 256, 256), mode="nearest")
    yield resize(F32, (1, 3, 100, 100), (1, 3, 250, 250), mode="linear", antialias=1)
    yield resize(F32, (1, 1, 16000), (1, 1, 64000), mode="linear")
    yield resize(F16, (1, 64, 28, 28), doubled, mode="linear")
    for dtype in (F32, U8):
        box = np.array([0, 0, 0.125, 0.25, 1, 1, 0.875, 0.75], F32)
        crop = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
        yield rounded(form("Resize", Drawn(dtype, PHOTO), box, None, small, outputs=1, since=21, **crop))
    yield resize(I32, (1, 64, 28, 28), doubled, mode="linear")
    for shape in (MAP, (1, 3, 128, 128)):
        grid = Drawn(F32, (1, *shape[2:], 2), -1.1, 1.1)
        yield from (
            form("GridSample", floats(*shape), grid, mode=mode) for mode in ("nearest", "linear", "cubic")
        )
        yield form("GridSample", floats(*shape), grid, padding_mode="border", align_corners=1)
    grid = Drawn(F32, (1, 256, 256, 2), -1.1, 1.1)
    yield form("GridSample", floats(*PLANE), grid, mode="nearest", padding_mode="border")
    yield form("GridSample", floats(*VOLUME), Drawn(F32, (1, 16, 32, 32, 3), -1, 1))
    yield form(MS + "GridSample", floats(*MAP), Drawn(F32, (1, 56, 56, 2), -1, 1))
    yield form("AffineGrid", floats(2, 2, 3), [2, 3, 256, 256])
    corners = np.linspace(0, 20, 50, dtype=F32)[:, None] + np.array([0, 1, 24, 30], F32)
    for mode in ("avg", "max"):
        sizes = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
        yield form("RoiAlign", floats(*MAP), corners, [0] * 50, outputs=1, since=21, mode=mode, **sizes)
    yield form("MaxRoiPool", floats(*MAP), np.pad(corners, ((0, 0), (1, 0))), pooled_shape=[7, 7])


def recurrent() -> Iterator[Form]:
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        for batch, sides in ((1, 1), (16, 2)):
            w, r = (weight(sides, gates * 128, 128, high=0.05) for _ in range(2))
            direction = "bidirectional" if sides == 2 else "forward"
            yield form(op, floats(50, batch, 128), w, r, hidden_size=128, direction=direction)


def transformer() -> Iterator[Form]:
    heads, x, cache = floats(1, 6, 128, 64), floats(1, 128, 384), floats(1, 6, 512, 64)
    yield from (form("Attention", heads, heads, heads, is_causal=causal, since=23) for causal in (0, 1))
    yield form("Attention", floats(1, 6, 1, 64), cache, cache, since=23)
    yield form(MS + "Attention", x, weight(384, 1152, high=0.05), weight(1152), num_heads=6)
    yield form(MS + "MultiHeadAttention", x, x, x, num_heads=6)
    shared, lengths = floats(1, 128, 128), (np.array([127], I32), np.int32(128))
    yield form(
        MS + "GroupQueryAttention",
        x,
        shared,
        shared,
        None,
        None,
        *lengths,
        num_heads=6,
        kv_num_heads=2,
        outputs=3,
    )
    table, places = weight(128, 32), Drawn(I64, (1, 128), 0, 128)
    for interleaved in (0, 1):
        yield form("RotaryEmbedding", heads, table, table, places, interleaved=interleaved, since=23)
        yield form(MS + "RotaryEmbedding", heads, places, table, table, interleaved=interleaved)
    for length in (1, 128):
        yield form(MS + "CausalConvWithState", floats(1, 1024, length), weight(1024, 1, 4), outputs=2)
        yield form("CausalConvWithState", floats(1, 1024, length), weight(1024, 1, 4), outputs=2, since=27)
    for op, since in (("LinearAttention", 27), (MS + "LinearAttention", 1)):
        yield form(op, x, x, x, q_num_heads=6, kv_num_heads=6, update_rule="linear", outputs=2, since=since)
    up, down = weight(4, 256, 384, high=0.05), weight(4, 384, 256, high=0.05)
    yield form(MS + "MoE", floats(128, 384), floats(128, 4), up, None, down, k=2, activation_type="relu")
    up, down = weight(4, 256, 192, dtype=U8, high=256), weight(4, 384, 128, dtype=U8, high=256)
    experts = up, scale(4, 256), None, down, scale(4, 384)
    yield form(
        MS + "QMoE",
        floats(128, 384),
        floats(128, 4),
        *experts,
        k=2,
        activation_type="relu",
        normalize_routing_weights=1,
    )
    yield form(
        MS + "MRotaryEmbedding",
        x,
        Drawn(I64, (3, 1, 128), 0, 128),
        table,
        table,
        num_heads=6,
        mrope_section=[16, 8, 8],
    )
    yield form(MS + "GatedAdd", x, x, floats(1, 128, 1))
    yield form(MS + "GatedRMSNorm", x, weight(64), x)
    gates = floats(1, 2048, 32)
    yield form(MS + "LinearAttentionGate", gates, weight(32), weight(32), gates, outputs=2)
    for length in (1, 128):
        q = Drawn(F32, (1, length, 6, 64), -0.2, 0.2)
        decay, beta = Drawn(F32, (1, length, 6), -1, 0), Drawn(F32, (1, length, 6), 0, 1)
        yield form(MS + "GatedDeltaNet", q, q, q, None, decay, beta, floats(1, 6, 64, 64), outputs=2)


def signal() -> Iterator[Form]:
    for length in (512, 400):
        yield form("DFT", floats(64, length, 1), None, 1, onesided=1)
        # ORT's float32 is off by 1e-4 at a length that is no power of two.
        yield replace(form("DFT", floats(64, length, 2), None, 1, inverse=1), judged_in=F64)
        yield form("STFT", floats(1, 16000, 1), 160, weight(length))
    yield from (form(f"{name}Window", Drawn(I64, (), 4096, 4097)) for name in ("Hann", "Hamming", "Blackman"))
    yield form("MelWeightMatrix", Drawn(I64, (), 80, 81), 512, 16000, np.float32(0), np.float32(8000))
