"""MoE and QMoE."""

import itertools

import numpy as np
import pytest

import cuelight
from contrib_cases import contrib_node, planned_steps
from reference_cases import by_ort, check_cases
from samples import within

BITS = (2, 4, 8)
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
# As gpt-oss has it, but with a limit that these values reach.
CLAMPED_SWIGLU = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def unpacked(packed, bits):
    codes = packed[..., None] >> np.arange(0, 8, bits) & (2**bits - 1)
    return codes.reshape(*packed.shape[:-1], -1)


class Layer:
    """One of the two layers of all experts, whose results are near 1. Floats have 0 bits."""

    def __init__(self, random, shape, bits, block, has_zeros, has_bias):
        experts, columns, depth = shape
        self.bits, self.block, self.scales, self.zeros = bits, block, None, None
        self.bias = random.standard_normal((experts, columns), np.float32) if has_bias else None
        if not bits:
            self.weights = random.standard_normal(shape, np.float32) / np.float32(depth**0.5)
            return
        self.weights = random.integers(0, 256, (experts, columns, depth * bits // 8), np.uint8)
        shape = (experts, columns, -(-depth // block)) if block else (experts, columns)
        self.scales = np.float32(random.uniform(-3, 3, shape) / 2**bits / depth**0.5)
        if has_zeros:
            self.zeros = random.integers(0, 256, (*shape[:-1], -(-shape[-1] * bits // 8)), np.uint8)

    def widened(self):
        codes, scales = unpacked(self.weights, self.bits), self.scales
        zeros = np.full(scales.shape, 2 ** (self.bits - 1))
        if self.zeros is not None:
            zeros = unpacked(self.zeros, self.bits)[..., : scales.shape[-1]]
        if not self.block:
            return np.float32((codes - zeros[..., None]) * scales[..., None])
        blocks = np.arange(codes.shape[-1]) // self.block
        return np.float32((codes - zeros[..., blocks]) * scales[..., blocks])


class Mixture:
    """The operands of a MoE, or of a QMoE if it has `bits`: one number, or one for each layer."""

    def __init__(
        self,
        random,
        tokens=(5,),
        hidden=32,
        inner=64,
        experts=4,
        bits=0,
        block=0,
        zeros=False,
        biases=(True, True),
        **attributes,
    ):
        self.attributes = {"k": 2} | attributes
        self.x = random.standard_normal((*tokens, hidden), np.float32)
        self.logits = random.standard_normal((np.prod(tokens), experts), np.float32)
        self.router_weights = None
        first, second = bits if isinstance(bits, tuple) else (bits, bits)
        columns = inner * (2 if attributes.get("activation_type") == "swiglu" else 1)
        self.up = Layer(random, (experts, columns, hidden), first, block, zeros, biases[0])
        self.down = Layer(random, (experts, hidden, inner), second, block, zeros, biases[1])
        self.quantization = {"expert_weight_bits": first} if first else {}
        if second != first:
            self.quantization["fc2_expert_weight_bits"] = second
        if block:
            self.quantization["block_size"] = block

    def case(self, is_constant=True, dtype=np.float32, more=None, **options):
        """`more` has further inputs, by their place."""
        up, down = self.up, self.down
        inputs = [self.x, self.logits, up.weights, up.bias, down.weights, down.bias]
        if up.bits:
            inputs[3:] = up.scales, up.bias, down.weights, down.scales, down.bias
        inputs = dict(enumerate(inputs)) | {11: up.zeros, 12: down.zeros, 14: self.router_weights}
        given = {place: x for place, x in (inputs | (more or {})).items() if x is not None}
        given = {place: x.astype(dtype) if x.dtype == np.float32 else x for place, x in given.items()}
        return contrib_node(
            "QMoE" if up.bits else "MoE",
            *map(given.get, range(max(given) + 1)),
            constants=given.keys() - {0, 1, 14} if is_constant else (),
            **(self.attributes | self.quantization | options),
        )

    def by_widened_weights(self):
        """What ONNX Runtime's MoE gives in place of the QMoE."""
        inputs = self.x, self.logits, self.up.widened(), self.up.bias, self.down.widened(), self.down.bias
        case = contrib_node("MoE", *inputs, normalize_routing_weights=1, **self.attributes)
        return by_ort(case.model, case.inputs)


def test_activations_and_biases(tmp_path, random):
    plain = [{"activation_type": name} for name in ("relu", "gelu", "silu", "identity")]
    forms = [{}, *plain, SWIGLU, CLAMPED_SWIGLU, SWIGLU | {"swiglu_limit": 0.0}]
    forms.append({"activation_type": "silu", "activation_alpha": 2.0, "swiglu_limit": 0.5})
    biases = itertools.cycle([(True, True), (True, False), (False, True), (False, False), (True, True)])
    mixtures = [Mixture(random, bits=bits, biases=next(biases), **form) for form in forms for bits in (0, 4)]
    check_cases(tmp_path, [mixture.case() for mixture in mixtures])


def test_routing(tmp_path, random):
    cases = []
    for bits, (experts, k), normalizes in itertools.product(
        (0, 4), [(1, 1), (4, 1), (4, 4), (70, 8)], (0, 1)
    ):
        mixture = Mixture(random, (2, 3), 8, 8, experts, bits, k=k, normalize_routing_weights=normalizes)
        # Ties, masked experts, and logits whose exponentials overflow.
        mixture.logits[0] = 1
        mixture.logits[1, 1:] = -np.inf
        mixture.logits[2] += 200
        cases.append(mixture.case())
    for bits in (0, 4):
        mixture = Mixture(random, bits=bits)
        mixture.logits[0, 1], mixture.logits[1], mixture.logits[2, 0] = np.nan, -np.inf, np.inf
        cases.append(mixture.case())
    check_cases(tmp_path, cases)


def test_router_weights(tmp_path, random):
    cases = []
    for normalizes, least in itertools.product((0, 1), (0, -1)):
        mixture = Mixture(random, (9,), bits=4, normalize_routing_weights=normalizes, **SWIGLU)
        mixture.router_weights = np.float32(random.uniform(least, 2, mixture.logits.shape))
        mixture.router_weights[0] = 0
        cases.append(mixture.case())
    check_cases(tmp_path, cases)


def test_sizes(tmp_path, random):
    cases = []
    sizes = [((1,), 300, 260), ((250,), 20, 12), ((3, 40), 144, 272), ((0,), 32, 32), ((2, 0), 32, 32)]
    for bits, size in itertools.product((0, 4), sizes):
        mixture = Mixture(random, *size, bits=bits, **SWIGLU)
        # The first expert gets all tokens, and the last none.
        mixture.logits[:, 0], mixture.logits[:, -1] = 4, -9
        cases += [mixture.case(is_constant=choice) for choice in (True, False)]
    cases.append(Mixture(random, hidden=1, inner=1).case())
    cases.append(Mixture(random, hidden=7, inner=5, bits=8, zeros=True).case())
    check_cases(tmp_path, cases)


def test_each_width_block_and_zero_point(tmp_path, random):
    cases = []
    # The last three have a short block, or rows that cannot be packed.
    sizes = [(0, 48, 80), (16, 48, 80), (32, 96, 32), (128, 128, 384), (512, 512, 512)]
    sizes += [(32, 48, 80), (0, 12, 20), (16, 36, 20)]
    for bits, (block, hidden, inner), zeros in itertools.product(BITS, sizes, (False, True)):
        tokens = (int(random.integers(1, 12)),)
        mixture = Mixture(random, tokens, hidden, inner, 3, bits, block, zeros, **CLAMPED_SWIGLU)
        # Unasked, ONNX Runtime rounds the tokens for the other widths.
        expected = by_ort if bits == 4 or block == 0 else mixture.by_widened_weights()
        choices = (True, False) if hidden < 100 else (True,)
        cases += [mixture.case(expected=expected, is_constant=choice) for choice in choices]
    check_cases(tmp_path, cases)


def test_a_width_for_each_layer(tmp_path, random):
    """ONNX Runtime's CPU refuses this."""
    mixtures = [Mixture(random, bits=bits, block=32, zeros=True, **SWIGLU) for bits in [(2, 4), (8, 2)]]
    check_cases(tmp_path, [mixture.case(expected=mixture.by_widened_weights()) for mixture in mixtures])


def test_accuracy_level_4_rounds_to_int8(tmp_path, random):
    cases = []
    for block, tokens in [(16, 1), (32, 210), (128, 7)]:
        mixture = Mixture(random, (tokens,), 128, 128, bits=4, block=block, zeros=True, biases=(False, True))
        # The first layer's sums are exact, or their last bits would decide how the second rounds.
        mixture.x = np.float32(random.uniform(-127, 127, mixture.x.shape) / 64)
        mixture.x[:, ::block] = 127 / 64
        mixture.up.scales = np.sign(mixture.up.scales) / 64
        case = mixture.case(accuracy_level=4)
        case.expected = by_ort(case.model, case.inputs)
        assert not np.allclose(case.expected, mixture.by_widened_weights(), atol=1e-3)
        # The same weights in 8 bits, with which ONNX Runtime's answer depends on the processor.
        for layer in (mixture.up, mixture.down):
            layer.weights = np.uint8(unpacked(layer.weights, 4))
            layer.zeros = np.uint8(unpacked(layer.zeros, 4))[..., : 128 // block]
        cases += [case, mixture.case(accuracy_level=4, expert_weight_bits=8, expected=case.expected)]
    cases.append(Mixture(random, bits=4).case(accuracy_level=4))
    cases.append(Mixture(random, bits=4, block=32).case(accuracy_level=1))
    check_cases(tmp_path, cases)


def test_float16(tmp_path, random):
    cases = []
    for bits, block in [(0, 0), (4, 0), (4, 32), (8, 0)]:
        mixture = Mixture(random, bits=bits, block=block, zeros=True, **CLAMPED_SWIGLU)
        cases += [within(mixture.case(choice, np.float16), 2e-3, 2e-3) for choice in (True, False)]
    check_cases(tmp_path, cases)


@pytest.mark.parametrize("bits", [0, 4])
def test_large_float16_weights_and_scales_are_converted_only_at_the_load(tmp_path, random, bits):
    mixture = Mixture(random, (1,), 256, 256, experts=24, bits=bits, block=32 if bits else 0, **SWIGLU)
    case = within(mixture.case(dtype=np.float16, **({"accuracy_level": 4} if bits else {})), 2e-3, 2e-3)
    check_cases(tmp_path, [case])
    # The tokens, the logits and the result.
    assert planned_steps(tmp_path, case.model).count("Convert") == 3


def test_scales_of_whole_rows_may_have_a_third_axis(tmp_path, random):
    mixture = Mixture(random, bits=4, **SWIGLU)
    scales = {3: mixture.up.scales[..., None], 6: mixture.down.scales[..., None]}
    check_cases(tmp_path, [mixture.case(choice, more=scales) for choice in (True, False)])


def test_weights_in_the_shapes_of_older_files(tmp_path, random):
    mixtures = [Mixture(random, hidden=32, inner=48, bits=bits, **SWIGLU) for bits in (0, 4, 8)]
    for mixture in mixtures:
        mixture.up.weights = mixture.up.weights.reshape(4, 32, -1)
        mixture.down.weights = mixture.down.weights.reshape(4, 48, -1)
    cases = [mixture.case(is_constant=False) for mixture in mixtures]
    # ONNX Runtime misreads constant weights of 4 bits in these shapes.
    for mixture, case in zip(mixtures, list(cases), strict=True):
        cases.append(mixture.case(expected=by_ort(case.model, case.inputs)))
    check_cases(tmp_path, cases)


@pytest.mark.parametrize(("bits", "level"), [(0, None), (4, 0), (4, 4)])
def test_a_tokens_bits_depend_on_nothing_else(random, bits, level):
    mixture = Mixture(random, (230,), 288, 160, bits=bits, block=32, k=3, **CLAMPED_SWIGLU)
    mixture.quantization = {"block_size": 32, "accuracy_level": level} if bits else {}
    model = mixture.case().model
    for port in model.graph.input:
        port.type.tensor_type.shape.dim[0].dim_param = "tokens"
    sessions = [cuelight.InferenceSession(model.SerializeToString(), threads=count) for count in (1, 3)]
    mixture.x[2, 100] = np.nan
    whole = sessions[0].run(None, {"x0": mixture.x, "x1": mixture.logits})[0]
    assert np.isnan(whole[2]).all()
    assert np.isfinite(np.delete(whole, 2, axis=0)).all()
    for tokens in (0, 1, 2, 5, 97, 230):
        inputs = {"x0": mixture.x[:tokens], "x1": mixture.logits[:tokens]}
        np.testing.assert_array_equal(sessions[1].run(None, inputs)[0], whole[:tokens])


def test_errors(tmp_path, random):
    plain, blocked = Mixture(random), Mixture(random, bits=4, block=32, zeros=True)

    def changed(mixture, place, shape, expected, dtype=np.float32):
        return mixture.case(more={place: np.zeros(shape, dtype)}, expected=expected)

    cases = [
        plain.case(k=0, expected="k is 0, but must be from 1 to the number of experts, 4"),
        plain.case(k=5, expected="k is 5"),
        plain.case(activation_type="geglu", expected="geglu"),
        plain.case(activation_type="swiglu", expected="swiglu_fusion 0 in place of 1"),
        plain.case(activation_type="swiglu", swiglu_fusion=2, expected="swiglu_fusion 2"),
        plain.case(**SWIGLU, expected="fc1_experts_weights has shape [4,64,32], and must have [4,128,32]"),
        plain.case(use_sparse_mixer=1, expected="use_sparse_mixer"),
        plain.case(swiglu_limit_after_activation=1, expected="swiglu_limit_after_activation"),
        plain.case(more={4: None}, expected="fc2_experts_weights is missing"),
        changed(plain, 0, (32,), "input has shape [32], but must have 2 or 3 axes"),
        changed(plain, 0, (5, 0), "input has shape [5,0]"),
        changed(plain, 0, (5, 9999), "fc2_experts_weights has shape [4,32,64]"),
        changed(plain, 1, (6, 4), "router_probs has shape [6,4], and must have [5,4]"),
        changed(plain, 1, (5, 0), "the number of experts, 0"),
        changed(plain, 1, (5, 8), "fc1_experts_weights has 4 experts, but router_probs has 8"),
        changed(plain, 2, (), "fc1_experts_weights has shape []"),
        changed(plain, 2, (4, 64, 32), "float32", np.uint8),
        changed(plain, 3, (64,), "fc1_experts_bias has shape [64], and must have [4,64]"),
        changed(plain, 4, (4, 32, 0), "fc2_experts_weights is missing or empty"),
        changed(plain, 6, (4, 64, 32), "inputs for fc3"),
        blocked.case(expert_weight_bits=3, expected="have 3 bits, but must have 2, 4 or 8"),
        blocked.case(expert_weight_bits=8, expected="fc2_scales has shape [4,32,2], and must have [4,32,1]"),
        blocked.case(block_size=24, expected="block_size is 24"),
        blocked.case(block_size=-1, expected="block_size is -1"),
        blocked.case(block_size=0, expected="fc2_scales has shape [4,32,2], and must have [4,32]"),
        blocked.case(quant_type="fp4", expected="quant_type is 'fp4'"),
        *(blocked.case(weights_prepacked=form, expected="prepacked") for form in (1, 2)),
        blocked.case(more={3: None}, expected="fc1_scales is required"),
        changed(blocked, 2, (4, 64, 16), "uint8"),
        changed(blocked, 11, (4, 64), "fc1_zero_points has shape [4,64], and must have [4,64,1]", np.uint8),
        changed(blocked, 12, (4, 32, 1), "fc2_zero_points"),
        changed(blocked, 13, (4, 64, 1), "inputs for fc3", np.uint8),
        changed(blocked, 14, (5, 2), "router_weights has shape [5,2], and must have [5,4]"),
        changed(blocked, 15, (4,), "global or activation scales"),
        Mixture(random, hidden=7, bits=4).case(expected="rows of 7 weights, which do not fill whole bytes"),
    ]
    check_cases(tmp_path, cases)
