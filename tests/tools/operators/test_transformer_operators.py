"""Attention and its relatives, and Einsum, against onnx.reference, ONNX Runtime and NumPy."""

import itertools
from functools import partial

import numpy as np

from net_cases import BF16, F16, F32, F64, answer, checked_as, numbers, omitting, with_nan
from reference_cases import by_ort, by_reference, check_cases, one_node

attention = partial(one_node, "Attention", opset=24, expected=by_reference)
rotary = partial(one_node, "RotaryEmbedding", opset=23, expected=by_reference)
linear = partial(one_node, "LinearAttention", opset=27, outputs=2, expected=by_reference)
causal = partial(one_node, "CausalConvWithState", opset=27, outputs=2, expected=by_reference)


def attention_shapes(random):
    """Sizes on both sides of a panel, of the rows whose scores are held, and of a block of queries."""
    for (queries, keys, past), is_causal, dtype in itertools.product(
        [(1, 1, 70), (2, 19, 3), (5, 3, 0), (53, 101, 7), (260, 70, 0), (99, 99, 20)], (0, 1), (F32, F64)
    ):
        new = partial(random, dtype=dtype)
        cache = [new(2, 2, past, 9), new(2, 2, past, 51)] if past else []
        mask = new(2, 1, queries, past + keys) if queries % 3 == 2 else None
        split = new(2, 4, queries, 9), new(2, 2, keys, 9), new(2, 2, keys, 51)
        yield checked_as(attention(*split, mask, *cache, outputs=3, is_causal=is_causal), F64)
        joined = new(2, queries, 36), new(2, keys, 18), new(2, keys, 102)
        heads = {"q_num_heads": 4, "kv_num_heads": 2}
        yield checked_as(attention(*joined, mask, *cache, outputs=3, is_causal=is_causal, **heads), F64)


def attention_options(random):
    q, k, v = random(2, 6, 7, 5), random(2, 3, 11, 5), random(2, 3, 11, 3)
    allowed = random(2, 6, 7, 11) > 0
    allowed[..., 0] = True
    added = np.where(allowed, random(2, 6, 7, 11), -np.inf).astype(F32)
    for mask in (allowed, allowed[0, 0], allowed[:, :1, :1], added, added[0], added[0, 0, 0], added[..., :6]):
        yield attention(q, k, v, mask)
        yield attention(q, k, v, mask, softcap=0.3, scale=2.0)
    yield attention(q, k, v, (added > 0).astype(np.int8))
    # The reference adds 0 * -inf to the scores of a causal node with a boolean mask.
    lower = answer(attention(q, k, v, allowed & np.tri(7, 11, dtype=bool)))
    yield attention(q, k, v, allowed, is_causal=1, expected=lower)
    unmasked = answer(attention(q, k, v))
    yield attention(q, k, v, np.ones((7, 1), bool), opset=23, expected=unmasked)
    yield attention(q, k, v, random(7, 1), opset=23, expected=unmasked)
    yield attention(-q, k, v, scale=-(5**-0.5), expected=unmasked)
    # With counts, the last query goes with the last key that counts. So the first queries may see none.
    short, counts = random(2, 1, 7, 9), np.array([9, 2])
    seen = np.stack([np.tri(7, 9, count - 7, dtype=bool) for count in counts])[:, None]
    aligned = np.nan_to_num(answer(attention(q, k, v, np.where(seen, short, -np.inf).astype(F32)))[0])
    yield attention(q, k, v, short, None, None, counts, is_causal=1, expected=[aligned])
    for mode in range(4):
        cap = {"softcap": 0.5} if mode else {}
        options = {"outputs": 4, "is_causal": 1, "qk_matmul_output_mode": mode, "softmax_precision": 11}
        yield omitting(attention(q, k, v, added, **options, **cap), 1, 2)
    scaled = q @ k.repeat(2, axis=1).swapaxes(2, 3) * F32(5**-0.5)
    capped = answer(attention(q, k, v, softcap=0.5))
    yield attention(q, k, v, outputs=4, softcap=0.5, expected=[*capped, k, v, scaled])
    for dtype in (F16, BF16):
        halves = [values.astype(dtype) for values in (q, k, v, random(7, 22), k, v)]
        yield checked_as(attention(*halves, outputs=4), F64)
    yield checked_as(attention(q, k, v.astype(F16), outputs=3), F64, F32, F32, F16)
    for index in (0, 37, -1):
        for queries in (q, q[:, :, :1]):
            yield attention(with_nan(queries, index), k, v)
            yield attention(queries, with_nan(k, index), v)
            yield attention(queries, k, with_nan(v, index))
    yield attention(random(1, 2, 1, 70), random(1, 2, 21, 70), random(1, 2, 21, 203))

    # A query that may see no key gives zeros.
    allowed = allowed & (np.arange(7) != 3)[:, None]
    for mask in (allowed, np.where(allowed, 0, -np.inf).astype(F32)):
        yield attention(q, k, v, mask, expected=[np.nan_to_num(answer(attention(q, k, v, allowed))[0])])
    zeros = np.zeros((2, 6, 7, 3), F32)
    yield attention(q, k, v, None, None, None, np.array([0, 0]), expected=[zeros])
    yield attention(q, k[:, :, :0], v[:, :, :0], expected=[zeros])
    yield attention(q[:, :, :0], k, v, outputs=3, expected=[zeros[:, :, :0], k, v])
    yield attention(q, k[:, :, :0], v[:, :, :0], None, k, v, outputs=3, expected=[*unmasked, k, v])
    yield attention(q, k, v, None, k[:, :, :0], v[:, :, :0], outputs=3, expected=[*unmasked, k, v])
    yield attention(q[..., :0], k[..., :0], v, scale=1.0)
    yield attention(q, k, v[..., :0], outputs=4)

    yield attention(q[:, :4], k, v, expected="no multiple of 3")
    yield attention(q, k, v[:, :, 1:], expected="do not fit")
    yield attention(q[0], k[0], v[0], expected="'q_num_heads' must divide")
    yield attention(q, k, v, random(3, 11), expected="does not broadcast to [2,6,7,11]")
    yield attention(q, k, v, None, k, expected="together")
    yield attention(q, k, v, None, None, None, np.array([3, 12]), expected="holds 12")


def test_attention(tmp_path):
    check_cases(tmp_path, [*attention_shapes(numbers(1)), *attention_options(numbers(2))])


def rotary_cases(random):
    positions = np.array([[4, 0, 8], [1, -1, 2]])
    for interleaved, rotated, dtype in itertools.product((0, 1), (0, 6), (F32, F16)):
        new = partial(random, dtype=dtype)
        pairs = (rotated or 38) // 2
        options = {"interleaved": interleaved, "rotary_embedding_dim": rotated}
        yield checked_as(rotary(new(2, 5, 3, 38), new(9, pairs), new(9, pairs), positions, **options), F64)
        caches = new(2, 3, pairs), new(2, 3, pairs)
        yield checked_as(rotary(new(2, 3, 76), *caches, num_heads=2, **options), F64)
    x, cache = random(2, 1, 3, 4), random(9, 2)
    yield rotary(with_nan(x, 5), cache, -cache, positions[:1])
    yield rotary(x[:, :, :0], cache, cache, positions[:, :0], expected=[x[:, :, :0]])
    yield rotary(x, cache[:8], cache[:8], positions, expected="position 8 is out of range")
    yield rotary(x, cache, cache, positions, rotary_embedding_dim=6, expected="cannot rotate 6")
    yield rotary(x, cache, cache[:, :1], positions, expected="sin_cache has shape [9,1]")


def linear_attention_cases(random):
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    q, k, v, state = random(2, 7, 20), random(2, 7, 10), random(2, 7, 70), random(2, 2, 5, 35)
    for decay, beta, past in itertools.product((0, 2, 10), (0, 1, 2), (None, state)):
        rule = "_".join(["gated"] * bool(decay) + ["delta"] * bool(beta)) or "linear"
        gates = [-abs(random(2, 7, decay)) if decay else None, abs(random(2, 7, beta)) if beta else None]
        yield linear(q, k, v, past, *gates, update_rule=rule, **heads)
    plain = partial(linear, update_rule="linear", **heads)
    yield plain(q, with_nan(k, 33), v, scale=0.3)
    yield plain(q[:, :0], k[:, :0], v[:, :0], state)
    yield checked_as(plain(q.astype(F16), k.astype(F16), v.astype(F16), state), F32, F16, F32)
    yield checked_as(plain(q, k, v, state.astype(F16)), F32, F32, F16)
    yield linear(q, k, v, expected="needs a decay", **heads)
    yield plain(q, k, v, state[:1], expected="past_state has shape")


def causal_convolution_cases(random):
    for length, taps, has_past in itertools.product((1, 2, 9001), (1, 4), (False, True)):
        x, weights, bias = random(2, 3, length), random(3, 1, taps), random(3)
        past = random(2, 3, taps - 1) if has_past else None
        padded = np.concatenate([past if has_past else np.zeros((2, 3, taps - 1), F32), x], axis=2)
        y = sum(padded[..., tap : tap + length] * weights[..., tap] for tap in range(taps))
        yield causal(x, weights, None, past, expected=[y, padded[..., length:]])
        y = y + bias[:, None]
        yield causal(
            x, weights, bias, past, activation="silu", expected=[y / (1 + np.exp(-y)), padded[..., length:]]
        )
    x, weights, past = random(2, 3, 5), random(3, 1, 3), random(2, 3, 2)
    yield causal(with_nan(x, 3), weights)
    yield causal(x[..., :0], weights, None, past, expected=[x[..., :0], past])
    yield causal(x, weights[..., :0], expected="the weight has shape [3,1,0]")
    yield causal(x, weights, activation="relu", expected="not 'relu'")


def test_rotary_embedding_linear_attention_and_causal_convolution(tmp_path):
    random = numbers(3)
    check_cases(
        tmp_path, [*rotary_cases(random), *linear_attention_cases(random), *causal_convolution_cases(random)]
    )


def einsum(equation, *operands):
    wide = [values if values.dtype.kind in "iu" else values.astype(F64) for values in operands]
    result = np.asarray(np.einsum(equation, *wide, optimize=len(operands) > 2)).astype(operands[0].dtype)
    case = one_node("Einsum", *operands, equation=equation, expected=[result])
    case.tolerance = {"rtol": 2e-3 if result.dtype == F16 else 1e-4, "atol": 1e-4}
    return case


def random_einsums(random):
    generator = np.random.default_rng(5)
    for _ in range(200):
        sizes = dict(zip("abcdE", generator.choice([1, 2, 3, 7, 18], 5), strict=True))
        terms = [
            "".join(generator.choice(list(sizes), generator.integers(5)))
            for _ in range(generator.integers(1, 4))
        ]
        used = sorted(set("".join(terms)))
        output = "".join(generator.permutation(used)[: generator.integers(len(used) + 1)])
        operands = [random(*(sizes[label] for label in term)) for term in terms]
        case = einsum(f"{','.join(terms)}->{output}", *operands)
        case.tolerance["atol"] += 1e-6 * float(abs(case.expected[0]).max())
        yield case


def einsum_cases(random):
    for equation, *shapes in [
        ("bhqd,bhkd->bhqk", (2, 3, 70, 33), (2, 3, 101, 33)),
        ("bqhd,bkhd->kqbh", (2, 70, 3, 33), (2, 51, 3, 33)),
        ("ikl,ljk->ji", (130, 300, 3), (3, 220, 300)),
        ("i,j", (40,), (50,)),
        ("bA, Ac", (3, 4), (4, 5)),
        ("aB", (3, 4)),
        ("...ij,...jk", (2, 1, 9, 8), (3, 8, 7)),
        ("i...i->...i", (3, 2, 4, 3)),
        ("ij,ij->i", (3, 1), (1, 5)),
        (",", (), ()),
        ("ij,jk", (3, 0), (0, 4)),
        ("ij,jk", (0, 3), (3, 4)),
        ("bi,bij,bj->b", (500, 20), (500, 20, 30), (500, 30)),
        ("ab,cd,bc,ef,de,fg->ag", *[(60, 60)] * 6),  # As one sum it has 60^7 terms.
    ]:
        scale = F32(0.3 if len(shapes) > 3 else 1)
        yield einsum(equation, *(np.asarray(random(*shape) * scale) for shape in shapes))
    for dtype in (F16, F64, *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))):
        a, b = (abs(random(*shape) * 30).astype(dtype) for shape in ((2, 3, 5), (2, 5, 4)))
        yield einsum("bij,bjk->bk", a, b)
    yield einsum("ij,jk", with_nan(random(20, 20), 47), random(20, 20))
    x = random(2, 3)
    for equation, message in [
        ("ij,jk", "2 terms for 1 inputs"),
        ("i", "does not fit the shape"),
        ("i1", "only letters"),
        ("......", "only letters"),
        ("ii", "has size 3"),
        ("ij->ii", "'i' is repeated"),
        ("ij->k", "'k' is repeated, or is in no input"),
    ]:
        yield one_node("Einsum", x, equation=equation, expected=message)
    yield one_node("Einsum", x, x.T, equation="ij,jk->ik", opset=12, expected=by_ort)


def test_einsum(tmp_path):
    check_cases(tmp_path, [*einsum_cases(numbers(4)), *random_einsums(numbers(5))])
