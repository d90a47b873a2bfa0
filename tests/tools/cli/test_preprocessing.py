"""--aipp on raw pixels, bit for bit against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from builders import save_model, save_tensor
from images import (
    FORMATS,
    YUV_TO_RGB,
    colour_matrix,
    keys_text,
    numbered,
    preprocess,
    random_pixels,
    random_settings,
    save_config,
    save_identity,
    sized,
)
from programs import cuelight, failure, report, run, run_ort

RGB = {"input_format": "RGB888_U8"}
SOURCE = sized("src_image_size", 20, 14)
DYNAMIC = {"aipp_mode": "dynamic", "max_src_image_size": 1 << 20}
STEPS = {
    "none": {},
    "swap": {"rbuv_swap_switch": True},
    "x_first": {"ax_swap_switch": True},
    "crop": {"crop": True} | sized("load_start_pos", 4, 2) | sized("crop_size", 15, 12),
    "shrink": {"resize": True} | sized("resize_output", 7, 5),
    "grow": {"resize": True} | sized("resize_output", 300, 41),
    "bt601": YUV_TO_RGB,
    "extreme_matrix": colour_matrix(32767, 32767, 32767, -32768, -32768, -32768, 32767, -32768, 1),
    "normalise": numbered("mean_chn", 123, 116, 103)
    | numbered("min_chn", 0.7, 0.3, 0.5)
    | numbered("var_reci_chn", 0.017, -2, 0.5),
    "pad": {
        "padding": True,
        "left_padding_size": 260,
        "right_padding_size": 250,
        "top_padding_size": 11,
        "padding_value": -7.5,
        "mean_chn_0": 9,
    },
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("form", FORMATS)
def test_each_step_on_each_format(form, step, tmp_path):
    settings = {"input_format": form} | SOURCE | STEPS[step]
    channels = 1 if form == "YUV400_U8" and "csc_switch" not in settings else 3
    pixels = random_pixels(np.random.default_rng(0), settings)
    model = save_identity(tmp_path / "m.onnx", f"n,h,w,{channels}")
    (got,) = run(model, {"x": pixels[None]}, "--aipp", save_config(tmp_path / "a.cfg", settings))
    assert_array_equal(got, preprocess(pixels, settings)[None, ..., :channels], strict=True)


class Target:
    """A seeded model that returns its input."""

    def __init__(self, seed, folder):
        self.random = np.random.default_rng(seed)
        self.last, self.half, self.channels = seed & 1, seed & 2, 1 if seed & 4 else 3
        self.width = int(self.random.integers(12, 300 if seed % 3 else 30))
        self.height = int(self.random.integers(12, 70))
        size = f"{self.height},{self.width}"
        shape = f"n,{size},{self.channels}" if self.last else f"n,{self.channels},{size}"
        self.model = save_identity(folder / "m.onnx", shape, "float16" if self.half else "float")

    def settings(self):
        return random_settings(self.random, self.width, self.height, self.channels)

    def expected(self, images, settings):
        batch = np.stack([preprocess(*pair) for pair in zip(images, settings, strict=True)])[
            ..., : self.channels
        ]
        return (batch if self.last else batch.transpose(0, 3, 1, 2)).astype(
            np.float16 if self.half else np.float32
        )


def dynamic_case(target, count):
    """The pixels, the options that describe them, and the answer."""
    settings = [target.settings() for _ in range(count)]
    images = [random_pixels(target.random, one) for one in settings]
    rows = np.stack([np.resize(image, max(image.size for image in images)) for image in images])
    return rows, [f"--image-settings={keys_text(one)}" for one in settings], target.expected(images, settings)


@pytest.mark.parametrize("seed", range(32))
def test_static_combinations(seed, tmp_path):
    target = Target(seed, tmp_path)
    settings = target.settings()
    images = np.stack([random_pixels(target.random, settings) for _ in range(2)])
    (got,) = run(
        target.model,
        {"x": images},
        "--aipp",
        save_config(tmp_path / "a.cfg", settings),
        f"--threads={1 + seed % 5}",
    )
    assert_array_equal(got, target.expected(images, [settings] * 2), strict=True)


@pytest.mark.parametrize("seed", range(16))
def test_dynamic_combinations_differ_within_a_batch(seed, tmp_path):
    target = Target(seed, tmp_path)
    rows, options, expected = dynamic_case(target, 8)
    (got,) = run(target.model, {"x": rows}, "--aipp", save_config(tmp_path / "a.cfg", DYNAMIC), *options)
    assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("where", [[], ["--local-workers=2"], ["--local-workers=2", "--placement=replicate"]])
@pytest.mark.parametrize("mode", ["static", "dynamic"])
def test_a_plan_keeps_it_and_workers_run_it(mode, where, tmp_path):
    target = Target(1, tmp_path)
    graph = f"(float[n,{target.height},{target.width},3] x) => (float[?,?,?,?] y) {{ t = Neg(x) y = Neg(t) }}"
    model = save_model(tmp_path / "twice.onnx", graph)
    if mode == "dynamic":
        block = DYNAMIC
        pixels, options, expected = dynamic_case(target, 3)
    else:
        block, options = target.settings(), []
        pixels = random_pixels(target.random, block)[None]
        expected = target.expected(pixels, [block])
    config, plan = save_config(tmp_path / "a.cfg", block), tmp_path / "m.plan"
    cuelight("compile", model, "--aipp", config, "-o", plan)
    assert "already has image preprocessing" in failure("inspect", plan, "--aipp", config)
    config.unlink()
    assert_array_equal(run(plan, {"x": pixels}, *options, *where)[0], expected, strict=True)


def test_a_plan_without_it_takes_it_and_a_trace_replays_it(tmp_path):
    target = Target(0, tmp_path)
    rows, options, expected = dynamic_case(target, 2)
    plan, trace = tmp_path / "m.plan", tmp_path / "m.trace"
    cuelight("compile", target.model, "-o", plan)
    config = save_config(tmp_path / "a.cfg", DYNAMIC)
    run(plan, {"x": rows}, "--aipp", config, *options, "--record", trace)
    cuelight("replay", trace, "-o", tmp_path / "again")
    (again,) = (tmp_path / "again").rglob("output_0.npy")
    assert_array_equal(np.load(again), expected)


@pytest.mark.parametrize(("width", "height"), [(7, 5), (53, 31), (1, 1)])
def test_the_resize_is_onnx_runtimes_but_for_rounding(width, height, tmp_path):
    pixels = random_pixels(np.random.default_rng(0), RGB | SOURCE)[None]
    graph = '(float[1,3,14,20] x) => (float[?,?,?,?] y) { y = Resize<mode = "linear">(x, , , sizes) }'
    reference = save_model(tmp_path / "resize.onnx", graph, {"sizes": np.array([1, 3, height, width])})
    (expected,) = run_ort(reference, {"x": pixels.transpose(0, 3, 1, 2).astype(np.float32)})
    model = save_identity(tmp_path / "m.onnx", f"1,3,{height},{width}")
    (got,) = run(model, {"x": pixels}, "--aipp", save_config(tmp_path / "a.cfg", RGB | {"resize": True}))
    # Half a level from the result's rounding, and 255 / 4096 from each of the two weights'.
    assert np.abs(got - expected).max() <= 0.5 + 2 * 255 / 4096


@pytest.mark.parametrize("step", [{}, {"crop": True}, {"resize": True}])
def test_sizes_left_out_are_the_models_less_the_padding(step, tmp_path):
    settings = {
        "input_format": "YUV420SP_U8",
        "padding": True,
        "left_padding_size": 3,
        "bottom_padding_size": 1,
    } | step
    pixels = random_pixels(
        np.random.default_rng(0), settings | (SOURCE if step else sized("src_image_size", 6, 4))
    )
    model = save_identity(tmp_path / "m.onnx", "1,5,9,3")
    (got,) = run(model, {"x": pixels[None]}, "--aipp", save_config(tmp_path / "a.cfg", settings))
    assert_array_equal(
        got[0], preprocess(pixels, settings | sized("crop_size", 6, 4) | sized("resize_output", 6, 4))
    )


def test_each_input_has_a_block_of_its_own(tmp_path):
    graph = """(float[n,3,h,w] a, float[1] k, float[n,3,14,20] b) => (float[?,?,?,?] y)
        { d = Sub(a, b) y = Mul(d, k) }"""
    blocks = [
        DYNAMIC | RGB | SOURCE | {"related_input_rank": 2, "mean_chn_1": 5},
        RGB | {"related_input_name": '"a"'},
    ]
    a, b = np.random.default_rng(0).integers(0, 256, (2, 2, 14, 20, 3), np.uint8)
    inputs = {"a": a, "k": np.float32([2]), "b": b.reshape(2, -1)}
    options = ["--aipp", save_config(tmp_path / "a.cfg", *blocks), "--outputs=y,a_preprocessed"]
    y, first = run(save_model(tmp_path / "m.onnx", graph), inputs, *options)
    assert_array_equal(first.transpose(0, 2, 3, 1), a)
    assert_array_equal(y.transpose(0, 2, 3, 1), 2 * (a.astype(int) - b + [0, 5, 0]))


def test_channels_come_first_where_both_orders_fit(tmp_path):
    pixels = np.arange(27, dtype=np.uint8).reshape(1, 3, 3, 3)
    (got,) = run(
        save_identity(tmp_path / "m.onnx", "1,3,3,3"),
        {"x": pixels},
        "--aipp",
        save_config(tmp_path / "a.cfg", RGB),
    )
    assert_array_equal(got, pixels.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["resize: true"], "image 0: src_image_size_w is 0"),
        ([keys_text(SOURCE)], "src_image_size_w 20, but the model takes 8"),
        (
            [f"resize: true, {keys_text(sized('src_image_size', size, 10))}" for size in (10, 11)],
            "image 1: RGB888_U8 of 11x10 takes 330 bytes, but the pixels have 300",
        ),
        (
            ["crop: true, load_start_pos_h: 3, src_image_size_w: 10, src_image_size_h: 10"],
            "3 + crop_size_h 8 = 11",
        ),
        (["csc_switch: true"], "the matrix is all 0"),
        (["crop: true"] * 3, "given 3 times for input 'x', whose batch is 2"),
        (["corp: true"], "did you mean 'crop'"),
        (["missing.cfg"], "neither a file"),
    ],
)
def test_settings_that_do_not_fit_fail_the_run(settings, message, tmp_path):
    model = save_identity(tmp_path / "m.onnx", "n,3,8,8")
    pixels = save_tensor(tmp_path / "x.npy", np.zeros((2, 300), np.uint8))
    options = [f"--image-settings={text}" for text in settings]
    assert message in failure(
        "run", model, "--aipp", save_config(tmp_path / "a.cfg", DYNAMIC), "-i", pixels, *options
    )


@pytest.mark.parametrize("value", [np.nan, 1e300, -1, 0.5, 2**31 - 1])
def test_records_of_nonsense_fail_the_run(value, tmp_path):
    model = save_identity(tmp_path / "m.onnx", "n,3,8,8")
    options = [
        "--aipp",
        save_config(tmp_path / "a.cfg", DYNAMIC),
        "-i",
        save_tensor(tmp_path / "x.npy", np.zeros((1, 192), np.uint8)),
    ]
    record = run(
        model,
        {},
        *options,
        f"--image-settings={keys_text(sized('src_image_size', 8, 8))}",
        "--outputs=x_settings,y",
    )[0]
    record[0, 1] = value
    message = failure("run", model, *options, "-i", save_tensor(tmp_path / "record.npy", record))
    assert "image 0: src_image_size_w is" in message


@pytest.mark.parametrize(
    "block", [DYNAMIC, DYNAMIC | SOURCE | {"resize": True}, {"input_format": "YUV420SP_U8", "crop": True}]
)
def test_bench_and_inspect_make_up_images(block, tmp_path):
    options = [
        save_identity(tmp_path / "m.onnx", "2,3,8,8"),
        "--aipp",
        save_config(tmp_path / "a.cfg", block),
    ]
    assert report("bench", *options, "--seconds=0.01")["runs"] > 0
    assert "cuelight.Preprocess" in cuelight("inspect", *options).stdout


def test_it_is_not_listed_among_onnxs_operators():
    assert "Preprocess" not in cuelight("operators").stdout


@pytest.mark.parametrize("mode", ["static", "dynamic"])
def test_batch_gears_become_shapes_of_pixels(mode, tmp_path):
    settings = RGB | SOURCE | {"resize": True} | sized("resize_output", 8, 6)
    pixels = np.random.default_rng(0).integers(0, 256, (3, 14, 20, 3), np.uint8)
    expected = [preprocess(image, settings) for image in pixels[:2]]
    if mode == "dynamic":
        settings |= DYNAMIC | {"max_src_image_size": pixels[0].size}
        pixels = pixels.reshape(3, -1)
    model, plan = save_identity(tmp_path / "m.onnx", "n,6,8,3"), tmp_path / "m.plan"
    gears = ["--input-shape=x:-1,6,8,3", "--dynamic-batch-size=1,2,4"]
    cuelight("compile", model, *gears, "--aipp", save_config(tmp_path / "a.cfg", settings), "-o", plan)
    assert_array_equal(run(plan, {"x": pixels[:2]})[0], expected)
    assert "match no gear" in failure("run", plan, "-i", save_tensor(tmp_path / "x.npy", pixels))
    assert report("bench", plan, "--seconds=0.01")["runs"] > 0


def test_image_gears_need_pixels_that_tell_them_apart(tmp_path):
    model = save_identity(tmp_path / "m.onnx", "1,3,h,w")
    options = ["--input-shape=x:1,3,-1,-1", "--dynamic-image-size=4,6;14,20", "--aipp"]
    pixels = random_pixels(np.random.default_rng(0), RGB | SOURCE)[None]
    (got,) = run(model, {"x": pixels}, *options, save_config(tmp_path / "a.cfg", RGB))
    assert_array_equal(got, pixels.transpose(0, 3, 1, 2))
    error = failure("inspect", model, *options, save_config(tmp_path / "a.cfg", RGB | SOURCE))
    assert "gear [1,3,4,6]: the width comes to src_image_size_w 20" in error
