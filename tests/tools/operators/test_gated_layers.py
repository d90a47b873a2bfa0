"""The gated and recurrent layers that onnxruntime-genai's builder writes, against ONNX Runtime."""

from functools import partial
from itertools import pairwise, product

import numpy as np
import onnx
import pytest

from builders import parse_model
from contrib_cases import contrib_node
from net_cases import BF16, F16, F32, checked_as, numbers, omitting, with_nan
from programs import run
from reference_cases import by_ort, check_cases

RULES = ("linear", "gated", "delta", "gated_delta")


def int32(*values):
    return np.array(values, np.int32)


def as_type(dtype, *inputs):
    return [x.astype(dtype) for x in inputs]


def rounded_once(case, *types):
    """Expects ONNX Runtime's answer in float32, rounded to `types` or to the first input's type."""
    return checked_as(case, F32, *types, reference=by_ort)


def convolution_cases(random):
    convolve = partial(contrib_node, "CausalConvWithState", outputs=2)
    for length, taps, dilation, has_past in product((1, 2, 19), (1, 4), (1, 3), (False, True)):
        kept = (taps - 1) * dilation
        weights, bias = random(6, 1, taps), random(6)
        past = random(2, 6, kept) if has_past else None
        yield convolve(random(2, 6, length), weights, None, past, dilation=dilation, constants=(1,))
        past = random(2, kept, 2, 3) if has_past else None
        options = {"dilation": dilation, "channels_last": 1, "activation": "silu"}
        yield convolve(random(2, length, 2, 3), weights, bias, past, **options)
    x, weights, bias, past = random(2, 3, 5), random(3, 1, 3), random(3), random(2, 3, 2)
    yield convolve(random(1, 3, 9001), weights, bias, random(1, 3, 14), dilation=7, activation="swish")
    yield convolve(random(2, 5, 3), weights, bias, channels_last=1, ndim=1, state_window=0)
    yield convolve(with_nan(x, 3), weights, bias, past)
    yield convolve(x, weights, bias, past, constants=(0, 1, 2, 3))
    yield convolve(x[:0], weights, bias, past[:0])
    yield convolve(x[..., :0], weights, bias, past)
    yield convolve(random(2, 0, 3), weights, bias, random(2, 2, 3), channels_last=1)
    yield omitting(convolve(x, weights, bias, past), 1)
    for dtype in (F16, BF16):
        yield rounded_once(convolve(*as_type(dtype, x, weights, bias, past), activation="silu"))

    yield convolve(x[0], weights, expected="the input has shape [3,5]")
    yield convolve(x[0], weights, channels_last=1, expected="the input has shape [3,5]")
    yield convolve(x, weights[:2], expected="the weight has shape [2,1,3]")
    yield convolve(x, weights[..., :0], expected="the weight has shape [3,1,0]")
    yield convolve(x, weights, bias[:2], expected="the bias has shape [2]")
    yield convolve(x, weights, bias, past, dilation=2, expected="past_state has shape [2,3,2]")
    yield convolve(x, weights, dilation=0, expected="dilation")
    yield convolve(x, weights, dilation=2**62, expected="dilation")
    yield convolve(x, weights, dilation=2**60, expected="past the limit")
    yield convolve(x, weights, channels_last=2, expected="channels_last")
    yield convolve(x, weights, activation="relu", expected="not 'relu'")
    yield convolve(x, weights, ndim=2, expected="'ndim' must be 1")
    yield convolve(x, weights, outputs=3, expected="it has state_update")
    for name in ("state_window", "state_length", "state_channels_last", "input_channels"):
        yield convolve(x, weights, expected=f"'{name}' is set", **{name: 1})


def linear_attention_cases(random):
    def attend(*inputs, queries=2, values=4, **options):
        options = {"q_num_heads": queries, "kv_num_heads": values, "outputs": 2} | options
        return contrib_node("LinearAttention", *inputs, **options)

    for (queries, keys, values), rule, length in product(
        [(2, 2, 2), (6, 2, 2), (2, 2, 6), (4, 1, 2), (2, 3, 6)], RULES, (1, 7)
    ):
        inputs = [random(2, length, width) for width in (5 * queries, 5 * keys, 35 * values)]
        past = random(2, values, 5, 35) if keys != 1 else None
        # A gate that the rule does not use is ignored.
        decay = -abs(random(2, length, values * (1 if length == 1 else 5)))
        beta = abs(random(2, length, 1 if queries == 6 else values))
        yield attend(*inputs, past, decay, beta, queries=queries, values=values, update_rule=rule)
    q, k, v, past = random(2, 70, 16), random(2, 70, 16) / 2, random(2, 70, 12), random(2, 4, 8, 3)
    gates = -abs(random(2, 70, 4)), abs(random(2, 70, 4))
    plain = partial(attend, update_rule="linear")
    yield attend(q, k, v, past, *gates, scale=0.3, chunk_size=16)
    yield omitting(attend(q, k, v, past, *gates), 1)
    yield plain(q, with_nan(k, 33), v)
    yield plain(q[:, :0], k[:, :0], v[:, :0], past)
    yield plain(q[:0], k[:0], v[:0])
    for dtype in (F16, BF16):
        yield rounded_once(attend(*as_type(dtype, q, k, v, past, *gates)))
    yield rounded_once(attend(*as_type(F16, q, k, v), past, *as_type(F16, *gates)), F16, F32)

    yield attend(q, k, v, expected="needs a decay")
    yield attend(q, k, v, past, gates[0], expected="needs a beta")
    yield attend(q, k, v, past, gates[0][:, 1:], gates[1], expected="decay has shape [2,69,4]")
    yield attend(q, k, v, past, gates[0], gates[1][..., :2], expected="beta has shape [2,70,2]")
    yield attend(q, k, v, update_rule="other", expected="not 'other'")
    yield plain(q, k, v, past[:1], expected="past_state has shape [1,4,8,3]")
    yield plain(q[0], k, v, expected="query has shape [70,16]")
    yield plain(q, k[:1], v, expected="key has shape [1,70,16]")
    yield plain(q, k, v[:, 1:], expected="value has shape [2,69,12]")
    for width in (0, 12, 24):
        yield plain(q, random(2, 70, width), v, expected="cannot be cut into heads of 8")
    yield plain(q[..., :0], k, v, expected="cannot be cut into heads of 0")
    yield plain(random(2, 70, 24), k, v, queries=3, expected="must divide the other")
    yield plain(q, k, v, values=0, expected="'kv_num_heads' must divide")
    yield plain(q, k, v, state_window=2, expected="'state_window' is set")


DELTA_INPUTS = ["query", "key", "value", "offsets", "decay", "beta", "state", "a_log", "dt_bias"]
DELTA_INPUTS += ["counts", "active"]


def delta_net(random, tokens=(2, 5), sequences=2, dtype=F32, packed=False, given=(), **options):
    """Four heads of values of 35 on two of keys of 6. `given` replaces or adds inputs."""
    rule = options.get("update_rule", "gated_delta")
    new = partial(random, *tokens, dtype=dtype)
    inputs = {"query": new(2, 6), "key": new(2, 6) / 2, "value": new(4, 35)}
    if packed:
        inputs = {"query": new(2 * 12 + 4 * 35) / 2}
    inputs["state"] = random(sequences, 4, 35, 6)
    inputs["decay"] = -abs(new(4)) if "gated" in rule else None
    inputs["beta"] = abs(new(4)) if "delta" in rule else None
    if "gate_activation" in options:
        inputs["a_log"], inputs["dt_bias"] = random(4), random(4)
    inputs.update(given)
    ordered = [inputs.get(name) for name in DELTA_INPUTS]
    while ordered[-1] is None:
        ordered.pop()
    return contrib_node("GatedDeltaNet", *ordered, **{"outputs": 2} | options)


# The axes of the tokens, and cu_seqlens, of three sequences.
PACKINGS = [((3, 1), None), ((3, 5), None), ((15,), None), ((12,), int32(0, 7, 7, 12))]


def delta_net_cases(random):
    net = partial(delta_net, random)
    for (tokens, offsets), rule, packed in product(PACKINGS, RULES, (False, True)):
        yield net(tokens, 3, packed=packed, given={"offsets": offsets}, update_rule=rule, qk_l2_norm=packed)
    yield net(given={"state": None}, scale=0.3, chunk_size=32)
    yield net((300,), given={"state": None, "offsets": int32(0, 1, 290, 300)}, qk_l2_norm=1)
    for gate in ("softplus", "qwen", "sigmoid", "kda"):
        # Small keys show the normalisation's epsilon, which depends on the gate.
        given = {"decay": 30 * random(2, 5, 4), "beta": 30 * random(2, 5, 4), "key": random(2, 5, 2, 6) / 1e3}
        yield net(given=given, gate_activation=gate, beta_activation="sigmoid", qk_l2_norm=1)
        for shape in [(4,), (4, 6), (24,)]:
            given = {"decay": random(2, 5, 4, 6), "dt_bias": random(*shape)}
            yield net(given=given, gate_activation=gate, gate_lower_bound=-2.0, constants=(7, 8))
    yield net(given={"decay": -abs(random(2, 5, 4, 6))})
    yield net(given={"key": np.zeros((2, 5, 2, 6), F32)}, qk_l2_norm=1)
    yield net(given={"value": with_nan(random(2, 5, 4, 35), 150)})
    yield net(update_rule="linear", gate_activation="softplus", beta_activation="sigmoid")
    yield net(outputs=1)
    yield net(outputs=3)
    yield net(constants=(0, 1, 2, 4, 5, 6))
    for dtype, packed in product((F16, BF16), (False, True)):
        options = {"packed": packed, "gate_activation": "softplus", "qk_l2_norm": 1}
        yield rounded_once(net(dtype=dtype, **options), dtype, F32)
    gates = {"decay": -abs(random(2, 5, 4)), "beta": abs(random(2, 5, 4))}
    yield rounded_once(net(dtype=F16, given=gates | {"state": None}), F16, F32)


def state_update_cases(random):
    net = partial(delta_net, random, outputs=3, state_update_capacity=6, qk_l2_norm=1)
    for (tokens, offsets), rule in product(PACKINGS, RULES):
        yield net(tokens, 3, given={"offsets": offsets, "counts": int32(2**31 - 1, 2, 3)}, update_rule=rule)
    counts = {"counts": int32(-1, 4)}
    for active in (0, 1, -2):
        yield net(given=counts | {"active": int32(active)}, packed=True)
    yield net(given=counts | {"decay": random(2, 5, 4, 6)}, gate_activation="kda", constants=(9,))
    yield net(given=counts, outputs=2)
    yield omitting(net(given=counts), 1)
    yield rounded_once(net(given=counts, dtype=F16), F16, F32, F32)


def delta_net_refusals(random):
    def refused(text, tokens=(2, 5), options=(), **given):
        return delta_net(random, tokens, given=given, expected=text, **dict(options))

    for offsets in [(1, 4, 10), (0, 4, 9), (0, 11, 10), (0, -1, 10), (0, 4, 2**31 - 1)]:
        yield refused("cu_seqlens must rise from 0 to 10", (10,), offsets=int32(*offsets))
        capture = {"state_update_capacity": 2, "outputs": 3}
        yield refused("cu_seqlens must rise", (10,), capture, offsets=int32(*offsets), counts=int32(2, 2))
    yield refused("cu_seqlens must be a list", offsets=int32(0, 5, 10))
    yield refused("cu_seqlens must be a list", (10,), offsets=int32(0))
    yield refused("cu_seqlens must be int32, not int64", (10,), offsets=np.array([0, 5, 10]))
    yield refused("must give the number of sequences", (10,), state=None)
    yield refused("9 tokens cannot be cut into 2 equal sequences", (9,))
    yield refused("cannot be cut into 0 equal sequences", (9,), state=random(0, 4, 35, 6))
    yield refused("no empty axis", (2, 0))
    yield refused("needs 1 or 2 axes of tokens", (2, 5, 1))
    yield refused("key and value must be given together", key=None)
    yield refused("key has shape [2,5,1,6]", key=random(2, 5, 1, 6))
    yield refused("value has shape [2,4,4,35]", value=random(2, 4, 4, 35))
    yield refused("value is empty", value=random(2, 5, 0, 35))
    yield refused("3 heads of values are no multiple of 2", value=random(2, 5, 3, 35))
    yield refused("initial_state has shape [2,4,6,35]", state=random(2, 4, 6, 35))
    yield refused("decay has shape [2,5,4,5]", decay=random(2, 5, 4, 5))
    yield refused("beta has shape [2,5,1]", beta=random(2, 5, 1))
    yield refused("needs a decay", decay=None)
    yield refused("takes no beta", options={"update_rule": "gated"}, beta=random(2, 5, 4))
    yield refused("not 'other'", options={"update_rule": "other"})
    yield refused("not 'tanh'", options={"beta_activation": "tanh"})
    packed, gated = {"packed": True}, {"gate_activation": "kda"}
    yield refused("must give the sizes of the heads", options=packed, state=None)
    for width in (140, 163):
        yield refused(f"query's {width} columns cannot be cut", options=packed, query=random(2, 5, width))
    yield refused("a_log and dt_bias must be given exactly when", a_log=random(4))
    yield refused("a_log and dt_bias must be given exactly when", options=gated, dt_bias=None)
    yield refused("a_log has shape [3]", options=gated, a_log=random(3))
    yield refused("dt_bias has shape [4,6]", options=gated, dt_bias=random(4, 6))
    for bound in (0.0, -np.inf, np.nan):
        yield refused("must be finite and negative", options=gated | {"gate_lower_bound": bound})
    yield refused("state_update_capacity", options={"state_update_capacity": 9}, counts=int32(1, 1))
    yield refused("capture_count must be given exactly when", options=capture)
    yield refused("capture_count has shape [1]", options=capture, counts=int32(1))
    yield refused("state_update_active has shape [0]", options=capture, counts=int32(1, 1), active=int32())


def attention_gate_cases(random):
    gate = partial(contrib_node, "LinearAttentionGate")
    bias, scale = random(3), -abs(random(3))
    for shape in [(2, 5, 3), (3,), (2, 0, 3), (1, 7000, 3)]:
        a, b = 100 * random(*shape) ** 3, 100 * random(*shape) ** 3
        yield gate(a, bias, scale)
        yield gate(a, bias, scale, b, outputs=2, constants=(1, 2))
    a, b = 9 * random(2, 5, 3), 9 * random(2, 5, 3)
    yield gate(a, bias[:, None], scale[None], b)
    for dtype in (F16, BF16):
        yield rounded_once(gate(a.astype(dtype), bias, scale, b.astype(dtype), outputs=2))
    yield gate(F32(1), bias, scale, expected="the input is a scalar")
    yield gate(a, bias[:1], scale, expected="dt_bias has 1 elements, but there are 3 heads")
    yield gate(a, bias, scale[:2], expected="decay_scale has 2 elements")
    yield gate(a, bias, scale, outputs=2, expected="beta needs the input b")
    yield gate(a, bias, scale, b[:1], outputs=2, expected="b has shape [1,5,3]")


def gated_norm_cases(random):
    norm = partial(contrib_node, "GatedRMSNorm")
    for shape, group in product([(2, 5, 70), (70,), (2, 0, 70), (3, 0)], (1, 35, 70)):
        yield norm(random(*shape) / 100, random(group), 20 * random(*shape), constants=(1,))
    x, scale, gate = random(2, 5, 12), random(4), 5 * random(2, 5, 12)
    for activation in ("silu", "swish", "sigmoid"):
        yield norm(x, scale, gate, activation=activation, epsilon=0.1)
    yield norm(with_nan(x, 5), scale.reshape(2, 2), gate)
    for dtype in (F16, BF16):
        # The squares are too large for float16.
        yield rounded_once(norm(*as_type(dtype, 1000 * x, scale, gate)))
    yield norm(F32(1), scale, F32(1), expected="the input is a scalar")
    yield norm(x, random(5), gate, expected="scale has 5 elements")
    yield norm(x, random(0), gate, expected="scale has 0 elements")
    yield norm(x, scale, gate[:1], expected="gate has shape [1,5,12]")
    yield norm(x, scale, gate, activation="relu", expected="not 'relu'")


def gated_add_cases(random):
    add = partial(contrib_node, "GatedAdd")
    for rows in [(), (2, 0), (300,), (2, 5)]:
        x, y, gate = random(*rows, 70), random(*rows, 70), random(*rows, 1)
        yield add(x, y, gate)
    for dtype in (F16, BF16):
        yield rounded_once(add(*as_type(dtype, x, y, gate)))
    yield add(F32(1), F32(1), F32(1), expected="the input is a scalar")
    yield add(x, y[:1], gate, expected="Y has shape [1,5,70]")
    yield add(x, y, gate[0], expected="gate has shape [5,1]")
    yield add(x, y, y, random(70, 1), expected="it has gate_weight")


def sectioned_rotary_cases(random):
    rotate = partial(contrib_node, "MRotaryEmbedding", num_heads=2, mrope_section=[3, 2, 1])
    positions = (abs(random(3, 2, 5)) * 9).astype(np.int64)
    x, caches = random(2, 5, 24), (random(9, 6), random(9, 6))
    for sections, layout, interleaved in product(
        [[3, 2, 1], [2, 2, 2], [6, 0, 0], [0, 1, 5], [1, 5, 0]], (0, 1), (0, 1)
    ):
        options = {"mrope_section": sections, "mrope_layout": layout, "interleaved": interleaved}
        yield rotate(x, positions, *caches, constants=(2, 3), **options)
        yield rotate(random(2, 2, 5, 20), positions, *caches, rotary_embedding_dim=12, scale=0.7, **options)
    yield rotate(random(2, 3, 5, 12), positions, *caches, num_heads=0)
    yield rotate(random(2, 5, 40), positions, *caches, rotary_embedding_dim=12)
    yield rotate(random(2, 500, 24), np.tile(positions, 100), *caches, is_packed_batching=1)
    yield rotate(x[:, :0], positions[..., :0], *caches)
    yield rotate(x[:0], positions[:, :0], *caches)
    for dtype in (F16, BF16):
        yield rounded_once(rotate(x.astype(dtype), positions, *as_type(dtype, *caches), scale=0.7))

    for axis, position in enumerate((9, -1, 2**62)):
        wrong = positions.copy()
        wrong[axis, 1, 4] = position
        yield rotate(x, wrong, *caches, expected=f"position {position} is out of range for caches of 9")
    for sections in ([3, 3], [3, 2, 2], [7, -1, 0], [2**63 - 1, 2**63 - 1, 8]):
        yield rotate(x, positions, *caches, mrope_section=sections, expected="3 counts that add up to 6")
    yield rotate(x, positions[0], *caches, expected="position_ids has shape [2,5]")
    yield rotate(x, positions, caches[0], caches[1][:8], expected="sin_cache has shape [8,6]")
    partly = {"rotary_embedding_dim": 6, "mrope_section": [1, 1, 1]}
    yield rotate(x, positions, *caches, expected="cos_cache has shape [9,6], and must have [9,3]", **partly)
    yield rotate(x, positions, *caches, rotary_embedding_dim=14, expected="cannot rotate 14")
    yield rotate(x, positions, *caches, mrope_layout=2, expected="mrope_layout")


@pytest.mark.parametrize(
    "cases",
    [
        convolution_cases,
        linear_attention_cases,
        delta_net_cases,
        state_update_cases,
        delta_net_refusals,
        attention_gate_cases,
        gated_norm_cases,
        gated_add_cases,
        sectioned_rotary_cases,
    ],
)
def test_layers(tmp_path, cases):
    check_cases(tmp_path, cases(numbers(0)))


# Like a layer of Qwen3.5, with two heads of keys of 4 and four heads of values of 4.
LAYER = """(float[batch,n,32] x, float[batch,3,32] window, float[batch,4,4,4] state)
    => (float[batch,n,16] y, float[batch,3,32] next_window, float[batch,4,4,4] next_state) {{
    mixed, next_window = com.microsoft.CausalConvWithState<channels_last = 1, activation = "silu">(
        x, taps, bias, window)
    projected = MatMul(x, w)
    a, b, z, skip, share = Split<axis = 2>(projected, gate_widths)
    {}
    normalized = com.microsoft.GatedRMSNorm(attended, gain, z)
    y = com.microsoft.GatedAdd(skip, normalized, share)
}}"""
RECURRENCES = {
    "LinearAttention": """q, k, v = Split<axis = 2>(mixed, widths)
    decay, beta = com.microsoft.LinearAttentionGate(a, dt_bias, rates, b)
    attended, next_state = com.microsoft.LinearAttention<q_num_heads = 2, kv_num_heads = 4>(
        q, k, v, state, decay, beta)""",
    "GatedDeltaNet": """heads, next_state = com.microsoft.GatedDeltaNet<
        gate_activation = "softplus", beta_activation = "sigmoid", qk_l2_norm = 1>(
        mixed, , , , a, b, state, rates, dt_bias)
    attended = Reshape(heads, joined)""",
}


@pytest.mark.parametrize("recurrence", RECURRENCES)
def test_runs_that_carry_their_states_give_the_answer_of_one_run(tmp_path, recurrence):
    random = numbers(1)
    weights = {"taps": random(32, 1, 4), "bias": random(32), "w": random(32, 41) / 2, "gain": random(4)}
    weights |= {"dt_bias": random(4), "rates": -abs(random(4)), "joined": np.array([0, 0, 16])}
    weights |= {"widths": np.array([8, 8, 16]), "gate_widths": np.array([4, 4, 16, 16, 1])}
    model = parse_model(LAYER.format(RECURRENCES[recurrence]), weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, tmp_path / "model.onnx")

    x, states = random(2, 11, 32), {"window": np.zeros((2, 3, 32), F32), "state": np.zeros((2, 4, 4, 4), F32)}
    expected = by_ort(model, {"x": x} | states)
    parts = []
    for begin, end in pairwise([0, 6, 7, 9, 11]):
        y, states["window"], states["state"] = run(tmp_path / "model.onnx", {"x": x[:, begin:end]} | states)
        parts.append(y)
    for ours, theirs in zip([np.concatenate(parts, axis=1), *states.values()], expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
