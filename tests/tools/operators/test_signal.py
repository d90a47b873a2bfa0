"""Fourier transforms against NumPy's, and the windows and filters that go with them."""

import numpy as np
import pytest
from onnx import TensorProto

from builders import save_model
from programs import run
from reference_cases import by_reference, check_cases, one_node
from samples import sample, within


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def as_parts(z, dtype=np.float64):
    return [np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], -1).astype(dtype)]


def dft_cases():
    kinds = [(1, 0, 0, np.fft.fft), (2, 0, 0, np.fft.fft), (2, 1, 0, np.fft.ifft)]
    kinds += [(1, 0, 1, np.fft.rfft), (2, 1, 1, np.fft.irfft)]
    for parts, inverse, onesided, transform in kinds:
        flags = {"inverse": inverse, "onesided": onesided}
        # Each kind of factor, and primes past the largest.
        for length in [1, 2, 3, 8, 31, 37, 64, 74, 400, 1155, 4099]:
            x = sample((2, 50, 3, parts), np.float64)
            expected = as_parts(transform(as_complex(x), length, 1))
            yield within(one_node("DFT", x, length, 1, expected=expected, **flags), 1e-11, 1e-11)
        x = sample((2, 5, 6, parts))
        for opset, axis in [(17, 1), (20, 2)]:
            expected = as_parts(transform(as_complex(x), axis=axis), np.float32)
            yield one_node("DFT", x, opset=opset, expected=expected, **flags)
    x = sample((100003, 1), np.float64)
    yield within(one_node("DFT", x, expected=as_parts(np.fft.fft(x[:, 0]))), 1e-9, 1e-9)
    # Past the tables that a kernel keeps, and with several transforms in a slice.
    for length in [2053, 8192, 31 * 31 * 20]:
        x = sample((19, length, 2), np.float64)
        yield within(one_node("DFT", x, expected=as_parts(np.fft.fft(as_complex(x)))), 1e-11, 1e-11)
    yield one_node("DFT", sample((0, 1)), 3, expected=[np.zeros((3, 2), np.float32)])
    yield one_node("DFT", sample((0, 4, 1)), expected=[np.zeros((0, 4, 2), np.float32)])
    yield one_node("DFT", sample((4, 3)), expected="size 1 or 2")
    yield one_node("DFT", sample((4, 1)), 0, expected="the length 0")
    yield one_node("DFT", sample((4, 1)), 2**40, expected="the limit is")
    yield one_node("DFT", sample((4, 1)), None, -1, expected="the last axis")
    yield one_node("DFT", sample((4, 1)), onesided=1, inverse=1, expected="needs a complex input")


def stft_cases():
    for parts, onesided, length, step in [(1, 1, 400, 160), (1, 0, 41, 7), (2, 0, 16, 999), (1, 1, 1000, 1)]:
        x, window = sample((2, 1000, parts)), sample(length, seed=1)
        frames = np.lib.stride_tricks.sliding_window_view(as_complex(x.astype(float)), length, 1)[:, ::step]
        transform = np.fft.rfft if onesided else np.fft.fft
        for weights, given in [(1, (None, length)), (window, (window,)), (window, (window, length))]:
            expected = as_parts(transform(frames * weights), np.float32)
            yield one_node("STFT", x, step, *given, onesided=onesided, expected=expected)
    yield one_node("STFT", sample((2, 40)), 4, None, 8)
    x = sample((1, 8, 1))
    yield one_node("STFT", x, 0, None, 4, expected="frame_step is 0")
    yield one_node("STFT", x, 1, None, 9, expected="the signal only 8")
    yield one_node("STFT", x, 1, sample(3), 4, expected="the window is")


def weighting_cases():
    for op in ["HannWindow", "HammingWindow", "BlackmanWindow"]:
        for size, periodic in [(0, 1), (1, 1), (9, 0), (400, 1)]:
            yield one_node(op, np.int32(size), periodic=periodic, expected=by_reference)
        yield within(one_node(op, 7, output_datatype=TensorProto.DOUBLE, expected=by_reference), 1e-12, 1e-15)
        yield one_node(op, -1, expected="negative size")
    for sizes, lower, upper in [
        ((80, 400, 16000), 0, 8000),
        ((128, 2048, 44100), 20, 20000),
        ((5, 15, 99), 3, 40),
    ]:
        yield one_node("MelWeightMatrix", *sizes, np.float32(lower), np.float32(upper))
    for rate, upper in [(0, 10.0), (100, 90.0), (100, np.nan)]:
        yield one_node("MelWeightMatrix", 4, 16, rate, 0.0, upper, expected="no part of the spectrum")


@pytest.mark.parametrize("cases", [dft_cases, stft_cases, weighting_cases])
def test_operators_follow_their_definitions(tmp_path, cases):
    check_cases(tmp_path, cases())


@pytest.mark.parametrize("transform", ["STFT(x, length, , length)", "DFT<onesided = 1>(x)"])
def test_a_negative_real_bin_has_the_phase_that_numpy_gives_it(tmp_path, transform):
    """The phase is spelt as PyTorch exports atan2."""
    graph = f"""(float[16,20,1] x) => (phase)
        <int64 length = {{20}}, int64 first = {{0}}, int64 second = {{1}},
        float zero = {{0}}, float pi = {{3.14159265}}> {{
        z = {transform}  re = Gather<axis = -1>(z, first)  im = Gather<axis = -1>(z, second)
        slope = Div(im, re)  angle = Atan(slope)  up = Add(angle, pi)  down = Sub(angle, pi)
        is_above = Greater(im, zero)  turned = Where(is_above, up, down)
        is_left = Less(re, zero)  phase = Where(is_left, turned, angle)
    }}"""
    x = np.random.default_rng(0).standard_normal((16, 20, 1), np.float32)
    expected = np.angle(np.fft.rfft(x[..., 0].astype(np.float64)))
    assert (expected[:, [0, -1]] == np.pi).any(axis=0).all()
    (phase,) = run(save_model(tmp_path / "phase.onnx", graph), {"x": x})
    np.testing.assert_allclose(phase.reshape(expected.shape), expected, atol=1e-5)
