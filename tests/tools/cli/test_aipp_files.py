"""aipp.cfg as people write it, and the mistakes that they make."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from builders import save_tensor
from images import YUV_TO_RGB, save_config, save_identity, sized
from programs import failure, run

RGB = {"input_format": "RGB888_U8"}
NV12 = {"input_format": "YUV420SP_U8"}
PLAIN = "aipp_op {\naipp_mode: static\ninput_format: RGB888_U8\nrbuv_swap_switch: true\nmean_chn_0: 10\n}\n"


@pytest.fixture
def model(tmp_path):
    return save_identity(tmp_path / "m.onnx", "n,3,8,8")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        "# 图像预处理\n" + PLAIN.replace("\n", "  # größe: 3\n\t").replace(":", " :"),
        PLAIN.replace("\n", " ").replace("aipp_op {", "aipp_op:{").rstrip(),
        PLAIN.replace("true", "1;").replace("10", "1e1,").replace("static", "1").replace("RGB888_U8", "3"),
        PLAIN.replace("true", "True").replace("10", "10.0f mean_chn_3: 7 related_input_rank: 0"),
        PLAIN.replace(
            "}", "crop: 0 crop_size_w: -5 left_padding_size: 4 matrix_r0c0: 99999 resize_output_h: 3 }"
        ),
    ],
)
def test_spellings_mean_the_same(text, model, tmp_path):
    config = tmp_path / "a.cfg"
    config.write_bytes(text.encode())
    pixels = np.arange(192, dtype=np.uint8).reshape(1, 8, 8, 3)
    assert_array_equal(
        run(model, {"x": pixels}, "--aipp", config)[0].transpose(0, 2, 3, 1),
        pixels[..., ::-1] - np.array([10, 0, 0]),
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mean_chn_0", "mean_ch_0", "line 5: unknown key 'mean_ch_0'; did you mean 'mean_chn_0'?"),
        ("mean_chn_0", "rotation_angle", "line 5: 'rotation_angle' is only for Ascend"),
        (
            "RGB888_U8",
            "YUV422SP_U8\n\n# later",
            "line 3: input_format 'YUV422SP_U8' is not among the supported",
        ),
        ("RGB888_U8", "RGB888", "did you mean 'RGB888_U8'?"),
        ("static", "fixed", "line 2: aipp_mode must be static or dynamic, not 'fixed'"),
        ("true", "yes", "line 4: a switch must be true or false, not 'yes'"),
        ("10", "10 mean_chn_0: 11", "line 5: 'mean_chn_0' is set twice"),
        ("10", "nan", "line 5: mean_chn_0 is nan"),
        ("10", "0,5", "line 5: "),
        ("10", "10\ncrop_size_w: -1 crop: true", "line 6: crop_size_w is -1, but must be from 0 to 65535"),
        ("0: ", "0\uff1a", "line 5: only comments and strings may have characters beyond ASCII"),
        ("}", "", "ends before aipp_op's closing }"),
        ("}", "}\ncrop: true", "line 7: 'crop' belongs inside aipp_op"),
        ("}", "aipp_op { }", "line 6: an aipp_op begins inside another"),
        ("}", "}\n" + PLAIN, "line 7: input 'x' already has the aipp_op of line 1"),
        ("aipp_mode: static", "", "line 1: this aipp_op needs aipp_mode"),
        ("input_format: RGB888_U8", "", "needs an input_format"),
        ("static", "dynamic", "needs max_src_image_size"),
        ("10", "10 csc_switch: true matrix_r0c0: 256", "needs matrix_r0c1"),
        (PLAIN, "", "no aipp_op"),
    ],
)
def test_a_mistake_is_named_with_its_line(old, new, message, model, tmp_path):
    config = tmp_path / "a.cfg"
    config.write_bytes(PLAIN.replace(old, new).encode())
    error = failure("inspect", model, "--aipp", config)
    assert "a.cfg: " in error
    assert message in error


def test_utf16_is_named(model, tmp_path):
    config = tmp_path / "a.cfg"
    config.write_text(PLAIN, encoding="utf-16")
    assert "save it as UTF-8" in failure("inspect", model, "--aipp", config)


@pytest.mark.parametrize(
    ("shape", "block", "message"),
    [
        (
            "1,3,8,8",
            RGB | sized("src_image_size", 8, 9),
            "height comes to src_image_size_h 9, but the model takes 8",
        ),
        (
            "1,3,8,8",
            RGB | {"resize": True, "resize_output_w": 6, "padding": True, "left_padding_size": 3},
            "resize_output_w 6 + left_padding_size 3 + right_padding_size 0 = 9, but the model takes 8",
        ),
        (
            "1,3,8,8",
            RGB | sized("src_image_size", 10, 10) | {"crop": True, "load_start_pos_w": 4},
            "load_start_pos_w 4 + crop_size_w 8 = 12, which is past src_image_size_w 10",
        ),
        (
            "1,3,8,8",
            RGB | {"padding": True, "top_padding_size": 9},
            "8 - top_padding_size 9 - bottom_padding_size 0 = -1",
        ),
        ("1,3,8,8", RGB | {"crop": True, "resize": True}, "with both crop and resize, set crop_size_w"),
        ("1,3,8,8", NV12 | {"crop": True, "load_start_pos_h": 1}, "load_start_pos_h is 1, but must be even"),
        ("1,3,8,7", NV12, "src_image_size_w is 7, but must be even"),
        (
            "1,3,8,8",
            NV12 | YUV_TO_RGB | {"input_bias_1": 256},
            "input_bias_1 is 256, but must be from 0 to 255",
        ),
        ("1,3,8,8", {"input_format": "YUV400_U8"}, "has 1 channel, but the model takes 3"),
        ("1,1,8,8", RGB, "has 3 colours, but the model takes 1"),
        ("1,3,h,w", RGB | {"resize": True}, "width is open, so set resize_output_w"),
        ("1,3,h,w", {"aipp_mode": "dynamic", "max_src_image_size": 9}, "dynamic needs its height and width"),
        ("n,c,h,w", RGB, '"x:-1,3,-1,-1"'),
        ("3,8,8", RGB, "must be [batch,channels,height,width]"),
        ("1,3,8,8", RGB | {"related_input_rank": 1}, "the model has 1 required input"),
        ("1,3,8,8", RGB | {"related_input_name": '"image"'}, "'image' is no required input"),
        (
            "1,3,8,8",
            RGB | {"related_input_name": '"x"', "related_input_rank": 1},
            "is input 0, but related_input_rank is 1",
        ),
    ],
)
def test_settings_that_do_not_fit_the_model_are_refused_at_load(shape, block, message, tmp_path):
    model = save_identity(tmp_path / "m.onnx", shape)
    assert message in failure(
        "compile", model, "--aipp", save_config(tmp_path / "a.cfg", block), "-o", tmp_path / "m.plan"
    )


def test_an_input_of_integers_is_refused(tmp_path):
    model = save_identity(tmp_path / "m.onnx", "1,3,8,8", "int64")
    assert "only float32 and float16" in failure(
        "inspect", model, "--aipp", save_config(tmp_path / "a.cfg", RGB)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"to": 7}, "'to' must be float32 or float16"),
        ({"min_shape": [1]}, "must each have 4 elements"),
        ({"channels_last": 1}, "must have 1 or 3 channels"),
        ({"input_format": 9}, "input_format is 9"),
        ({"input_format": 1}, "XRGB8888_U8 takes [batch,height,width,4]"),
        ({"src_image_size_h": 9, "resize": 1}, "src_image_size_h is 9, but the pixels have 8"),
        ({"crop": 1, "load_start_pos_w": -1}, "load_start_pos_w is -1"),
    ],
)
def test_the_operator_checks_attributes_from_a_model_file(change, message, tmp_path):
    path = save_identity(tmp_path / "m.onnx", "1,8,8,3", "uint8")
    model = onnx.load(path)
    attributes = {
        "to": 1,
        "min_shape": [1, 3, 8, 8],
        "max_shape": [1, 3, 8, 8],
        "axis_names": [""] * 4,
    } | change
    model.graph.node[0].CopyFrom(
        onnx.helper.make_node("Preprocess", ["x"], ["y"], domain="cuelight", **attributes)
    )
    model.opset_import.append(onnx.helper.make_opsetid("cuelight", 1))
    onnx.save(model, path)
    assert message in failure(
        "run", path, "-i", save_tensor(tmp_path / "x.npy", np.zeros((1, 8, 8, 3), np.uint8))
    )
