"""Draws of the operators that slide over feature maps, or sample them."""

import math

import numpy as np

from drawn_arithmetic import integer_product
from node_draw import draws


def _window(d, kernel):
    rank, auto_pad = len(kernel), d.maybe(d.choice(("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")), 0.4)
    pads = [d.randrange(size + d.chance(0.1)) for size in kernel * 2]
    return {
        "auto_pad": auto_pad,
        "pads": d.maybe(pads, 0.25 if auto_pad else 0.7),
        "strides": d.maybe(d.integers(rank, 1, 4), 0.7),
        "dilations": d.maybe(d.integers(rank, 1, 3), 0.25),
    }


def _kernel(d):
    return d.integers(d.choice((1, 1, 2, 2, 3)), 1, 4)


def _feature_map(d, channels, rank):
    return [d.size(2), channels, *(d.size(9) for _ in range(rank))]


@draws("AveragePool LpPool MaxPool")
def pooling(d):
    kernel = _kernel(d)
    flags = {name: d.flag() for name in ("ceil_mode", "count_include_pad", "storage_order")}
    x = d.values(_feature_map(d, d.size(3), len(kernel)))
    return d.case(
        x, outputs=d.randint(1, 2), kernel_shape=kernel, p=d.option(1, 2, 3), **flags, **_window(d, kernel)
    )


@draws("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pooling(d):
    return d.case(d.tensor(2, 6), p=d.option(1, 2, 3))


@draws("MaxUnpool")
def unpooling(d):
    kernel = _kernel(d)
    x = d.values([d.size(2), d.size(2), *(d.randint(1, 4) for _ in kernel)])
    strides, pads = d.integers(len(kernel), 1, 3), [d.randrange(size) // 2 for size in kernel]
    sizes = [(n - 1) * s + k - 2 * p for n, s, k, p in zip(x.shape[2:], strides, kernel, pads, strict=True)]
    stated = d.maybe([*x.shape[:2], *(size + d.randint(-1, 2) for size in sizes)])
    indices = d.numbers.integers(0, max(math.prod(stated or [*x.shape[:2], *sizes]), 1), x.shape)
    return d.case(x, indices, output_shape=stated, kernel_shape=kernel, strides=strides, pads=pads * 2)


@draws("Conv ConvInteger QLinearConv")
def convolution(d):
    kernel, groups, channels, filters = _kernel(d), d.randint(1, 3), d.size(3), d.size(3)
    x, weights = _feature_map(d, groups * channels, len(kernel)), [groups * filters, channels, *kernel]
    attributes = {"group": groups, "kernel_shape": d.maybe(kernel), **_window(d, kernel)}
    if d.op == "Conv":
        return d.case(d.values(x), d.values(weights), d.maybe(d.values(weights[:1])), **attributes)
    bias = d.maybe(d.values(weights[:1], dtype=np.int32))
    return integer_product(d, x, weights, weights[:1], bias, **attributes)


@draws("ConvTranspose")
def transposed_convolution(d):
    kernel, groups, channels, filters = _kernel(d), d.randint(1, 2), d.size(4), d.size(4)
    x = [d.size(2), groups * channels, *(d.size() for _ in kernel)]
    window = _window(d, kernel)
    strides = window["strides"] or [1] * len(kernel)
    sizes = [
        max((n - 1) * s + k + d.randint(-3, 1), 1) for n, s, k in zip(x[2:], strides, kernel, strict=True)
    ]
    return d.case(
        *(d.values(x), d.values([x[1], filters, *kernel]), d.maybe(d.values([groups * filters]))),
        group=groups,
        kernel_shape=d.maybe(kernel),
        output_padding=d.maybe([d.randrange(stride) for stride in strides], 0.4),
        output_shape=d.maybe(d.choice((sizes, [x[0], groups * filters, *sizes])), 0.3),
        **window,
    )


def _sliding(d, kernel):
    """The sizes of an image, the attributes of a window that fits it, and the places that this takes."""
    strides, dilations = d.integers(len(kernel), 1, 3), d.integers(len(kernel), 1, 2)
    pads, room = np.array(d.integers(2 * len(kernel), 0, 1)), np.array(d.integers(len(kernel), 2, 6))
    image = (np.array(kernel) - 1) * dilations + 1 + room - pads.reshape(2, -1).sum(0)
    return image, {"strides": strides, "dilations": dilations, "pads": pads}, room // strides + 1


@draws("Col2Im")
def col2im(d):
    block = _kernel(d)
    image, window, places = _sliding(d, block)
    x = d.values([d.size(2), d.size(2) * math.prod(block), places.prod()])
    return d.case(x, image_shape=image, block_shape=block, **window)


@draws("DeformConv")
def deformable_convolution(d):
    kernel, batch, groups, offset_groups = d.integers(2, 1, 3), d.size(2), *d.integers(2, 1, 2)
    image, window, places = _sliding(d, kernel)
    channels, filters, taps = 2 * d.randint(1, 2), groups * d.size(2), offset_groups * math.prod(kernel)
    return d.case(
        *(d.values([batch, channels, *image]), d.values([filters, channels // groups, *kernel])),
        *(d.values([batch, 2 * taps, *places]), d.maybe(d.values([filters]))),
        d.maybe(d.values([batch, taps, *places])),
        group=groups,
        offset_group=offset_groups,
        **window,
    )


COORDINATES = """half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric
    tf_half_pixel_for_nn tf_crop_and_resize"""


@draws("Resize Upsample")
def resize(d):
    kept, resized = d.choice(((2, 2), (2, 2), (2, 2), (0, 2), (2, 1), (2, 3), (0, 1), (0, 3)))
    shape = [*(d.size(2) for _ in range(kept)), *(d.size(14) for _ in range(resized))]
    sizes = [*shape[:kept], *(d.size(24) for _ in range(resized))]
    scales = [1] * kept + [
        d.choice(
            (max(size, 1) / max(own, 1), d.choice((1, 2, 3, 0.5, 1.5, 1 / 3, 2 / 3, 0.7, 0.6, 1.1, 1.7)))
        )
        for size, own in zip(sizes[kept:], shape[kept:], strict=True)
    ]
    if d.op == "Upsample":
        scales = [max(scale, 1 / scale) for scale in scales]
    axes = d.maybe(d.sample(range(kept, len(shape)), resized), 0.4) if d.opset >= 18 else None
    listed = axes or list(range(len(shape)))
    crop = [(0, 1) if axis < kept else (d.uniform(-0.2, 0.5), d.uniform(0.4, 1.2)) for axis in listed]
    by_sizes, coordinates = d.opset >= 11 and d.chance(0.4), d.option(*COORDINATES.split())
    mode = d.option("nearest", "linear", "linear", *["cubic"] * (d.opset >= 11))
    unused = np.float32([]) if d.opset < 13 else d.maybe(np.float32([]))
    return d.case(
        d.values(shape),
        roi=np.float32(crop).T.ravel() if coordinates == "tf_crop_and_resize" else unused,
        scales=unused if by_sizes else np.float32(scales)[listed],
        sizes=np.int64(sizes)[listed] if by_sizes else None,
        axes=axes and [axis - d.choice((0, len(shape))) for axis in axes],
        mode=mode,
        coordinate_transformation_mode=coordinates,
        nearest_mode=d.option("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        antialias=d.maybe(1, 0.4) if mode in ("linear", "cubic") else None,
        exclude_outside=d.flag() if mode == "cubic" else None,
        cubic_coeff_a=d.option(-0.5),
        extrapolation_value=d.option(7.0),
        keep_aspect_ratio_policy=d.maybe(d.choice(("not_larger", "not_smaller"))) if axes else None,
    )


@draws("GridSample")
def grid_sample(d):
    rank = d.choice((2, 2, 3))
    x = d.values([d.size(2), d.size(2), *d.shape(rank, rank)])
    grid = d.values([x.shape[0], *d.shape(rank, rank), rank], dtype=x.dtype) / 2
    prefix = "bi" * (d.opset < 20)
    return d.case(
        x,
        d.with_edges(grid, (-1, 0, 1, 0.5)),
        mode=d.option(prefix + "linear", "nearest", prefix + "cubic"),
        padding_mode=d.option("zeros", "border", "reflection"),
        align_corners=d.flag(),
    )


@draws("AffineGrid")
def affine_grid(d):
    rank = d.randint(2, 3)
    size = [d.size(), d.size(), *d.integers(rank, 1, 5)]
    return d.case(d.values([size[0], rank, rank + 1]), size=size, align_corners=d.flag())


@draws("MaxRoiPool RoiAlign")
def regions(d):
    x, count = d.values([d.randint(1, 2), d.size(2), *d.integers(2, 1, 8)]), d.size()
    starts = d.numbers.uniform(-2, 6, [count, 2])
    corners = np.hstack([starts, starts + d.numbers.uniform(d.choice((0, 0, -1)), 6, [count, 2])])
    images, bins, scale = d.numbers.integers(0, x.shape[0], count), d.integers(2, 1, 3), d.option(0.5)
    if d.op == "MaxRoiPool":
        rows = np.column_stack([images, corners]).astype(x.dtype)
        return d.case(x, rows, pooled_shape=bins, spatial_scale=scale)
    return d.case(
        *(x, corners.astype(x.dtype), images),
        output_height=bins[0],
        output_width=bins[1],
        spatial_scale=scale,
        sampling_ratio=d.option(0, 1, 2),
        mode=d.option("avg", "max", "AVG"),
        coordinate_transformation_mode=d.option("half_pixel", "output_half_pixel"),
    )
