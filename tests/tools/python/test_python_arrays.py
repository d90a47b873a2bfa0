"""How arrays go into runs and come out."""

import gc
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest

import cuelight
from builders import floats, save_model
from python_models import script, session_of

ONNX_NAMES = {"float32": "float", "float64": "double"}
BLOCK = np.arange(120, dtype=np.float32).reshape(4, 5, 6)


def echo(dtype):
    name = ONNX_NAMES.get(dtype, dtype)
    session = session_of(f"({name}[] x) => ({name}[] y) {{ y = Identity(x) }}")
    assert session.get_inputs()[0].type == f"tensor({name})"
    return lambda value: session.run(None, {"x": value})[0]


def unaligned(array):
    shifted = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    assert not shifted.flags.aligned
    return shifted


LAYOUTS = {
    "strided": BLOCK[::2, 1:, ::3],
    "reversed": BLOCK[::-1, :, ::-1],
    "transposed": BLOCK.transpose(1, 0, 2),
    "fortran": np.asfortranarray(BLOCK),
    "broadcast": np.broadcast_to(BLOCK[0, 0], (3, 2, 6)),
    "unaligned": unaligned(BLOCK),
    "swapped": BLOCK.astype(BLOCK.dtype.newbyteorder()),
    "swapped scalar": np.array(3, BLOCK.dtype.newbyteorder()),
    "read-only": np.frombuffer(BLOCK.tobytes(), np.float32),
    "0-d": np.array(5, np.float32),
    "scalar": np.float32(5),
    "empty": BLOCK[:, :0],
    "buffer": memoryview(BLOCK),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read(layout):
    (negated,) = session_of("(float[] x) => (float[] y) { y = Neg(x) }").run(None, {"x": LAYOUTS[layout]})
    np.testing.assert_array_equal(negated, -np.asarray(LAYOUTS[layout]), strict=True)
    assert negated.flags.writeable


@pytest.mark.parametrize(
    "dtype",
    [
        *(f"{kind}int{bits}" for kind in ("", "u") for bits in (8, 16, 32, 64)),
        *("bool", "float16", "float32", "float64", ml_dtypes.bfloat16, np.longlong),
    ],
)
def test_each_dtype_comes_back(dtype):
    given = (BLOCK % 7).astype(dtype)[:, ::2]
    answer = echo(given.dtype.name)(given)
    assert (answer.dtype, answer.shape, answer.tobytes()) == (given.dtype, given.shape, given.tobytes())


def test_narrow_integers_keep_their_sign():
    session = session_of("(int4[3] x) => (float[3] y, int4[3] z) { y = Cast<to = 1>(x) z = Identity(x) }")
    for given in (np.array([-8, -1, 7], ml_dtypes.int4), [-8, -1, 7]):
        y, z = session.run(None, {"x": given})
        assert (y.tolist(), z.tolist(), z.dtype) == ([-8, -1, 7], [-8, -1, 7], ml_dtypes.int4)
    with pytest.raises(cuelight.InvalidError, match="a number that int4 cannot"):
        session.run(None, {"x": [0, 0, 8]})


def test_bfloat16_needs_ml_dtypes(monkeypatch):
    session = session_of("(float[1] x) => (bfloat16[1] y) { y = Cast<to = 16>(x) }")
    assert session.run(None, {"x": floats(1.5)})[0] == 1.5
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(cuelight.UnsupportedError, match="install ml_dtypes"):
        session.run(None, {"x": floats(1.5)})


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", 0.1),
        ("float32", [[1, 2.5], (np.inf, True)]),
        ("float32", [[1, 0.1], [np.inf, -1e-50]]),
        ("float64", [[[2**60 + 1]], [[0.1]]]),
        ("int32", [[-(2**31), 2**31 - 1], [0, 5]]),
        ("int64", [[], []]),
        ("float16", []),
        ("int64", [2**62 + 1, 2.0]),
        ("uint64", [2**64 - 1, 1]),
        ("int32", [np.arange(2), np.arange(2)]),
        ("bool", [1, False]),
    ],
)
def test_python_numbers_take_the_inputs_type(dtype, value):
    np.testing.assert_array_equal(echo(dtype)(value), np.array(value, dtype), strict=True)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        *(
            ("float32", np.ones(2, kind))
            for kind in (np.float64, np.int32, np.complex64, object, "U1", "M8[s]")
        ),
        *(("float32", value) for value in (np.float64(1), [1e60], ["1"], [[1], [1, 2]], None, {})),
        *(("int64", value) for value in ([1.5], [np.nan], [np.inf], 2**63, 2**70)),
        ("bfloat16", np.ones(2, np.uint16)),
        *(("int32", value) for value in ([2**31], [[1, 2], [3]], [[1], 2], [1, [2]], [2**64])),
        ("uint8", [300]),
        ("uint8", -1),
        ("bool", [2]),
    ],
)
def test_nothing_is_cast_silently(dtype, value):
    with pytest.raises(cuelight.InvalidError, match="'x'"):
        echo(dtype)(value)


def test_outputs_are_the_callers_own():
    graph = "(float[2] x) => (float[2] x, float[2] w, float[2] y) { y = Identity(x) }"
    session, given = session_of(graph, {"w": floats(7, 8)}), floats(1, 2)
    for output in session.run(None, {"x": given}):
        output[:] = 0
    later = session.run(None, {"x": given})
    del session
    gc.collect()
    np.testing.assert_array_equal([given, *later], [[1, 2], [1, 2], [7, 8], [1, 2]])


def test_inputs_are_let_go_of():
    session, given = session_of("(float[2] x) => (float[2] y) { y = Neg(x) }"), floats(1, 2)
    alive = weakref.ref(given)
    session.run(None, {"x": given})
    with pytest.raises(cuelight.InvalidError):
        session.run(None, {"x": given, "other": None})
    del given
    gc.collect()
    assert alive() is None


def test_neither_inputs_nor_outputs_are_copied(tmp_path, start):
    code = """
def peak(): return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
session.run(None, {"x": np.ones(4, np.float32)})
x = np.ones(2**24, np.float32)
x.flags.writeable = False
before = peak()
for _ in range(3): assert session.run(None, {"x": x})[0][-1] == -1
say((peak() - before) / x.nbytes)
session.run(None, {"x": x[::-1]})
say((peak() - before) / x.nbytes)
"""
    process = start(
        script(code, save_model(tmp_path / "m.onnx", "(float[n] x) => (float[n] y) { y = Neg(x) }"))
    )
    # One output at a time; and a copy, where one is needed, does show.
    assert [round(float(process.line())) for _ in range(2)] == [1, 2]


def test_many_inputs_and_outputs_in_any_order():
    numbers = np.random.default_rng(0).permutation(100).tolist()
    inputs, outputs = (", ".join(f"float[1] {side}{at}" for at in range(100)) for side in "xy")
    session = session_of(
        f"({inputs}) => ({outputs}) {{ {' '.join(f'y{at} = Neg(x{at})' for at in range(100))} }}"
    )
    feed = {f"x{at}": [at] for at in numbers}
    assert [-y.item() for y in session.run([f"y{at}" for at in numbers[::-1]], feed)] == numbers[::-1]
    with pytest.raises(cuelight.InvalidError, match="no input 'x100'"):
        session.run(None, feed | {"x100": np.ones(1, np.float32)})
    with pytest.raises(cuelight.InvalidError, match="no output 'y100'"):
        session.run(["y100"], feed)
