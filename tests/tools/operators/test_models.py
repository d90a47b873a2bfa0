"""Whole models, against ONNX Runtime."""

import pytest

from benchmarks.accuracy import TOLERANCE, relative_error, same_bits
from benchmarks.image_models import save_light_model
from benchmarks.models import minilm_inputs, resnet50_inputs
from builders import random_image
from programs import cuelight, ort_session, run, run_ort

LIGHT_MODELS = [
    "bvlc_alexnet",
    "densenet121",
    "inception_v1",
    "inception_v2",
    "resnet50",
    "shufflenet",
    "squeezenet",
    "vgg19",
    "zfnet512",
]


def assert_bits_never_change(model, inputs, folder):
    """Returns the outputs, which are the same from a plan and on any number of threads."""
    expected = run(model, inputs, "--threads=1")
    plan = folder / "model.plan"
    cuelight("compile", model, "-o", plan)
    for threads in (1, 2, 5, 8):
        assert same_bits(run(plan, inputs, f"--threads={threads}"), expected), f"a plan on {threads} threads"
    return expected


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (1, 16), (1, 128), (2, 7), (3, 33), (8, 64), (2, 512)])
def test_minilm_matches_ort(minilm, batch, length):
    inputs = minilm_inputs(batch, length)
    assert relative_error(run(minilm, inputs), run_ort(minilm, inputs)) <= TOLERANCE


@pytest.mark.parametrize("batch", [1, 3])
def test_resnet50_matches_ort(resnet50, batch):
    inputs = resnet50_inputs(batch)
    assert relative_error(run(resnet50, inputs), run_ort(resnet50, inputs)) <= TOLERANCE


def test_minilm_matches_ort_unfused(minilm):
    inputs = minilm_inputs(2, 19)
    assert relative_error(run(minilm, inputs, "--no-fuse"), run_ort(minilm, inputs)) <= TOLERANCE


@pytest.mark.parametrize(("batch", "length"), [(1, 16), (3, 50)])
def test_minilm_bits_never_change(minilm, batch, length, tmp_path):
    assert_bits_never_change(minilm, minilm_inputs(batch, length), tmp_path)


def test_resnet50_bits_never_change(resnet50, tmp_path):
    assert_bits_never_change(resnet50, resnet50_inputs(1), tmp_path)


@pytest.mark.parametrize("name", LIGHT_MODELS)
def test_light_model_matches_ort_and_its_bits_never_change(name, tmp_path):
    model = tmp_path / "model.onnx"
    image = save_light_model(model, name)
    session = ort_session(model)
    expected, other = (session.run(None, {image: random_image(seed)}) for seed in (1, 2))
    assert 100 * TOLERANCE < relative_error(other, expected) < 100, "the answer must depend on the input"
    outputs = assert_bits_never_change(model, {image: random_image(1)}, tmp_path)
    assert relative_error(outputs, expected) <= TOLERANCE
