"""Gears, from the command line."""

import numpy as np
import pytest

from benchmarks.accuracy import TOLERANCE, relative_error, same_bits
from benchmarks.models import minilm_inputs
from benchmarks.tensor_files import input_arguments
from builders import save_model
from programs import cuelight, failure, report, run, run_ort

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@pytest.fixture
def image(tmp_path):
    graph = "(float[n,16,h,w] x) => (float[n,64,h,w] y) { c = Conv<pads = [1,1,1,1]>(x, k) y = Relu(c) }"
    return save_model(tmp_path / "image.onnx", graph, {"k": normal(64, 16, 3, 3)})


@pytest.fixture
def pair(tmp_path):
    graph = "(float[1,n] a, float[1,n] b) => (float[1,?] y) { y = Concat<axis = 1>(a, b) }"
    return save_model(tmp_path / "pair.onnx", graph)


def gear_shapes(*arguments):
    return [[port["shape"] for port in gear["inputs"]] for gear in report("inspect", *arguments)["gears"]]


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        (["--input-shape=x:-1,16,8,8", "--dynamic-batch-size= 1, 2 ,8,"], [(n, 16, 8, 8) for n in (1, 2, 8)]),
        (
            ["--input-shape=x:1,16,-1,-1", "--dynamic-image-size=8,8; 30,20;"],
            [(1, 16, 8, 8), (1, 16, 30, 20)],
        ),
        (["--dynamic-dims=1,4,5;3,2,1"], [(1, 16, 4, 5), (3, 16, 2, 1)]),
    ],
)
def test_each_gear_has_the_bits_of_its_shape_and_no_other_runs(image, tmp_path, options, shapes):
    plan = tmp_path / "model.plan"
    cuelight("compile", image, "-o", plan, *options)
    for gear, shape in enumerate(shapes):
        inputs = {"x": normal(*shape)}
        outputs = run(plan, inputs)
        assert same_bits(outputs, run(image, inputs))
        assert relative_error(outputs, run_ort(image, inputs)) <= TOLERANCE
        assert report("run", plan, *input_arguments(inputs, tmp_path))["gear"] == gear
    assert f"Gear {gear}: x [" in cuelight("run", plan, *input_arguments(inputs, tmp_path)).stdout
    assert gear_shapes(plan) == [[list(shape)] for shape in shapes]
    assert report("bench", plan, "--seconds=0.01")["assumed"][0]["shape"] == list(shapes[0])

    other = (1, 16, 8, 9) if "image" in options[-1] else (9, 16, 8, 8)
    message = failure("run", plan, *input_arguments({"x": normal(*other)}, tmp_path))
    assert "; ".join("x" + str(list(shape)).replace(" ", "") for shape in shapes) in message


def test_dims_go_in_the_order_of_the_input_shapes_and_given_inputs_pick_the_gear(pair, tmp_path):
    options = ["--input-shape=b:1,-1;a:1,-1", "--dynamic-dims=2,3;4,5"]
    assert gear_shapes(pair, *options) == [[[1, 3], [1, 2]], [[1, 5], [1, 4]]]
    shown = report("inspect", pair, *options, *input_arguments({"a": normal(1, 5)}, tmp_path))
    assert shown["assumed"] == [{"name": "b", "dtype": "float32", "shape": [1, 4]}]
    assert [port["type"] for port in shown["inputs"]] == ["float32[1,3~5]", "float32[1,2~4]"]
    assert shown["gears"][1]["outputs"] == [{"name": "y", "dtype": "float32", "shape": [1, 9]}]
    assert "1: a [1,5], b [1,4]" in cuelight("inspect", pair, *options).stdout


def test_options_only_select_among_a_plans_gears(pair, tmp_path):
    plan = tmp_path / "model.plan"
    cuelight("compile", pair, "-o", plan, "--dynamic-dims=1,1;2,2;3,3")
    assert gear_shapes(plan, "--dynamic-dims=3,3;1,1") == [[[1, 3]] * 2, [[1, 1]] * 2]
    assert gear_shapes(plan, "--input-shape=a:1,2") == [[[1, 2]] * 2]
    assert "its gears are a[1,1] b[1,1]; " in failure("inspect", plan, "--dynamic-dims=4,4")
    assert "none of the plan's gears" in failure("inspect", plan, "--input-shape=a:1,4~9")


@pytest.mark.parametrize(
    ("shape", "options", "complaint"),
    [
        ("1,16,8,8", "batch-size=1,2", "no input has an open size"),
        ("-1,-1,8,8", "dims=1,16", "cannot fill axis 1"),
        ("-1,16,-1,8", "batch-size=1,2", "only the first axis"),
        ("1,16,-1,8", "image-size=8,8", "two open sizes"),
        ("1,16,-1,-1", "image-size=8,8;8", "gear '8': it must have 2 sizes"),
        ("1,16,-1,-1", "dims=1,2,3", "axis 2 of 'x', axis 3 of 'x', and has 3"),
        ("-1,16,8,8", "batch-size=1,2,1", "given twice"),
        ("1~4,16,8,8", "batch-size=1,8", "outside what input 'x' takes"),
        ("-1,16,8,8", "batch-size=1 dims=1", "exclude each other"),
        ("-1,16,8,8", "batch-size=" + ",".join(map(str, range(1, 102))), "1 to 100"),
        ("-1,16,8,8", "batch-size=1,,2", "gear ''"),
        ("-1,16,8,8", f"batch-size={2**60}", f"gear '{2**60}'"),
        *[("-1,16,8,8", f"batch-size={size}", "not a size") for size in ("0", "-1", "1;2", "x", "9" * 30)],
    ],
)
def test_bad_gears_are_refused(image, shape, options, complaint):
    gears = [f"--dynamic-{option}" for option in options.split()]
    assert complaint in failure("inspect", image, f"--input-shape=x:{shape}", *gears)


def test_a_gear_that_the_model_cannot_compute_fails_the_load(tmp_path):
    model = save_model(tmp_path / "m.onnx", "(float[n] a, float[m] b) => (float[n] y) { y = Add(a, b) }")
    assert "gear a[2] b[3]: node" in failure("compile", model, "-o", tmp_path / "p", "--dynamic-dims=2,2;2,3")


@pytest.mark.parametrize("mode", ["static", "dynamic max_src_image_size: 48"])
def test_batch_gears_go_with_preprocessing(tmp_path, mode):
    model = save_model(tmp_path / "m.onnx", "(float[n,3,4,4] x) => (float[n,3,4,4] y) { y = Neg(x) }")
    config, plan = tmp_path / "aipp.cfg", tmp_path / "model.plan"
    config.write_text(f"aipp_op {{ aipp_mode: {mode} input_format: RGB888_U8 }}")
    options = ["--input-shape=x:-1,3,4,4", "--dynamic-batch-size=1,3", f"--aipp={config}"]
    cuelight("compile", model, "-o", plan, *options)
    row = [4, 4, 3] if mode == "static" else [48]
    assert [gear[0] for gear in gear_shapes(plan)] == [[1, *row], [3, *row]]
    if mode == "static":
        pixels = RANDOM.integers(0, 256, (3, 4, 4, 3), np.uint8)
        assert same_bits(run(plan, {"x": pixels}), [-pixels.transpose(0, 3, 1, 2).astype(np.float32)])
        assert "match no gear" in failure("run", plan, *input_arguments({"x": pixels[:2]}, tmp_path))


def test_gears_share_the_weights_of_a_real_model(minilm, tmp_path):
    one, three = tmp_path / "one.plan", tmp_path / "three.plan"
    inputs = minilm_inputs(batch=1, length=64)
    shape = "--input-shape=" + ";".join(f"{name}:1,-1" for name in inputs)
    gears = [",".join([str(length)] * len(inputs)) for length in (32, 64, 128)]
    cuelight("compile", minilm, "-o", one, shape, f"--dynamic-dims={gears[0]}")
    cuelight("compile", minilm, "-o", three, shape, f"--dynamic-dims={';'.join(gears)}")
    assert one.stat().st_size < three.stat().st_size < 1.05 * one.stat().st_size
    assert same_bits(run(three, inputs), run(minilm, inputs))
