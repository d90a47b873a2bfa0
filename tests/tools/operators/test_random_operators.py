"""Operators that draw numbers. The seed is fixed wherever a distribution is checked."""

import math

import numpy as np
import pytest

from builders import floats
from programs import SIMULATED_GPU, cuelight, failure, run
from staged_models import NO, YES, integer, save

COUNT = 40000
SEED = {"random_seed": integer(1)}


def distance_from(samples, cdf):
    """Kolmogorov's. Of COUNT true samples, it is above 0.01 once in 1,500 times."""
    ordered = np.sort(samples.astype(np.float64))
    return np.abs(np.vectorize(cdf)(ordered) - (np.arange(ordered.size) + 0.5) / ordered.size).max()


@pytest.mark.parametrize("dtype", ["float", "double", "float16"])
def test_reals_follow_their_distributions(tmp_path, dtype):
    number = {"float": 1, "double": 11, "float16": 10}[dtype]
    text = f"""() => ({dtype}[?] u, {dtype}[?] n, {dtype}[?] v, {dtype}[?] m) {{
        u = RandomUniform <shape = [{COUNT}], dtype = {number}> ()
        n = RandomNormal <shape = [{COUNT}], dtype = {number}, mean = 2.0, scale = 3.0> ()
        v = RandomUniformLike <low = -1.0, high = 3.0> (u)
        m = RandomNormalLike (u)
    }}"""
    u, n, v, m = run(save(tmp_path, text), SEED)
    assert u.dtype == m.dtype == np.dtype("float32" if dtype == "float" else dtype)
    assert u.min() >= 0
    assert u.max() < 1
    assert distance_from(u, lambda x: x) < 0.01
    assert distance_from(v, lambda x: (x + 1) / 4) < 0.01
    assert distance_from(n, lambda x: (1 + math.erf((x - 2) / 3 / math.sqrt(2))) / 2) < 0.01
    assert distance_from(m, lambda x: (1 + math.erf(x / math.sqrt(2))) / 2) < 0.01
    assert np.abs(np.corrcoef([u, n, v, m, np.roll(u, 1)]) - np.eye(5)).max() < 0.03


def test_draws_of_classes_follow_their_chances(tmp_path):
    text = f"""(float[?,3] p, float[2,3] scores) => (bool[?,3] b, int32[2,?] c) {{
        b = Bernoulli <dtype = 9> (p)  [draw] c = Multinomial <sample_size = {COUNT}> (scores) }}"""
    model, p = save(tmp_path, text), np.tile(floats(0, 0.3, 1), (COUNT, 1))
    scores = np.stack([np.log(floats(0.2, 0.5, 0.3)) + 500, floats(0, 0, -np.inf)])
    b, c = run(model, {"p": p, "scores": scores} | SEED)
    np.testing.assert_allclose(b.mean(0), [0, 0.3, 1], rtol=0.03)
    shares = [np.bincount(row, minlength=3) / COUNT for row in c]
    np.testing.assert_allclose(shares, [[0.2, 0.5, 0.3], [0.5, 0.5, 0]], rtol=0.04)
    np.save(tmp_path / "p.npy", p)
    np.save(tmp_path / "s.npy", scores * np.nan)
    assert "'draw'" in failure("run", model, "-i", tmp_path / "p.npy", "-i", tmp_path / "s.npy")


def test_numbers_differ_by_run_and_iteration_unless_seeded_and_replay(tmp_path):
    text = """() => (float[3,9] y, float[9] fixed) <bool yes = {1}, int64 n = {3}> {
        y = Loop(n, yes) <body = body (int64 i, bool go) => (bool on, float[9] r) {
            on = Identity(go)  r = RandomNormal <shape = [9]> () }>
        fixed = RandomNormal <shape = [9], seed = 4.0> ()
    }"""
    model = save(tmp_path, text)
    first, second = (run(model, {}, "--record", tmp_path / "trace") for _ in range(2))
    assert np.unique([first[0], second[0]]).size > 50
    assert first[1].tobytes() == second[1].tobytes()
    cuelight("replay", tmp_path / "trace")
    assert run(model, SEED)[0].tobytes() == run(model, SEED, "--local-workers", "2")[0].tobytes()


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_dropout_in_training_mode_drops_its_share_and_scales_the_rest(tmp_path, dtype):
    kind = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    text = f"""({kind}[?] x, float ratio, bool on) => (y, mask, halved) {{
        y, mask = Dropout(x, ratio, on)  halved = Dropout(x, "", on) }}"""
    model, x = save(tmp_path, text), (np.arange(COUNT) % 7 + 1).astype(dtype)
    inputs = {"x": x, "ratio": np.array(0.75, np.float32)} | SEED
    y, mask, halved = run(model, inputs | {"on": YES})
    assert y.dtype == dtype
    np.testing.assert_array_equal(y, 4 * x * mask)
    np.testing.assert_array_equal(halved, 2 * x * (halved != 0))
    np.testing.assert_allclose([mask.mean(), halved[mask].astype(bool).mean()], [0.25, 0.5], atol=0.02)
    y, mask, halved = run(model, inputs | {"on": NO})
    assert mask.all()
    np.testing.assert_array_equal([y, halved], [x, x])


def test_dropout_draws_anew_in_each_run_and_alike_in_either_layout(tmp_path):
    text = """(float[2,3,5,7] x) => (y) <bool on = {%d}> { m = %s(x)  y = Dropout(m, "", on) }"""
    x = {"x": np.ones((2, 3, 5, 7), np.float32)}
    model = save(tmp_path, text % (1, "Abs"))
    assert run(model, x)[0].tobytes() != run(model, x)[0].tobytes()
    plain = run(model, x | SEED)
    cuelight("compile", model, "-o", tmp_path / "model.plan")
    np.testing.assert_array_equal(run(tmp_path / "model.plan", x | SEED), plain)
    pooled = save(tmp_path, text % (1, "MaxPool <kernel_shape = [1, 1]>"))
    for options in ([], ["--local-workers", "2"], ["--dump-dir", tmp_path / "dump"], [SIMULATED_GPU]):
        np.testing.assert_array_equal(run(pooled, x | SEED, *options), plain)
    assert "random_seed" in cuelight("inspect", pooled).stdout
    assert "random_seed" not in cuelight("inspect", save(tmp_path, text % (0, "Abs"))).stdout
