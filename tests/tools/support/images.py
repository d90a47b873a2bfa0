"""Image preprocessing in NumPy, a whole image and a step at a time, and the files that ask for it."""

import numpy as np

from builders import save_model

FORMATS = ["RGB888_U8", "XRGB8888_U8", "YUV400_U8", "YUV420SP_U8"]


def numbered(prefix, *values):
    return {f"{prefix}_{index}": value for index, value in enumerate(values)}


def sized(prefix, width, height):
    return {f"{prefix}_w": width, f"{prefix}_h": height}


def colour_matrix(*values):
    return {"csc_switch": True} | {f"matrix_r{at // 3}c{at % 3}": value for at, value in enumerate(values)}


YUV_TO_RGB = colour_matrix(256, 0, 359, 256, -88, -183, 256, 454, 0) | numbered("input_bias", 0, 128, 128)


def keys_text(settings, separator=", "):
    def text(value):
        return str(value).lower() if isinstance(value, bool) else value

    return separator.join(f"{key}: {text(value)}" for key, value in settings.items())


def save_config(path, *blocks):
    """A block is static unless it says otherwise. The first has its aipp_mode on line 2."""
    bodies = (keys_text({"aipp_mode": "static"} | block, "\n  ") for block in blocks)
    path.write_text("".join(f"aipp_op {{\n  {body}\n}}\n" for body in bodies))
    return path


def save_identity(path, shape, dtype="float"):
    return save_model(path, f"({dtype}[{shape}] x) => ({dtype}[?,?,?,?] y) {{ y = Identity(x) }}")


def random_pixels(random, settings):
    width, height = settings["src_image_size_w"], settings["src_image_size_h"]
    shapes = [(height, width, 3), (height, width, 4), (height, width, 1), (height * 3 // 2, width, 1)]
    return random.integers(0, 256, shapes[FORMATS.index(settings["input_format"])], np.uint8)


def _swapped(pixels, settings):
    form, swaps = settings["input_format"], settings.get("rbuv_swap_switch")
    if form == "YUV400_U8":
        return np.dstack([pixels, np.full_like(pixels, 128), np.full_like(pixels, 128)])
    if form == "YUV420SP_U8":
        luma, chroma = np.split(pixels, [len(pixels) * 2 // 3])
        chroma = chroma.reshape(len(chroma), -1, 2).repeat(2, axis=0).repeat(2, axis=1)
        return np.dstack([luma, chroma[..., ::-1] if swaps else chroma])
    if form == "XRGB8888_U8":
        pixels = np.delete(pixels, 0 if settings.get("ax_swap_switch") else 3, axis=2)
    return pixels[..., ::-1] if swaps else pixels


def _resampling(source, size):
    """A matrix of tent weights, about centres that are rounded to 2048ths."""
    centres = np.floor((2 * np.arange(size) + 1) * source * 1024 / size + 0.5) / 2048 - 0.5
    return np.maximum(1 - np.abs(centres.clip(0, source - 1)[:, None] - np.arange(source)), 0)


def preprocess(pixels, settings):
    """float32 [height, width, 3]. The sizes of each step that is on must be given."""
    get = settings.get

    def three(prefix, defaults, dtype):
        return np.array([get(f"{prefix}_{index}", defaults[index]) for index in range(3)], dtype)

    image = _swapped(pixels, settings).astype(np.int64)
    if get("crop"):
        image = image[get("load_start_pos_h", 0) :, get("load_start_pos_w", 0) :]
        image = image[: get("crop_size_h"), : get("crop_size_w")]
    if get("resize"):
        rows = _resampling(image.shape[0], get("resize_output_h"))
        columns = _resampling(image.shape[1], get("resize_output_w"))
        image = (
            np.floor(rows @ image.transpose(2, 0, 1) @ columns.T + 0.5).astype(np.int64).transpose(1, 2, 0)
        )
    if get("csc_switch"):
        matrix = np.array([[get(f"matrix_r{row}c{column}") for column in range(3)] for row in range(3)])
        if get("input_format").startswith("YUV"):
            image = (image - three("input_bias", (16, 128, 128), int)) @ matrix.T // 256
        else:
            image = image @ matrix.T // 256 + three("output_bias", (16, 128, 128), int)
        image = image.clip(0, 255)
    image = image.astype(np.float32) - three("mean_chn", (0, 0, 0), np.float32)
    image = (image - three("min_chn", (0, 0, 0), np.float32)) * three("var_reci_chn", (1, 1, 1), np.float32)
    if get("padding"):
        top, bottom, left, right = (
            get(f"{side}_padding_size", 0) for side in ("top", "bottom", "left", "right")
        )
        image = np.pad(image, [(top, bottom), (left, right), (0, 0)], constant_values=get("padding_value", 0))
    return image


def random_settings(random, width, height, channels):
    """Any that end in this size, of 12 or more. The keys of steps that are off are set too."""

    def coin():
        return bool(random.integers(2))

    def some(low, high, count):
        return random.integers(low, high, count).tolist()

    form = FORMATS[random.integers(4)]
    crop, resize, padding = coin(), coin(), coin()
    step = 2 if form == "YUV420SP_U8" else 1
    settings = {"input_format": form, "rbuv_swap_switch": coin(), "ax_swap_switch": coin()}
    for axis, size, sides in (("w", width, ("left", "right")), ("h", height, ("top", "bottom"))):
        before, after, start, margin = some(0, 6, 4)
        inner = size - padding * (before + after)
        cropped = int(random.integers(1, 3 * size)) if resize else inner
        source = cropped + crop * (start * step + margin)
        if source % step and not (crop or resize):
            return random_settings(random, width, height, channels)
        settings |= {
            f"src_image_size_{axis}": source + source % step,
            f"load_start_pos_{axis}": start * step,
            f"crop_size_{axis}": cropped,
            f"resize_output_{axis}": inner,
            f"{sides[0]}_padding_size": before,
            f"{sides[1]}_padding_size": after,
        }
    needs_matrix = form == "YUV400_U8" if channels == 3 else "RGB" in form
    return (
        settings
        | colour_matrix(*some(-200, 300, 9))
        | {"crop": crop, "resize": resize, "padding": padding, "csc_switch": needs_matrix or coin()}
        | numbered("input_bias", *some(0, 256, 3))
        | numbered("output_bias", *some(0, 256, 3))
        | numbered("mean_chn", *some(0, 256, 3))
        | numbered("min_chn", *random.random(3).tolist())
        | numbered("var_reci_chn", *random.normal(0, 0.1, 3).tolist())
        | {"padding_value": float(random.normal())}
    )
