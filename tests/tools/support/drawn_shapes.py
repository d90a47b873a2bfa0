"""Draws of the operators that move, pick and count elements."""

import math

import numpy as np
from onnx import helper, numpy_helper

from node_draw import DTYPES, draws

EXTREMES = (2**31 - 1, -(2**31), 2**63 - 1, -(2**63), -(2**63) + 1, 10**9)


@draws("NonZero Shape Size")
def measure(d):
    return d.case(d.with_edges(d.tensor()), start=d.maybe(d.randint(-6, 6)), end=d.maybe(d.randint(-6, 6)))


@draws("Reshape")
def reshape(d):
    x = d.tensor()
    shape = d.choice((list(x.shape), d.sample(x.shape, x.ndim), [*x.shape[:1], math.prod(x.shape[1:])]))
    if d.chance(0.3):
        shape.insert(d.randint(0, len(shape)), 1)
    for mark in (0, 0, -1):
        if shape and d.chance(0.4):
            shape[d.randrange(len(shape))] = mark
    return d.case(x, shape=shape, allowzero=d.option(0, 1))


@draws("Flatten")
def flatten(d):
    x = d.tensor()
    return d.case(x, axis=d.maybe(d.randint(-x.ndim, x.ndim), 0.8))


@draws("Squeeze")
def squeeze(d):
    shape = [d.choice((1, size)) for size in d.shape()]
    return d.case(d.values(shape), axes=d.maybe([a for a in d.axes(len(shape)) if shape[a] == 1], 0.8))


@draws("Unsqueeze")
def unsqueeze(d):
    x, count = d.tensor(0, 3), d.randint(0, 3)
    rank = x.ndim + count
    axes = np.int64([axis - d.choice((0, rank)) for axis in d.sample(range(rank), count)])
    return d.case(x, axes=axes.reshape(()) if count == 1 and d.opset >= 13 and d.chance(0.4) else axes)


@draws("Transpose")
def transpose(d):
    x = d.tensor(0, 5)
    return d.case(x, perm=d.maybe(d.sample(range(x.ndim), x.ndim), 0.8))


def joinable(d, shape, axis):
    """Shapes that differ on `axis` alone, but for empty ones."""
    shapes = [list(shape) for _ in range(d.randint(1, 4))]
    for own in shapes:
        if d.chance(0.2):
            own[:] = d.shape(len(shape), len(shape))
            own[d.choice((axis, axis, d.axis(len(shape))))] = 0
        else:
            own[axis] = d.size()
    return shapes


@draws("Concat")
def concat(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    return d.case(*map(d.values, joinable(d, shape, axis)), axis=axis)


@draws("Split")
def split(d):
    shape, parts = d.shape(1), d.randint(1, 4)
    axis, sizes = d.axis(len(shape)), d.maybe([d.size(3) for _ in range(parts)])
    shape[axis] = sum(sizes) if sizes else d.choice((parts * d.size(3), d.size(9)))
    return d.case(
        d.values(shape), outputs=parts, axis=axis, split=sizes, num_outputs=None if sizes else parts
    )


@draws("Slice")
def slice_(d):
    x = d.tensor(1)
    axes, dtype = d.axes(x.ndim, 1), d.dtype(1) if d.opset >= 10 else np.int64
    limits = np.iinfo(dtype)

    def bounds():
        chosen = [d.choice(EXTREMES) if d.chance(0.3) else d.randint(-6, 6) for _ in axes]
        return np.array([min(max(bound, limits.min), limits.max) for bound in chosen], dtype)

    steps = np.array(d.choices((1, 1, 2, 3, -1, -1, -2, limits.max, limits.min), k=len(axes)), dtype)
    return d.case(
        x, starts=bounds(), ends=bounds(), axes=d.maybe(np.array(axes, dtype), 0.8), steps=d.maybe(steps, 0.7)
    )


@draws("Pad")
def pad(d):
    x = d.tensor()
    axes = d.maybe(d.axes(x.ndim)) if d.opset >= 18 else None
    pads = d.integers(2 * (x.ndim if axes is None else len(axes)), d.choice((0, 0, -2)), d.choice((1, 2, 6)))
    return d.case(
        x,
        pads=pads,
        axes=axes,
        mode=d.option("constant", "reflect", "edge", "wrap"),
        value=d.option(1.5),
        constant_value=d.maybe(d.single(3, x.dtype)),
    )


@draws("CenterCropPad")
def center_crop_pad(d):
    x = d.tensor(1)
    axes = d.maybe(d.axes(x.ndim, 1))
    return d.case(x, np.array([d.size(8) for _ in axes or x.shape], d.dtype(1)), axes=axes)


@draws("Expand")
def expand(d):
    shape = d.shape()
    wanted = np.int64(d.narrower(shape))
    return d.case(
        d.values(d.narrower(shape)), wanted.reshape(()) if wanted.size == 1 and d.chance(0.3) else wanted
    )


@draws("Tile")
def tile(d):
    x = d.tensor()
    return d.case(x, repeats=[d.size(3) for _ in x.shape])


@draws("ConstantOfShape")
def constant_of_shape(d):
    value = d.values(d.choice(([1], [1], [])), dtype=d.choice(list(DTYPES.values())))
    return d.case(np.int64(d.shape()), value=d.maybe(numpy_helper.from_array(value), 0.8))


@draws("Range")
def range_(d):
    unit = d.choice((1, 0.1, 0.25, 1 / 3)) if d.dtype().kind == "f" else 1
    steps = (d.randint(-9, 9), d.randint(-9, 20), d.choice((1, 1, 2, 3, -1, -2)))
    bounds = [d.single(count * unit, d.dtype()) for count in steps]
    return d.case(*(bound.reshape(()) if bound.dtype == np.float16 else bound for bound in bounds))


@draws("EyeLike Trilu")
def diagonal(d):
    k = d.maybe(d.randint(-6, 6))
    if d.op == "Trilu":
        return d.case(d.tensor(2), k if k is None else d.single(k), upper=d.flag())
    return d.case(
        d.tensor(2, 2), k=k, dtype=d.maybe(helper.np_dtype_to_tensor_dtype(d.choice(list(DTYPES.values()))))
    )


@draws("DepthToSpace SpaceToDepth")
def block_shuffle(d):
    block = d.randint(1, 3)
    factors = (1, block * block, 1, 1) if d.op == "DepthToSpace" else (1, 1, block, block)
    x = d.values([d.size(3) * factor for factor in factors])
    return d.case(x, blocksize=block, mode=d.option("DCR", "CRD"))


def _indices(d, size, shape):
    return np.asarray(d.numbers.integers(-size, max(size, 1), shape), d.dtype(1))


@draws("Gather")
def gather(d):
    x = d.tensor(1)
    axis = d.axis(x.ndim)
    return d.case(x, _indices(d, x.shape[axis], d.shape(0, 2)), axis=axis)


def _reduction(d):
    return d.option("none", "add", "mul", *("max", "min") * (d.opset >= 18))


@draws("GatherElements Scatter ScatterElements")
def by_elements(d):
    x = d.tensor(1)
    axis, shape = d.axis(x.ndim), [d.choice((size, min(size, d.size()))) for size in x.shape]
    shape[axis] = d.size()
    updates = None if d.op == "GatherElements" else d.values(shape)
    return d.case(x, _indices(d, x.shape[axis], shape), updates, axis=axis, reduction=_reduction(d))


@draws("GatherND ScatterND")
def by_tuples(d):
    x = d.tensor(1)
    batch = d.randrange(x.ndim) if "batch_dims" in d.schema.attributes else 0
    depth, picks = d.randint(d.chance(0.9), x.ndim - batch), [*x.shape[:batch], *d.shape(0, 2, 3)]
    indices = np.zeros([*picks, depth], np.int64)
    for place in range(depth):
        indices[..., place] = _indices(d, x.shape[batch + place], picks)
    updates = None if d.op == "GatherND" else d.values([*picks, *x.shape[depth:]])
    return d.case(x, indices, updates, batch_dims=batch, reduction=_reduction(d))


@draws("TensorScatter")
def tensor_scatter(d):
    cache = d.tensor(2)
    axis, shape, mode = d.randrange(1, cache.ndim), list(cache.shape), d.option("linear", "circular")
    shape[axis] = d.randint(0, shape[axis])
    starts = d.integers(shape[0], 0, 9 if mode == "circular" else cache.shape[axis] - shape[axis])
    return d.case(cache, d.values(shape), write_indices=d.maybe(starts), axis=axis, mode=mode)


@draws("OneHot")
def one_hot(d):
    kinds = d.choice(("qqq", "qqf", "fff", "qif", "iif", "qff", "qfq"))  # Those that ONNX Runtime has.
    indices = d.values(d.shape(0, 3), dtype=kinds[0])
    depth, values = d.single(d.size(9), kinds[1]), d.values([2], dtype=kinds[2])
    return d.case(indices, depth, values, axis=d.maybe(d.axis(indices.ndim + 1)))


@draws("TopK")
def top_k(d):
    x = d.with_edges(d.tensor(1), (0, 1, np.inf, -np.inf))
    axis = d.axis(x.ndim)
    k = d.randint(0, x.shape[axis])
    return d.case(x, outputs=2, k=k, K=[k], axis=axis, largest=d.flag(), sorted=d.option(1))


@draws("Unique")
def unique(d):
    x = d.numbers.integers(0, 3, d.shape(0, 3)).astype(d.dtype())
    return d.case(np.asarray(x), outputs=d.randint(1, 4), axis=d.maybe(d.axis(x.ndim)), sorted=d.flag())


@draws("Compress")
def compress(d):
    x = d.tensor(1)
    axis = d.maybe(d.axis(x.ndim))
    length = max((x.size if axis is None else x.shape[axis]) + d.choice((0, 0, 0, -1, 2)), 0)
    return d.case(x, d.values(d.choice(([length],) * 5 + ([1, length], [])), 1), axis=axis)


@draws("ReverseSequence")
def reverse_sequence(d):
    x, time = d.tensor(2), d.randrange(2)
    lengths = d.integers(x.shape[1 - time], 0, x.shape[time])
    return d.case(x, sequence_lens=lengths, time_axis=time, batch_axis=1 - time)


@draws("NonMaxSuppression")
def suppression(d):
    batch, classes, count = d.size(2), d.size(3), d.size(9)
    boxes = np.float32(d.numbers.integers(d.choice((0, 0, -2)), 6, [batch, count, 4]))
    return d.case(
        boxes,
        np.float32(d.numbers.integers(0, 8, [batch, classes, count]) / 8),
        d.maybe(d.single(d.choice((-1, 0, 2, 100, 2**63 - 1))), 0.9),
        d.maybe(d.single(d.choice((0, 0.25, 0.5, 1)), np.float32), 0.8),
        d.maybe(d.single(d.choice((0, 0.25, -np.inf)), np.float32)),
        center_point_box=d.flag(),
    )
