"""PNG and JPEG files on the command line, against Pillow."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image, ImageOps

from benchmarks.accuracy import TOLERANCE, relative_error
from builders import save_model
from images import YUV_TO_RGB, numbered, preprocess, save_config, save_identity, sized
from programs import cuelight, failure, report, run, run_ort

# Grace Hopper in her admiral's uniform, 512x600, from Debian's python-matplotlib-data.
PORTRAIT = Path("/usr/share/matplotlib/mpl-data/sample_data/grace_hopper.jpg")
MILITARY_UNIFORM = 652  # Among ImageNet's classes.
RGB = {"input_format": "RGB888_U8"}
DYNAMIC = {"aipp_mode": "dynamic", "max_src_image_size": 900}
JPEG_LEVELS = 3  # By which two correct decoders' transforms and colour conversions may differ.


def noise(width=16, height=10):
    return Image.fromarray(np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8))


def saved(image, path, **options):
    image.save(path, **options)
    return path


@pytest.fixture
def read(tmp_path):
    """Returns what a model of any size gets from a file."""

    def read(photo, settings=RGB, channels=3):
        model = save_identity(tmp_path / "m.onnx", f"n,h,w,{channels}")
        return run(model, {}, "-i", photo, "--aipp", save_config(tmp_path / "a.cfg", settings))[0][0]

    return read


def test_a_jpeg_goes_through_resnet50_to_the_right_class(resnet50, tmp_path):
    settings = (
        RGB
        | {"resize": True}
        | sized("resize_output", 224, 224)
        | numbered("mean_chn", 123.675, 116.28, 103.53)
        | numbered("var_reci_chn", 1 / 58.395, 1 / 57.12, 1 / 57.375)
    )
    options = ["--aipp", save_config(tmp_path / "a.cfg", settings), "-i", PORTRAIT]
    assert f"argmax of each row: {MILITARY_UNIFORM}\n" in cuelight("run", resnet50, *options).stdout

    photo = Image.open(PORTRAIT)
    options[-1] = saved(photo, tmp_path / "same.png")
    expected = run_ort(
        resnet50, {"pixel_values": preprocess(np.asarray(photo), settings).transpose(2, 0, 1)[None]}
    )
    assert relative_error(run(resnet50, {}, *options), expected) <= TOLERANCE


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
def test_each_kind_of_png(mode, read, tmp_path):
    image = noise().convert(mode)
    if "A" in mode:
        image.putalpha(77)
    assert_array_equal(read(saved(image, tmp_path / "x.png")), image.convert("RGB"))


def test_a_png_of_16_bits_gives_its_high_bytes(read, tmp_path):
    levels = np.random.default_rng(0).integers(0, 65536, (10, 16), np.uint16)
    photo = saved(Image.fromarray(levels), tmp_path / "x.png")
    assert_array_equal(read(photo, {"input_format": "YUV400_U8"}, 1)[..., 0], levels >> 8)


@pytest.mark.parametrize(("mode", "options"), [("L", {}), ("CMYK", {}), ("RGB", {"progressive": True})])
def test_each_kind_of_jpeg_whatever_its_name(mode, options, read, tmp_path):
    photo = saved(noise().convert(mode), tmp_path / "x.PNG", format="JPEG", subsampling=0, **options)
    assert np.abs(read(photo) - Image.open(photo).convert("RGB")).max() <= JPEG_LEVELS


@pytest.mark.parametrize("orientation", range(10))
def test_a_jpeg_is_turned_upright(orientation, read, tmp_path):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[ExifTags.Base.Orientation] = orientation
    data = saved(noise(), io.BytesIO(), format="JPEG", exif=exif, subsampling=0).getvalue()
    # Some editors put XMP, which has the same marker, in front of EXIF.
    xmp = b"http://ns.adobe.com/xap/1.0/\0<x/>"
    photo = tmp_path / "x.jpg"
    photo.write_bytes(data[:2] + b"\xff\xe1" + struct.pack(">H", len(xmp) + 2) + xmp + data[2:])
    assert np.abs(read(photo) - ImageOps.exif_transpose(Image.open(photo))).max() <= JPEG_LEVELS


def exif_block(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


def segment(marker, data):
    return bytes([0xFF, marker]) + struct.pack(">H", len(data) + 2) + data


JPEG_PLACES = {
    "after a comment": lambda data: 2,
    "after the tables": lambda data: data.index(b"\xff\xc2"),
    "after the frame": lambda data: data.index(b"\xff\xda"),
    "between scans": lambda data: data.rindex(b"\xff\xda"),
    "after the scans": lambda data: len(data) - 2,
}


@pytest.mark.parametrize("place", JPEG_PLACES)
def test_exif_counts_anywhere_in_a_jpeg(place, read, tmp_path):
    data = saved(noise(), io.BytesIO(), format="JPEG", subsampling=0, progressive=True).getvalue()
    at = JPEG_PLACES[place](data)
    # The comment holds what would be another block, and an end, to a search that ignored the framing.
    blocks = (
        segment(0xFE, segment(0xE1, exif_block(3)) + b"\xff\xd9") + b"\xff" + segment(0xE1, exif_block(6))
    )
    (tmp_path / "x.jpg").write_bytes(data[:at] + blocks + data[at:])
    upright = Image.open(io.BytesIO(data)).transpose(Image.Transpose.ROTATE_270)
    assert np.abs(read(tmp_path / "x.jpg") - upright).max() <= JPEG_LEVELS


def test_an_appended_image_does_not_turn_a_jpeg(read, tmp_path):
    photo = saved(noise(), tmp_path / "x.jpg")
    plain = read(photo)
    photo.write_bytes(
        photo.read_bytes() + saved(noise(), io.BytesIO(), format="JPEG", exif=exif_block(6)).getvalue()
    )
    assert_array_equal(read(photo), plain)


def raw_profile(block):
    return f"\nexif\n{len(block):8}\n{block.hex(chr(10), -36)}\n".encode()


PNG_CHUNKS = {
    "eXIf": lambda block: b"eXIf" + block[6:],
    "eXIf with a header": lambda block: b"eXIf" + block,
    "tEXt": lambda block: b"tEXtRaw profile type APP1\0" + raw_profile(block),
    "zTXt": lambda block: b"zTXtRaw profile type exif\0\0" + zlib.compress(raw_profile(block)),
    "iTXt": lambda block: b"iTXtRaw profile type exif\0\1\0en\0\0" + zlib.compress(raw_profile(block)),
}


def save_png_with(path, chunk, is_last):
    data = saved(noise(), io.BytesIO(), format="PNG").getvalue()
    at = data.index(b"IEND" if is_last else b"IDAT") - 4
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(data[:at] + framed + data[at:])
    return path


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("kind", PNG_CHUNKS)
def test_exif_counts_anywhere_in_a_png(kind, is_last, read, tmp_path):
    photo = save_png_with(tmp_path / "x.png", PNG_CHUNKS[kind](exif_block(8)), is_last)
    assert_array_equal(read(photo), noise().transpose(Image.Transpose.ROTATE_90))


@pytest.mark.parametrize("orientation", range(10))
def test_a_png_is_turned_upright(orientation, read, tmp_path):
    photo = saved(noise(), tmp_path / "x.png", exif=exif_block(orientation))
    assert_array_equal(read(photo), ImageOps.exif_transpose(Image.open(photo)))


@pytest.mark.parametrize("kind", PNG_CHUNKS)
def test_a_damaged_exif_block_leaves_a_png_as_it_is_stored(kind, read, tmp_path):
    chunk = PNG_CHUNKS[kind](exif_block(8))
    assert_array_equal(read(save_png_with(tmp_path / "x.png", chunk[: len(chunk) // 2], False)), noise())


@pytest.mark.parametrize("x_first", [False, True])
def test_x_is_put_where_the_settings_expect_it(x_first, read, tmp_path):
    assert_array_equal(
        read(saved(noise(), tmp_path / "x.png"), {"input_format": "XRGB8888_U8", "ax_swap_switch": x_first}),
        noise(),
    )


def test_grey_and_nv12_are_full_range_bt601(read, tmp_path):
    photo = saved(noise(17, 11), tmp_path / "x.png")
    assert_array_equal(read(photo, {"input_format": "YUV400_U8"}, 1)[..., 0], noise(17, 11).convert("L"))

    red, green, blue = np.asarray(noise(17, 11), float)[:10, :16].transpose(2, 0, 1)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    chroma = (
        np.dstack([(blue - luma) / 1.772, (red - luma) / 1.402]).reshape(5, 2, 8, 2, 2).mean((1, 3)) + 128
    )
    expected = np.dstack([luma, chroma.repeat(2, axis=0).repeat(2, axis=1)])
    assert np.abs(read(photo, {"input_format": "YUV420SP_U8"}) - expected).max() < 0.51

    blocks = noise().resize((32, 20), Image.Resampling.NEAREST)
    back = read(saved(blocks, photo), {"input_format": "YUV420SP_U8"} | YUV_TO_RGB)
    assert np.abs(back - blocks).max() <= 2


def test_photos_of_different_sizes_make_a_dynamic_batch(tmp_path):
    images = [noise(16, 10), noise(9, 20)]
    options = ["--aipp", save_config(tmp_path / "a.cfg", DYNAMIC | {"resize": True})]
    for index, image in enumerate(images):
        options += ["-i", saved(image, tmp_path / f"{index}.png")]
    swap = save_config(tmp_path / "swap.cfg", {"rbuv_swap_switch": True})
    (got,) = run(
        save_identity(tmp_path / "m.onnx", "n,6,8,3"),
        {},
        *options,
        "--image-settings=mean_chn_0: 3",
        f"--image-settings=x={swap}",
    )
    shared = RGB | {"resize": True} | sized("resize_output", 8, 6)
    assert_array_equal(got[0], preprocess(np.asarray(images[0]), shared | {"mean_chn_0": 3}))
    assert_array_equal(got[1], preprocess(np.asarray(images[1]), shared | {"rbuv_swap_switch": True}))


def test_the_summary_gives_each_photos_top_class(tmp_path):
    model = save_model(tmp_path / "m.onnx", "(float[n,1,2,5] x) => (float[n,10] y) { y = Flatten(x) }")
    options = ["--aipp", save_config(tmp_path / "a.cfg", {"input_format": "YUV400_U8"})]
    for spot in (7, 0):
        options += [
            "-i",
            saved(Image.fromarray(np.eye(10, dtype=np.uint8)[spot].reshape(2, 5)), tmp_path / f"{spot}.png"),
        ]
    assert report("run", model, *options)["outputs"][0]["argmax"] == [7, 0]


def png_that_claims(width, height):
    data = bytearray(saved(noise(), io.BytesIO(), format="PNG").getvalue())
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return data


def encoded(form, share=1.0):
    data = saved(noise(64, 48), io.BytesIO(), format=form).getvalue()
    return data[: int(len(data) * share)]


@pytest.mark.parametrize(
    ("data", "block", "message"),
    [
        (encoded("PNG"), None, "is an image, but the model has no image preprocessing; give --aipp"),
        (
            encoded("PNG"),
            RGB | sized("src_image_size", 8, 8),
            "set src_image_size_w: 64 and src_image_size_h: 48",
        ),
        (encoded("PNG"), RGB, "is 64x48, but input 'x' takes uint8[1,8,8,3]; set resize: true"),
        (encoded("PNG"), RGB | {"crop": True, "load_start_pos_h": 41}, "to hold the crop"),
        (encoded("PNG"), DYNAMIC, "takes 9216 bytes, but max_src_image_size is 900"),
        (encoded("PNG", 0.7), RGB | {"resize": True}, "cannot decode"),
        (encoded("JPEG", 0.7), RGB | {"resize": True}, "cannot decode"),
        (encoded("JPEG", 0.01), RGB | {"resize": True}, "cannot decode"),
        (encoded("BMP"), RGB | {"resize": True}, "must be a PNG or JPEG"),
        (png_that_claims(17000, 17000), RGB | {"resize": True}, "250 megapixels"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_photo_that_cannot_be_used_is_refused(data, block, message, tmp_path):
    photo = tmp_path / "photo"
    photo.write_bytes(data)
    options = ["--aipp", save_config(tmp_path / "a.cfg", block)] if block else []
    assert message in failure("run", save_identity(tmp_path / "m.onnx", "1,3,8,8"), "-i", photo, *options)
