"""OrtValue and IOBinding: the same scripts with ONNX Runtime and with cuelight, and what differs."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import cuelight
from builders import floats
from python_models import model_bytes, plain

MODEL = model_bytes("(float[n,3] x) => (float[n,3] y, int64[n,3] z) { y = Neg(x)  z = Cast<to = 7>(x) }")


def rows(count):
    return np.arange(count * 3, dtype=np.float32).reshape(count, 3)


def facts(value):
    told = value.shape(), value.data_type(), value.element_type(), value.tensor_size_in_bytes()
    kinds = value.has_value(), value.is_tensor(), value.is_sparse_tensor(), value.is_tensor_sequence()
    return told, kinds, value.device_name(), value.numpy().copy()


def bind_pointers(binding, x, y):
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, 1, y.shape, y.ctypes.data)


def described_values(ort):
    kinds = np.float16, np.float64, np.int8, np.uint64, np.bool_
    return [facts(ort.OrtValue.ortvalue_from_numpy(np.ones((2, 1), kind))) for kind in kinds]


def shared_and_updated(ort):
    x = rows(2)
    value = ort.OrtValue.ortvalue_from_numpy(x)
    value.update_inplace(rows(2) + 1)
    made = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
    made.update_inplace(value)
    return (
        value.data_ptr() == x.ctypes.data,
        x,
        np.asarray(made),
        ort.OrtValue.ortvalue_from_numpy(x.T).shape(),
    )


def by_dlpack(ort):
    x = rows(2)
    value = ort.OrtValue.from_dlpack(x)
    return value.data_ptr() == x.ctypes.data, np.from_dlpack(value), value.__dlpack_device__()


def with_values(ort):
    session, feed = ort.InferenceSession(MODEL), {"x": ort.OrtValue.ortvalue_from_numpy(rows(2))}
    return [*map(facts, session.run_with_ort_values(["z", "y"], feed))], session.run(None, feed)


def in_callers_memory(ort):
    session, x, y = ort.InferenceSession(MODEL), rows(2), np.zeros((2, 3), np.float32)
    binding = session.io_binding()
    bind_pointers(binding, x, y)
    session.run_with_iobinding(binding)
    first = y.copy()
    x += 10
    session.run_with_iobinding(binding, ort.RunOptions())
    return first, y, binding.get_outputs()[0].data_ptr() == y.ctypes.data


def in_place(ort):
    session, x = ort.InferenceSession(model_bytes("(float[n,3] x) => (float[n,3] y) { y = Neg(x) }")), rows(2)
    binding = session.io_binding()
    bind_pointers(binding, x, x)
    session.run_with_iobinding(binding)
    return x


def allocated_and_reused(ort):
    session, x = ort.InferenceSession(MODEL), rows(2)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("z")
    binding.bind_output("y", "cpu")
    before = [value.has_value() for value in binding.get_outputs()]
    session.run_with_iobinding(binding)
    values, copies = binding.get_outputs(), [array.copy() for array in binding.copy_outputs_to_cpu()]
    x += 1
    session.run_with_iobinding(binding)
    return before, copies, [value.numpy() for value in values]


def chained(ort):
    session = ort.InferenceSession(MODEL)
    binding, values = session.io_binding(), [ort.OrtValue.ortvalue_from_numpy(rows(1))]
    for _ in range(3):
        binding.clear_binding_inputs()
        binding.bind_ortvalue_input("x", values[-1])
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        values += [binding.get_outputs()[0]]
    return [value.numpy() for value in values]


def empty(ort):
    session, spare = ort.InferenceSession(MODEL), floats(0)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, (0, 3), spare.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, (0, 3), spare.ctypes.data)
    session.run_with_iobinding(binding)
    return binding.get_outputs()[0].shape()


@pytest.mark.parametrize(
    "use",
    [
        described_values,
        shared_and_updated,
        by_dlpack,
        with_values,
        in_callers_memory,
        in_place,
        allocated_and_reused,
        chained,
        empty,
    ],
)
def test_a_script_gives_what_it_gives_with_onnx_runtime(use):
    assert plain(use(cuelight)) == plain(use(onnxruntime))


@pytest.mark.parametrize("ort", [cuelight, onnxruntime], ids=lambda ort: ort.__name__)
@pytest.mark.parametrize(
    ("x", "shape", "dtype", "message"),
    [
        (rows(2), (3, 2), np.float32, r"output 'y' is float32\[2,3\], but is bound to float32\[3,2\]"),
        (rows(2), (3, 3), np.float32, r"bound to float32\[3,3\]"),
        (rows(2), (1, 3), np.float32, "has 12 bytes"),
        (rows(2), (2, 3), np.int32, "bound to int32"),
        (rows(2).astype(float), (2, 3), np.float32, "input 'x' is float64"),
    ],
)
def test_a_binding_that_does_not_fit_is_a_runtime_error(ort, x, shape, dtype, message):
    session, memory = ort.InferenceSession(MODEL), np.full(20, 7, dtype)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, dtype, shape, memory.ctypes.data)
    with pytest.raises(RuntimeError, match=message if ort is cuelight else None):
        session.run_with_iobinding(binding)
    assert (memory[np.prod(shape) :] == 7).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s, b: b.bind_cpu_input("q", rows(1)), "no input 'q'"),
        (lambda s, b: s.run_with_iobinding(b), "no output is bound"),
        (lambda s, b: cuelight.InferenceSession(MODEL).run_with_iobinding(b), "another session"),
        (lambda s, b: b.bind_input("x", "cuda", 0, np.float32, (1, 3), 4096), "not on 'cuda'"),
        (lambda s, b: b.bind_input("x", "cpu", 0, np.float32, (1, 3), 0), "null address"),
        (lambda s, b: b.bind_input("x", "cpu", 0, np.float32, (-1, 3), 4096), "shape cannot be"),
        (lambda s, b: b.bind_input("x", "cpu", 0, 22, (2,), 4096), "int4 cannot be bound"),
        (lambda s, b: b.bind_output("y", buffer_ptr=4096), "needs an element_type"),
        (lambda s, b: b.bind_output("y", "cpu", 0, np.float32, (1, 3), 4097), "aligned"),
        (lambda s, b: b.bind_ortvalue_output("y", cuelight.OrtValue(np.frombuffer(bytes(8)))), "writable"),
        (lambda s, b: cuelight.OrtValue(rows(1)).update_inplace(rows(1).astype(int)), "cannot take int64"),
    ],
)
def test_misuse_is_named(call, message):
    session = cuelight.InferenceSession(MODEL)
    with pytest.raises(RuntimeError, match=message) as raised:
        call(session, session.io_binding())
    assert isinstance(raised.value, cuelight.Error)


def test_an_allocated_output_follows_the_inputs_shape():
    session = cuelight.InferenceSession(MODEL)
    binding = session.io_binding()
    binding.bind_output("y")
    for count in (2, 5):
        binding.bind_cpu_input("x", rows(count))
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(binding.get_outputs()[0], -rows(count))


@pytest.mark.parametrize("options", [{}, {"local_workers": 1}], ids=["here", "on a worker"])
def test_outputs_that_no_kernel_writes_reach_their_buffers(options):
    graph = """(float[n,3] x) => (float[n,3] same, int64[2] sizes, int64[2,m] places) {
        same = Identity(x)  sizes = Shape(x)  places = NonZero(x) }"""
    session, x = cuelight.InferenceSession(model_bytes(graph), **options), rows(2)
    buffers = {"same": np.zeros_like(x), "sizes": np.zeros(2, np.int64), "places": np.zeros((2, 5), np.int64)}
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    for name, array in buffers.items():
        binding.bind_ortvalue_output(name, cuelight.OrtValue.ortvalue_from_numpy(array))
    session.run_with_iobinding(binding)
    assert plain([*buffers.values()]) == plain([x, np.array(x.shape), np.array(np.nonzero(x))])


def test_bfloat16_goes_by_its_bits():
    session = cuelight.InferenceSession(model_bytes("(bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }"))
    bits = floats(1, -2).astype(ml_dtypes.bfloat16).view(np.uint16)
    value = cuelight.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, 16)
    (result,) = session.run_with_ort_values(None, {"x": value})
    assert (result.data_type(), result.numpy().tolist()) == ("tensor(bfloat16)", [-1, 2])
