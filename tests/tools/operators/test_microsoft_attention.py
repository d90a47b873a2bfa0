"""The attention and normalisation layers that ONNX Runtime's tools write, against ONNX Runtime."""

from itertools import product

import numpy as np
import pytest
from onnx import TensorProto

from contrib_cases import contrib_node, planned_steps
from reference_cases import by_ort, check_cases, one_node
from samples import within

LOWEST = float(np.finfo(np.float32).min)
random = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _seed():
    random.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape):
    return random.standard_normal(shape).astype(np.float32)


def int32(values):
    return np.array(values, np.int32)


def integers(low, high, *shape, dtype=np.int32):
    return random.integers(low, high, shape).astype(dtype)


def in_halves(*inputs):
    return [x.astype(np.float16) if getattr(x, "dtype", None) == np.float32 else x for x in inputs]


def key_masks(batch, queries, keys):
    ends = integers(1, keys + 1, batch)
    return [
        None,
        ends,
        np.concatenate([ends, integers(0, 9, 2 * batch + 2)]),
        integers(-1, 3, batch, keys) | int32(np.arange(keys) == 0) & 1,
        integers(0, 2, batch, queries, keys),
    ]


def loosely(case):
    """A row that is masked whole has scores near -10,000, where floats are 0.001 apart."""
    return within(case, 2e-3, 2e-3)


def attention_cases():
    x, weights, bias = normal(2, 5, 6), normal(6, 24) / 2, normal(24)
    for causal, rows in product((0, 1), (None, 0, 3)):
        past = None if rows is None else normal(2, 2, 2, rows, 4)
        keys = 5 + (rows or 0)
        for mask in [*key_masks(2, 5, keys), int32([keys, 4, 1, 2]), int32([[1], [1]])]:
            options = {"num_heads": 2, "unidirectional": causal, "outputs": 1 if past is None else 2}
            yield loosely(
                contrib_node("Attention", x, weights, bias, mask, past, constants=(1, 2), **options)
            )
    # Padding on the left, where a query has no open key of its own.
    left = int32([[0, 0, 1, 1, 1], [1, 1, 1, 1, 1]])
    for value in (-2.0, LOWEST):
        options = {"num_heads": 2, "unidirectional": 1, "mask_filter_value": value}
        yield contrib_node("Attention", x, weights, bias, left, outputs=2, **options)
    for shape, causal in product([(1, 1), (1, 2), (2, 2)], (0, 1)):
        options = {"num_heads": 2, "unidirectional": causal, "scale": 0.3}
        yield contrib_node(
            "Attention", x, weights, None, int32([3, 5]), None, normal(*shape, 5, 5), **options
        )
    yield contrib_node("Attention", x, weights, bias, num_heads=3, qkv_hidden_sizes=[6, 6, 12], scale=0.0)
    yield contrib_node(
        "Attention", x[:, :1], weights, bias, None, normal(2, 2, 1, 7, 8), num_heads=1, outputs=2
    )
    long = normal(1, 300, 32), normal(32, 96) / 6, normal(96), int32([270])
    for causal in (0, 1):
        yield contrib_node("Attention", *long, constants=(1, 2), num_heads=2, unidirectional=causal)
    yield contrib_node("Attention", x[:0], weights, bias, num_heads=2, expected=[normal(0, 5, 8)])
    yield contrib_node("Attention", x[:, :0], weights, bias, num_heads=2, expected=[normal(2, 0, 8)])
    halves = in_halves(x, weights, bias)
    yield within(contrib_node("Attention", *halves, num_heads=2, outputs=2), 4e-3, 4e-3)

    def refused(text, *more, heads=2, **options):
        return contrib_node("Attention", x, weights, bias, *more, num_heads=heads, expected=text, **options)

    yield refused(
        "24 columns cannot be cut into [8,8,8] for the queries, keys and values of 3 heads", heads=3
    )
    yield refused("cannot be cut into [4,8,12]", qkv_hidden_sizes=[4, 8, 12])
    yield refused("num_heads is 0", heads=0)
    yield refused("mask_index has shape [3], and must have [2], [4], [8], [2,5] or [2,5,5]", int32([1, 1, 1]))
    yield refused("mask_index has 4 axes", integers(0, 2, 2, 1, 5, 5))
    yield refused("past has shape [2,2,2,3,5]", None, normal(2, 2, 2, 3, 5))
    yield refused("attention_bias has shape [1,1,1,5]", None, None, normal(1, 1, 1, 5))
    yield refused("'do_rotary' is set", do_rotary=1)
    yield refused("must have the same size", qkv_hidden_sizes=[6, 6, 12], outputs=2)


def quantized_attention_cases():
    x, bias = integers(0, 256, 2, 5, 16, dtype=np.uint8), normal(24)
    for dtype, shape, has_zeros in product((np.int8, np.uint8), ((), (24,)), (False, True)):
        # With 7 bits, ONNX Runtime's sums of pairs do not saturate on any processor.
        low = -64 if dtype == np.int8 else 0
        weights = integers(low, low + 128, 16, 24, dtype=dtype)
        scale = np.float32(random.uniform(1e-3, 2e-3, shape))
        zeros = (
            [np.uint8(120), integers(low + 60, low + 70, *shape, dtype=dtype)] if has_zeros else [None] * 2
        )
        inputs = x, weights, bias, np.float32(0.02 if has_zeros else 0.005), scale
        yield contrib_node("QAttention", *inputs, int32([5, 2]), *zeros, constants=(1, 2, 4), num_heads=2)
        past = normal(2, 2, 2, 3, 4)
        yield contrib_node(
            "QAttention", *inputs, None, *zeros, past, num_heads=2, unidirectional=1, outputs=2
        )
    yield contrib_node(
        "QAttention", *inputs[:4], normal(3), num_heads=2, expected="weight_scale has shape [3]"
    )


def multi_head(*inputs, outputs=1, **options):
    case = contrib_node("MultiHeadAttention", *inputs, num_heads=2, outputs=outputs, **options)
    if outputs == 4:  # ONNX Runtime does not infer its type.
        case.model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT
    return case


def multi_head_cases():
    for (queries, keys), causal, rows in product([(4, 4), (3, 5), (1, 1)], (0, 1), (0, 2)):
        width = 8 if rows else 12  # ONNX Runtime wants one size in a past.
        inputs = normal(2, queries, 8), normal(2, keys, 8), normal(2, keys, width), normal(16 + width)
        past = [normal(2, 2, rows, 4), normal(2, 2, rows, 4)] if rows else []
        for mask in key_masks(2, queries, keys + rows):
            yield loosely(multi_head(*inputs, mask, None, *past, outputs=3, unidirectional=causal))
        bias = normal(1, 2, queries, keys + rows)
        yield loosely(multi_head(*inputs, mask, bias, *past, outputs=4, unidirectional=causal))
        yield multi_head(*inputs, None, None, *past, outputs=4, unidirectional=causal, scale=0.2)
    query, cached = normal(2, 3, 8), [normal(2, 2, 5, 4), normal(2, 2, 5, 4)]
    yield multi_head(query, normal(2, 5, 8), normal(2, 5, 8))
    yield multi_head(query, normal(2, 0, 8), normal(2, 0, 8))
    yield multi_head(query, *cached)
    yield multi_head(query, *cached, normal(24), int32([5, 2]), constants=(3,), outputs=3)
    # A past that is a longer buffer, and beams that take each other's rows of it.
    token, buffers = [normal(4, 1, 8) for _ in range(3)], [normal(4, 2, 6, 4) for _ in range(2)]
    for beams in ([], [integers(0, 2, 2, 2, 6)]):
        yield multi_head(*token, None, None, None, *buffers, int32([3]), *beams, outputs=3)
    yield multi_head(*token, None, None, None, *buffers, int32([6]), expected="past_sequence_length is 6")
    yield multi_head(normal(2, 3, 2, 3, 4), expected="packed in 5 axes")
    yield multi_head(query, expected="key and value are required")
    yield multi_head(query, query, normal(2, 4, 8), expected="do not fit each other")
    yield multi_head(query, query, query, normal(8), expected="bias has shape [8], and must have [24]")
    yield multi_head(query, query, query, None, None, None, cached[0], expected="must be given together")


def angle_caches(rows, columns):
    angles = normal(rows, columns)
    return np.cos(angles), np.sin(angles)


GROUP_INPUTS = ["query", "key", "value", "past_key", "past_value", "last", "total", "cos", "sin", "positions"]
GROUP_INPUTS += ["bias", "sinks", "key_scale", "value_scale", "query_norm", "key_norm", "counts"]


def group_query(length, rows, last, total, given=(), packed=False, convert=None, **options):
    """Four heads of 16 on two of keys. The past has `rows`, and `given` replaces or adds inputs."""
    batch = len(last)
    inputs = {
        "query": normal(batch, length, 128 if packed else 64),
        "last": int32(last),
        "total": int32(total),
    }
    for name in ("key", "value"):
        inputs[name] = None if packed else normal(batch, length, 32)
        inputs[f"past_{name}"] = None if rows is None else normal(batch, 2, rows, 16)
    if options.get("do_rotary"):
        inputs["cos"], inputs["sin"] = angle_caches(total + 9, 8)
    inputs.update(given)
    ordered = [inputs.get(name) for name in GROUP_INPUTS]
    while ordered[-1] is None:
        ordered.pop()
    options = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3} | options
    return contrib_node("GroupQueryAttention", *(convert(*ordered) if convert else ordered), **options)


# Queries, rows of the past, seqlens_k and total_sequence_length.
STEPS = [
    (5, None, [4, 2], 5),  # A prompt with padding.
    (5, 0, [4], 5),
    (5, 9, [4, 4], 5),  # The same into a buffer.
    (1, 6, [6, 3], 7),
    (1, 9, [6, 3], 7),
    (3, 4, [6], 7),  # A later part of a prompt.
    (3, 9, [6], 7),
]


def without_padding(model, inputs):
    """The results of the queries past query_seqlens are not specified."""
    result, *caches = by_ort(model, inputs)
    for rows, count in zip(result, inputs[f"x{GROUP_INPUTS.index('counts')}"], strict=True):
        rows[count:] = 0
    return [result, *caches]


def group_query_cases():
    for step in STEPS:
        length, _, last, total = step
        bias = {"bias": normal(len(last), 1, length, total)}
        positions = {"positions": integers(0, 9, len(last), length, dtype=np.int64)}
        yield group_query(*step)
        yield group_query(*step, packed=True, do_rotary=1, scale=0.4)
        yield group_query(*step, positions, do_rotary=1, rotary_interleaved=1)
        yield group_query(*step, bias, local_window_size=2)
        # With these options ONNX Runtime takes another path, which gives queries of padding another window.
        window = -1 if min(last) + 1 < length else 3
        yield group_query(*step, bias, local_window_size=window, softcap=1.5)
        yield group_query(*step, {"sinks": normal(4)}, local_window_size=window)
        yield group_query(*step, smooth_softmax=1)
        yield group_query(*step, causal=0)
        for stage in (1, 2):
            yield group_query(*step, bias, outputs=4, qk_output=stage, local_window_size=window)
        yield within(group_query(*step, do_rotary=1, convert=in_halves), 5e-3, 5e-3)
    for window in (-1, 70):
        yield group_query(300, 20, [319], 320, {"bias": normal(1, 4, 300, 320)}, local_window_size=window)
        yield group_query(1, 320, [300, 50], 301, local_window_size=window)
    cos, sin = angle_caches(9, 8)
    wide = {"query": normal(1, 3, 256), "cos": cos, "sin": sin}
    yield group_query(3, None, [2], 3, wide, packed=True, do_rotary=1)
    for length, total in [(1, 6), (3, 6), (6, 6)]:
        no_keys = {"key": normal(1, 0, 32), "value": normal(1, 0, 32)}
        yield group_query(length, 6, [5], total, no_keys, do_rotary=1)
    yield group_query(3, 9, [4, 5, 2], 9, {"counts": int32([3, 1, 0])}, do_rotary=1, expected=without_padding)
    yield group_query(1, 4, [3, 1], 4, {"last": int32([[3], [1]]), "total": int32([4])}, constants=(6,))


def sliding_cache_cases():
    def resident_rows(tokens):
        def expected(model, inputs):
            """Those after them are not specified."""
            result, *caches = by_ort(model, inputs)
            for cache in caches:
                cache[:, :, tokens if tokens <= 5 else tokens + (5 - tokens) // 3 * 3 :] = 0
            return [result, *caches]

        return expected

    for length, tokens in [(2, 2), (9, 9), (1, 5), (1, 6), (1, 8), (1, 9), (4, 11), (7, 20)]:
        options = {"sliding_window_cache": 1, "local_window_size": 3, "do_rotary": 1}
        yield group_query(length, 5, [tokens - 1], tokens, expected=resident_rows(tokens), **options)


def quantized_cache_cases():
    for bits, kind, step in product((8, 4), ("PER_TENSOR", "PER_CHANNEL"), STEPS[1:]):
        given = {}
        for name in ("key", "value"):
            past = integers(0, 256, len(step[2]), 2, step[1], 2 * bits, dtype=np.uint8)
            given[f"past_{name}"] = past.view(np.int8) if bits == 8 else past
            scales = random.uniform(3, 5, (1,) if kind == "PER_TENSOR" else (1, 2, 1, 16))
            given[f"{name}_scale"] = np.float32(scales / 2**bits)
        yield group_query(*step, given, kv_cache_bit_width=bits, k_quant_type=kind, v_quant_type=kind)


def group_query_refusals():
    yield group_query(1, 4, [5], 5, expected="seqlens_k holds 5, and must be from 0 to 4")
    yield group_query(1, 4, [-1], 5, expected="seqlens_k holds -1")
    yield group_query(3, 4, [1], 7, expected="seqlens_k holds 1, and must be from 2 to 6")
    yield group_query(1, 2, [4], 5, expected="needs 4 rows of the past, but it has 2")
    yield group_query(3, 4, [1], 2, expected="total_sequence_length is 2")
    yield group_query(1, 4, [4], 5, {"counts": int32([2])}, expected="query_seqlens holds 2")
    yield group_query(
        1, 4, [4], 5, {"positions": [[-1]]}, do_rotary=1, expected="position -1 is out of range"
    )
    yield group_query(1, 4, [4], 5, {"cos": None}, do_rotary=1, expected="do_rotary needs cos_cache")
    yield group_query(1, 4, [4], 5, {"value": None}, expected="key and value must be given together")
    yield group_query(1, 4, [4], 5, {"last": int32([4, 4])}, expected="seqlens_k has shape [2]")
    yield group_query(1, 4, [4], 5, {"key_norm": normal(16)}, expected="k_norm_weight")
    yield group_query(1, 4, [4], 5, kv_num_heads=3, expected="must be a multiple of kv_num_heads")
    yield group_query(1, 4, [4], 5, outputs=4, expected="qk_output must be 1 or 2")
    small_cache = "GroupQueryAttention): local_window_size is 5, but the sliding cache has only 4 rows"
    yield group_query(1, 4, [4], 5, sliding_window_cache=1, local_window_size=5, expected=small_cache)


def rotary_cases():
    shapes = [((2, 3, 16), {}), ((2, 3, 16), {"num_heads": 2}), ((2, 2, 3, 8), {})]
    all_positions = [np.int64(2), np.int64([4]), integers(0, 7, 2, 3, dtype=np.int64)]
    for (shape, heads), positions, interleaved in product(shapes, all_positions, (0, 1)):
        inputs = normal(*shape), positions, *angle_caches(7, 4)
        yield contrib_node("RotaryEmbedding", *inputs, interleaved=interleaved, **heads)
    x = normal(2, 3, 16)
    for columns in (2, 4):
        caches = angle_caches(7, columns)
        yield contrib_node("RotaryEmbedding", x, positions, *caches, num_heads=2, rotary_embedding_dim=4)
    yield within(contrib_node("RotaryEmbedding", *in_halves(x, positions, *caches)), 2e-3, 2e-3)
    yield contrib_node(
        "RotaryEmbedding", x, [5], *caches, expected="position 7 is out of range for caches of 7"
    )
    yield contrib_node("RotaryEmbedding", x, [-1], *caches, expected="position -1 is out of range")
    yield contrib_node("RotaryEmbedding", x, [0, 1, 2], *caches, expected="position_ids has shape [3]")
    yield contrib_node("RotaryEmbedding", x, [0], *angle_caches(7, 3), expected="cannot be cut into heads")


def skip_norm_cases():
    shapes = [((2, 3, 37), (2, 3, 37)), ((2, 3, 8), (1, 3, 8)), ((2, 3, 8), (3, 8)), ((300, 64), (300, 64))]
    for op, most in [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)]:
        for (shape, skip), count, outputs in product(shapes, range(1, most + 1), (1, 4)):
            vectors = [normal(shape[-1]) for _ in range(count)]
            yield contrib_node(op, normal(*shape), normal(*skip), *vectors, outputs=outputs)
        x, gamma = normal(2, 3, 8), normal(8)
        yield contrib_node(op, x * 1e-6, x * 1e-6, gamma)
        yield contrib_node(op, x[:0], x[:0], gamma, expected=[x[:0]])
        yield within(
            contrib_node(op, *in_halves(x, x[::-1], gamma, gamma), outputs=4, epsilon=0.1), 4e-3, 4e-3
        )
        # As onnxruntime-genai writes it.
        case = contrib_node(op, x, x[::-1], gamma, outputs=4)
        case.model.graph.node[0].output[1:3] = ["", ""]
        del case.model.graph.output[1:3]
        yield case
        yield contrib_node(op, x, x[:, :1], gamma, expected="skip has shape [2,1,8]")
        yield contrib_node(op, x, x, gamma[:4], expected="gamma has shape [4], and must have [8]")
    yield contrib_node("SkipLayerNormalization", x, x, gamma, None, gamma)


def default_domain_norm_cases():
    x = normal(2, 3, 8)
    for op, most in [("LayerNormalization", 3), ("SimplifiedLayerNormalization", 2)]:
        for axis, outputs, dtype in product((-1, 1), (1, most), (np.float32, np.float64)):
            scale = normal(*x.shape[axis:]).astype(dtype)
            yield one_node(op, x.astype(dtype), scale, opset=12, axis=axis, outputs=outputs, epsilon=0.01)
        for types in [(np.float16, np.float16), (np.float16, np.float32), (np.float32, np.float16)]:
            inputs = x.astype(types[0]), normal(8).astype(types[1])
            yield within(one_node(op, *inputs, opset=14, outputs=most), 2e-3, 2e-3)
    yield one_node("LayerNormalization", x, normal(8), normal(8), opset=11)


def embed_norm_cases():
    ids, segments, mask = integers(0, 11, 2, 5), integers(0, 2, 2, 5), integers(0, 3, 2, 5)
    tables = normal(11, 12), normal(7, 12), normal(2, 12), normal(12), normal(12)
    op = "EmbedLayerNormalization"
    for positions, outputs in product((None, integers(0, 7, 1, 5), integers(0, 7, 2, 5)), (2, 3)):
        yield contrib_node(op, ids, segments, *tables, mask, positions, outputs=outputs, constants=(2, 3))
    yield contrib_node(
        op, ids, None, *tables[:2], None, *tables[3:], outputs=2, epsilon=0.1, mask_index_type=0
    )
    yield contrib_node(op, ids, None, *tables, outputs=2)
    yield within(contrib_node(op, ids, segments, *in_halves(*tables), mask, outputs=3), 4e-3, 4e-3)
    yield contrib_node(op, ids * 0 - 1, segments, *tables, expected="input_ids holds -1")
    yield contrib_node(
        op, ids, ids * 0 + 2, *tables, expected="segment_ids holds 2, but its embedding has 2 rows"
    )
    yield contrib_node(op, integers(0, 11, 1, 8), None, *tables, expected="position_embedding has 7 rows")
    yield contrib_node(
        op, ids, segments, *tables[:2], None, *tables[3:], expected="segment_embedding is omitted"
    )

    op = "QEmbedLayerNormalization"
    for dtype, has_segments in product((np.uint8, np.int8), (True, False)):
        low = np.iinfo(dtype).min
        quantized = [integers(low, low + 256, *table.shape, dtype=dtype) for table in tables]
        scales = [np.float32(random.uniform(0.01, 0.02)) for _ in tables]
        zeros = [integers(low + 100, low + 150, dtype=dtype) for _ in tables]
        if not has_segments:
            quantized[2] = scales[2] = zeros[2] = None
        inputs = ids, segments if has_segments else None, *quantized, mask, *scales, *zeros
        yield contrib_node(op, *inputs, outputs=2)
    yield contrib_node(op, *inputs[:-1], outputs=2, expected="beta needs a scale and a zero point")


@pytest.mark.parametrize(
    "cases",
    [
        attention_cases,
        quantized_attention_cases,
        multi_head_cases,
        group_query_cases,
        sliding_cache_cases,
        quantized_cache_cases,
        group_query_refusals,
        rotary_cases,
        skip_norm_cases,
        default_domain_norm_cases,
        embed_norm_cases,
    ],
)
def test_layers(tmp_path, cases):
    check_cases(tmp_path, cases())


def test_large_float16_weights_of_attention_are_converted_only_at_the_load(tmp_path):
    inputs = in_halves(normal(1, 3, 128), normal(128, 384) / 11, normal(384))
    case = within(contrib_node("Attention", *inputs, num_heads=2, constants=(1, 2)), 2e-3, 2e-3)
    check_cases(tmp_path, [case])
    assert planned_steps(tmp_path, case.model).count("Convert") == 2  # The input and the result.
