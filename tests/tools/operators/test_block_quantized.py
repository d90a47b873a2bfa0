"""MatMulNBits, MatMulBnb4 and GatherBlockQuantized."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import cuelight
from contrib_cases import contrib_node
from reference_cases import by_ort, check_cases

BITS = (2, 4, 8)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def weighted_node(op, *inputs, is_constant=True, data=0, **options):
    """All inputs but the one at `data` are weights, or none is."""
    places = [place for place, values in enumerate(inputs) if values is not None and place != data]
    return contrib_node(op, *inputs, constants=places if is_constant else (), **options)


def unpacked(packed, bits):
    codes = packed[..., None] >> np.arange(0, 8, bits) & (2**bits - 1)
    return codes.reshape(len(packed), -1)


class Product:
    """The operands of a MatMulNBits, whose results are near 1."""

    def __init__(
        self, random, rows=(3,), depth=64, columns=5, bits=4, block=32, zeros=None, dtype=np.float32
    ):
        blocks = -(-depth // block)
        self.attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
        self.a = random.standard_normal((*rows, depth)).astype(dtype)
        self.codes = random.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
        self.scales = (random.uniform(-2, 2, (columns, blocks)) / 2**bits / (depth + 1) ** 0.5).astype(dtype)
        self.zeros = {
            None: None,
            "packed": random.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8),
            "float": random.uniform(0, 2**bits, (columns, blocks)).astype(dtype),
        }[zeros]
        self.groups = None
        self.bias = random.standard_normal(columns).astype(dtype) if random.random() < 0.5 else None

    def case(self, **options):
        inputs = (self.a, self.codes, self.scales, self.zeros, self.groups, self.bias)
        case = weighted_node("MatMulNBits", *inputs, **(self.attributes | options))
        if self.a.dtype == np.float16:
            case.tolerance = {"rtol": 2e-3, "atol": 2e-3}
        return case

    def by_definition(self, rounds=False):
        depth, _, bits, block = self.attributes.values()
        groups = np.arange(depth) // block if self.groups is None else self.groups[:depth]
        zeros = np.full(self.scales.shape, 2 ** (bits - 1)) if self.zeros is None else self.zeros
        zeros = unpacked(zeros, bits) if zeros.dtype == np.uint8 else zeros
        codes = unpacked(self.codes, bits)[:, :depth].astype(np.float64)
        a = self.a.copy()
        for first in range(0, depth if rounds else 0, block):
            part = a[..., first : first + block]
            largest = np.abs(part).max(axis=-1, keepdims=True)
            part[:] = np.rint(part * (127 / largest)) * (largest / 127)
        sums = a @ ((codes - zeros[:, groups]) * self.scales[:, groups]).T
        return [(sums + (0 if self.bias is None else self.bias)).astype(a.dtype)]


def drawn_sizes(random):
    rows = [(), (1,), (2,), (1, 3), (4,), (5,), (2, 19)][random.integers(7)]
    return {"rows": rows, "depth": int(random.integers(1, 600)), "columns": int(random.integers(1, 130))}


def test_each_width_block_and_kind_of_zero_point(tmp_path, random):
    cases = []
    for bits, block, zeros in itertools.product(BITS, (16, 32, 64, 128, 256), (None, "packed", "float")):
        product = Product(random, bits=bits, block=block, zeros=zeros, **drawn_sizes(random))
        # ONNX Runtime refuses that one.
        expected = product.by_definition() if (bits, zeros) == (8, "float") else by_ort
        cases += [product.case(expected=expected, is_constant=choice) for choice in (True, False)]
    large = Product(random, depth=1100, block=1024, zeros="packed")
    check_cases(tmp_path, [*cases, large.case(expected=large.by_definition())])


def test_accuracy_level_4_rounds_a_to_int8(tmp_path, random):
    cases = []
    for bits, block, zeros in itertools.product(BITS, (16, 32, 64, 128, 256), (None, "packed")):
        product = Product(random, bits=bits, block=block, zeros=zeros, **drawn_sizes(random))
        # What ONNX Runtime does with the other widths depends on the processor.
        expected = by_ort if bits == 4 else product.by_definition(rounds=bits == 8 or 32 <= block <= 128)
        cases.append(product.case(accuracy_level=4, expected=expected))
    cases += [Product(random).case(accuracy_level=level) for level in (1, 2, 3)]
    cases.append(Product(random).case(accuracy_level=4, is_constant=False))
    cases.append(Product(random, zeros="float").case(accuracy_level=4))
    check_cases(tmp_path, cases)


@pytest.mark.parametrize("bits", BITS)
def test_the_largest_codes_do_not_saturate(tmp_path, random, bits):
    product = Product(random, rows=(2,), depth=256, bits=bits, block=128, zeros="packed")
    product.a[0], product.a[1], product.codes[:], product.zeros[:] = 1, -1, 255, 0
    check_cases(tmp_path, [product.case(accuracy_level=4, expected=product.by_definition())])


def test_float16(tmp_path, random):
    products = [
        Product(random, zeros=zeros, dtype=np.float16, **drawn_sizes(random))
        for zeros in (None, "packed", "float")
    ]
    check_cases(tmp_path, [each.case(is_constant=choice) for each in products for choice in (True, False)])


def test_g_idx(tmp_path, random):
    cases = []
    for bits, zeros, length in itertools.product(BITS, (None, "packed", "float"), (150, 160)):
        product = Product(random, depth=150, columns=70, bits=bits, zeros=zeros)
        for groups in (random.integers(0, 5, length), np.arange(length) // 32):
            product.groups = groups.astype(np.int32)
            # Otherwise ONNX Runtime refuses the node, or passes over its zero points, or misreads its codes.
            agrees = bits == 4 and zeros != "packed" and length == 160
            expected = by_ort if agrees else product.by_definition()
            cases.append(product.case(expected=expected, is_constant=random.random() < 0.7))
    check_cases(tmp_path, cases)


def test_flat_and_empty_operands(tmp_path, random):
    flat = Product(random, depth=96, zeros="packed")
    flat.scales, flat.zeros = flat.scales.ravel(), flat.zeros.ravel()
    omitted = Product(random)
    omitted.codes, omitted.scales = omitted.codes[:0], omitted.scales[:0]
    omitted.bias = np.arange(5, dtype=np.float32)
    products = (flat, omitted, Product(random, rows=(2, 0)), Product(random, depth=0))
    check_cases(tmp_path, [product.case(is_constant=product is flat) for product in products])


@pytest.mark.parametrize("level", [0, 4])
def test_a_rows_bits_depend_on_nothing_else(random, level):
    product = Product(random, rows=(70,), depth=700, columns=500, zeros="packed")
    model = product.case(accuracy_level=level).model
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    sessions = [cuelight.InferenceSession(model.SerializeToString(), threads=count) for count in (1, 3)]
    product.a[2, 100] = np.nan
    whole = sessions[0].run(None, {"x0": product.a})[0]
    assert np.isnan(whole[2]).all()
    assert np.isfinite(np.delete(whole, 2, axis=0)).all()
    for rows in (1, 2, 3, 4, 5, 70):
        np.testing.assert_array_equal(sessions[1].run(None, {"x0": product.a[:rows]})[0], whole[:rows])


def bnb4(random, rows=(3,), depth=64, columns=5, block=16, **options):
    inputs = (
        random.standard_normal((*rows, depth), np.float32),
        random.integers(0, 256, -(-depth * columns // 2), np.uint8),
        random.random(-(-depth * columns // block), np.float32) / np.float32(depth**0.5),
    )
    attributes = {"K": depth, "N": columns, "block_size": block, "quant_type": 0} | options
    return weighted_node("MatMulBnb4", *inputs, **attributes)


def test_bnb4(tmp_path, random):
    cases = []
    for kind, block, depth in itertools.product((0, 1), (16, 64, 256), (37, 48, 512)):
        sizes = drawn_sizes(random) | {"depth": depth, "block": block}
        cases += [bnb4(random, quant_type=kind, is_constant=choice, **sizes) for choice in (True, False)]
    check_cases(tmp_path, cases)


def test_bnb4_without_the_transpose(tmp_path, random):
    """ONNX Runtime reads the weights in the wrong order for this, so it only supplies them."""
    case = bnb4(random, depth=70, columns=300)
    case.model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 70
    weights = by_ort(case.model, {"x0": np.eye(70, dtype=np.float32)})[0].T
    case.model.graph.node[0].attribute.append(helper.make_attribute("transB", 0))
    case.model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 300
    case.inputs = {"x0": random.standard_normal((70, 300), np.float32)}
    case.expected = [case.inputs["x0"] @ weights]
    check_cases(tmp_path, [case])


def gather(data, indices, scales, zeros=None, **options):
    return weighted_node("GatherBlockQuantized", data, np.asarray(indices), scales, zeros, data=1, **options)


def test_gather_from_4_bit_types(tmp_path, random):
    cases = []
    for dtype, along, blocked in itertools.product((ml_dtypes.int4, ml_dtypes.uint4), range(3), range(-3, 0)):
        shape = [19, 35, 17]
        data = random.integers(0, 16, shape).astype(dtype)
        shape[blocked] = -(-shape[blocked] // 16)
        scales = random.standard_normal(shape).astype(random.choice([np.float32, np.float16]))
        zeros = random.integers(0, 16, shape).astype(dtype) if random.random() < 0.6 else None
        indices = random.integers(-17, 17, [(), (4,), (2, 40)][along]).astype(
            random.choice([np.int32, np.int64])
        )
        cases.append(
            gather(data, indices, scales, zeros, gather_axis=along, quantize_axis=blocked, block_size=16)
        )
    check_cases(tmp_path, cases)


def test_gather_from_bytes(tmp_path, random):
    cases = []
    for bits, has_zeros, outer in itertools.product(BITS, (False, True), ((9,), (9, 3))):
        data = random.integers(0, 256, (*outer, 20 * bits), np.uint8)
        scales = random.standard_normal((*outer, 5), np.float32)
        zeros = random.integers(0, 256, (*outer, -(-5 * bits // 8)), np.uint8) if has_zeros else None
        options = {"bits": bits, "block_size": 32, "quantize_axis": len(outer)}
        # Indices that are out of range give zeros.
        cases.append(gather(data, random.integers(-11, 11, 150), scales, zeros, **options))
        cases.append(gather(data, np.zeros((2, 0), np.int64), scales, zeros, is_constant=False, **options))
    check_cases(tmp_path, cases)


def test_gather_from_narrow_floats(tmp_path, random):
    cases = []
    for dtype in (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2fnuz, ml_dtypes.float4_e2m1fn):
        data = random.standard_normal((6, 40)).astype(dtype)
        for shape, block in (((6, 3), 16), ((1, 3), 16), ((6, 1), 0), ((1, 1), 0)):
            cases.append(gather(data, [5, 0, -2], random.random(shape, np.float32), block_size=block))
    check_cases(tmp_path, cases)


def test_errors(tmp_path, random):
    def changed(expected, **operands):
        product = Product(random, zeros="packed")
        vars(product).update(operands)
        return product.case(expected=expected)

    ones, table = np.ones((4, 2), np.float32), np.zeros((4, 16), np.uint8)
    cases = [
        Product(random).case(block_size=24, expected="block_size is 24, but must be a power of two"),
        Product(random).case(bits=3, expected="bits is 3, but must be 2, 4 or 8"),
        Product(random).case(K=60, expected="its last size must be K, which is 60"),
        Product(random).case(bits=8, expected="B has shape [5,2,16], and must have [5,2,32]"),
        Product(random).case(weight_prepacked=1, expected="prepacked for ONNX Runtime's CUDA kernels"),
        changed("scales has shape [4,2], and must have [5,2]", scales=ones),
        changed("zero_points has shape [4,16], and must have [5,1]", zeros=table),
        changed("the bias has shape [2]", bias=ones[0]),
        changed("g_idx has shape [3]", groups=np.zeros(3, np.int32)),
        changed("g_idx has 2 at position 2, but there are 2 blocks", groups=np.arange(64, dtype=np.int32)),
        bnb4(random, N=6, expected="B has 160 elements, but K, N and block_size call for 192"),
        bnb4(random, block=32, block_size=16, expected="absmax has 10 elements"),
        bnb4(random, quant_type=2, expected="quant_type"),
        gather(table, [0], ones, expected="scales has shape [4,2], and must have [4,1]"),
        gather(table, [0], ones, table, block_size=16, expected="zero_points has shape [4,16]"),
        gather(table, [0], ones, quantize_axis=0, expected="must be quantised along its last axis"),
        gather(ones, [0], ones, expected="data of float32 is not supported"),
    ]
    check_cases(tmp_path, cases)
