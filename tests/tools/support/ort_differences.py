"""Where cuelight does not give ONNX Runtime's answer, and why. docs/supported-operators.md lists the same."""

import numpy as np

import cuelight
from ort_comparison import mismatch
from reference_cases import by_reference, one_node

_DIFFERENCES = []


def difference(names):
    """Registers a test of a DrawnNode and both answers, whose docstring is the reason."""

    def register(function):
        _DIFFERENCES.append((names.split(), function))
        return function

    return register


def known_difference(node, ours, theirs):
    """The reason, or None."""
    found = (test for names, test in _DIFFERENCES if node.op in names and test(node, ours, theirs))
    return next((test.__doc__ for test in found), None)


def _refuses(ours, cause):
    return isinstance(ours, cuelight.Error) and cause in str(ours)


def _only_where(places, ours, theirs):
    """Whether the first outputs agree but at `places`."""
    if isinstance(ours, cuelight.Error) or ours[0].shape != theirs[0].shape:
        return False
    return not mismatch([np.where(places(ours[0], theirs[0]), theirs[0], ours[0])], theirs[:1])


# Faults of ONNX Runtime.


@difference("Shrink Sign ThresholdedRelu")
def swallowed_nan(node, ours, theirs):
    """It turns a NaN into a number."""
    return _only_where(lambda *_: np.isnan(node.x), ours, theirs)


@difference("NegativeLogLikelihoodLoss ReduceMean SoftmaxCrossEntropyLoss")
def mean_of_nothing(node, ours, theirs):
    """It gives 0 for the mean of nothing, which is NaN in PyTorch and NumPy."""
    return node.x.size == 0 and _only_where(lambda y, _: np.isnan(y), ours, theirs)


@difference("ConvInteger GRU LSTM MatMulInteger QLinearConv QLinearMatMul RNN")
def unwritten_empty_sum(node, ours, theirs):
    """It leaves a product with an empty inner axis unwritten."""
    return isinstance(ours, list) and node.x.shape[1 if "Conv" in node.op else -1] == 0


@difference("LSTM")
def unwritten_cell(node, ours, theirs):
    """It leaves the last cell state unwritten if there are no steps."""
    return len(node.x) == 0 and not mismatch(ours[:2], theirs[:2])


@difference("Concat ConcatFromSequence")
def unwritten_gap(node, ours, theirs):
    """It leaves a gap unwritten for an empty part that is not empty along the axis."""
    parts, axis = node.given.values(), node["axis"]
    return theirs[0].size > 0 and any(part.size == 0 and part.shape[axis] > 0 for part in parts)


@difference("Pow")
def power_of_zero(node, ours, theirs):
    """It makes an integer of the infinity that 0 to a negative power is."""
    return _refuses(ours, "divided by zero") and (node.x == 0).any() and (node.inputs[1] < 0).any()


@difference("ReduceLogSumExp")
def integer_logarithm(node, ours, theirs):
    """It truncates on the way, and not only at the end."""
    return node.x.dtype.kind != "f" and isinstance(ours, list)


@difference("MeanVarianceNormalization")
def no_variance(node, ours, theirs):
    """It lacks the 1e-9 that ONNX adds to the deviation, and so divides 0 by 0."""
    return _only_where(lambda y, other: (y == 0) & np.isnan(other), ours, theirs)


@difference("Dropout")
def old_mask(node, ours, theirs):
    """Before opset 12 its mask says that all was dropped."""
    return node.opset < 12 and not mismatch(ours[0], theirs[0]) and ours[1].all()


@difference("DFT")
def resized_inverse(node, ours, theirs):
    """Its inverse of a one-sided spectrum is not NumPy's or PyTorch's if dft_length cuts or pads that."""
    if not (node["inverse"] and node["onesided"]) or node.inputs[1] is None or not isinstance(ours, list):
        return False
    axis = (
        node.attributes.get("axis", 1 if node.opset < 20 else -2)
        if node.inputs[2] is None
        else node.inputs[2]
    )
    return node.x.shape[axis] != node.inputs[1].item() // 2 + 1


@difference("AveragePool LpPool MaxPool")
def dilated_same(node, ours, theirs):
    """It leaves the dilations out of the padding for SAME, so the output is not the same size."""
    return (node["auto_pad"] or "").startswith("SAME") and max(node["dilations"] or [1]) > 1


@difference("Resize")
def negative_kept_axis(node, ours, theirs):
    """To keep the aspect, it leaves out the axes that count from the back."""
    return node["keep_aspect_ratio_policy"] and min(node["axes"]) < 0


@difference("Resize")
def antialiased_int8(node, ours, theirs):
    """It clips an antialiased int8 at 0."""
    return node["antialias"] and node.x.dtype == np.int8 and ours[0].shape == theirs[0].shape


@difference("Resize")
def uncropped_axis(node, ours, theirs):
    """It does not crop an axis whose scale is 1."""
    is_cropped = node["coordinate_transformation_mode"] == "tf_crop_and_resize"
    if not is_cropped or ours[0].shape != theirs[0].shape:
        return False
    axes, (starts, ends) = node["axes"] or range(node.x.ndim), node.inputs[1].reshape(2, -1)
    crops = zip(axes, starts, ends, strict=True)
    return any(node.x.shape[axis] == ours[0].shape[axis] and (a, b) != (0, 1) for axis, a, b in crops)


@difference("Resize")
def inexact_tie(node, ours, theirs):
    """It rounds the quotient of two sizes, and so picks another pixel at a whole coordinate or a tie."""
    if node.inputs[3] is None or node["mode"] not in (None, "nearest") or ours[0].shape != theirs[0].shape:
        return False
    half = node["coordinate_transformation_mode"] != "asymmetric"
    places = zip(np.indices(ours[0].shape), node.x.shape, ours[0].shape, strict=True)
    ties = [(size != out) & ((2 * index + half) * size % out == 0) for index, size, out in places]
    return _only_where(lambda *_: np.any(ties, 0), ours, theirs)


@difference("Resize")
def inexact_centre(node, ours, theirs):
    """It rounds the offset of half_pixel_symmetric, and so picks another pixel at such coordinates too."""
    is_symmetric = node["coordinate_transformation_mode"] == "half_pixel_symmetric"
    if not is_symmetric or node.inputs[3] is not None or node["mode"] not in (None, "nearest"):
        return False
    scales = np.ones(node.x.ndim)
    scales[node["axes"] or slice(None)] = node.inputs[2]
    places = zip(np.indices(ours[0].shape), ours[0].shape, scales, strict=True)
    halves = [((2 * index + 1 - out) / scale, scale) for index, out, scale in places]
    ties = [(scale != 1) & np.isclose(half, np.rint(half)) for half, scale in halves]
    return _only_where(lambda *_: np.any(ties, 0), ours, theirs)


@difference("Col2Im")
def misplaced_blocks(node, ours, theirs):
    """With dilations, it misplaces the blocks unless there are two spatial axes."""
    if len(node["dilations"]) == 2 or max(node["dilations"]) == 1:
        return False
    wide = one_node("Col2Im", np.float64(node.x), *node.inputs[1:3], **node.attributes)
    return not mismatch(ours, [by_reference(wide.model, wide.inputs)[0].astype(node.x.dtype)])


@difference("Attention")
def finite_mask(node, ours, theirs):
    """Among the scores that it shows, a hidden key has the lowest finite number, and not -inf."""
    if node["qk_matmul_output_mode"] != 2 or node.outputs < 4 or mismatch(ours[:3], theirs[:3]):
        return False
    return _only_where(lambda y, other: (y == -np.inf) & (other < -6e4), ours[3:], theirs[3:])


@difference("Attention")
def one_query_sees_all(node, ours, theirs):
    """It ignores is_causal for one query with a past, also if more than one key is new."""
    queries, keys = (part.shape[-2] for part in node.inputs[:2])
    return node["is_causal"] and node.inputs[4] is not None and queries == 1 < keys and isinstance(ours, list)


# It runs a node that has no meaning, or more than one.


@difference("DFT")
def no_samples(node, ours, theirs):
    """A one-sided spectrum has a bin, which no signal of length 0 gives."""
    return node["onesided"] and _refuses(ours, "a transform cannot have the length")


@difference("Hardmax LogSoftmax Softmax")
def missing_axis(node, ours, theirs):
    """It does not look at the axis if the input is empty."""
    return node.x.shape == (0,) and _refuses(ours, "axis 1 is out of range")


@difference("Pad")
def axis_padded_twice(node, ours, theirs):
    """The two amounts may add up, or the second may replace the first."""
    return _refuses(ours, "listed twice") and len({*(node.inputs[3] % node.x.ndim)}) < len(node.inputs[3])


# The exporting framework and ONNX Runtime disagree.


@difference("AveragePool Conv ConvInteger ConvTranspose LpPool MaxPool QLinearConv")
def negative_same(node, ours, theirs):
    """For SAME with a stride longer than the window, TensorFlow neither shifts nor crops."""
    kernel = node["kernel_shape"] or node.inputs[3 if node.op == "QLinearConv" else 1].shape[2:]
    extents = (np.array(kernel) - 1) * (node["dilations"] or 1) + 1
    is_same = (node["auto_pad"] or "").startswith("SAME")
    return is_same and isinstance(ours, list) and (extents < (node["strides"] or 1)).any()


@difference("AveragePool MaxPool")
def empty_window(node, ours, theirs):
    """For a window that misses the input, PyTorch has -inf or NaN, and ONNX Runtime a finite number."""
    return _only_where(lambda y, _: ~np.isfinite(y), ours, theirs)


@difference("Clip")
def unbounded_half(node, ours, theirs):
    """PyTorch keeps an infinity where no bound is given, and float16 is computed as float32."""
    return node.x.dtype == np.float16 and _only_where(lambda y, _: np.isinf(y) & (y == node.x), ours, theirs)


@difference("ReduceProd")
def integer_overflow(node, ours, theirs):
    """PyTorch wraps, and ONNX Runtime saturates."""
    if node.x.dtype.kind == "f":
        return False
    limits = np.iinfo(node.x.dtype)
    return _only_where(lambda _, other: (other == limits.min) | (other == limits.max), ours, theirs)


@difference("NonZero")
def scalar_coordinates(node, ours, theirs):
    """A scalar has no coordinates in PyTorch, and one in ONNX Runtime."""
    return node.x.ndim == 0 and ours[0].shape == (0, theirs[0].shape[1])


@difference("OneHot")
def negative_class(node, ours, theirs):
    """Before opset 11, a negative index is off, as in TensorFlow."""
    return node.opset < 11 and (node.x < 0).any() and ours[0].shape == theirs[0].shape


@difference("AffineGrid")
def single_point(node, ours, theirs):
    """With align_corners, PyTorch puts an axis's only point at 0, and ONNX Runtime at -1."""
    return node["align_corners"] and 1 in node.inputs[1][2:] and ours[0].shape == theirs[0].shape


@difference("Resize Upsample")
def integer_mix(node, ours, theirs):
    """PyTorch rounds a mix of integers, and ONNX Runtime truncates it."""
    return (
        node.x.dtype.kind != "f"
        and node["mode"] in ("linear", "cubic")
        and _only_where(lambda y, other: abs(np.int64(y) - other) <= 1, ours, theirs)
    )


@difference("Loop")
def no_iteration(node, ours, theirs):
    """With no iteration, it stacks rows of size 0 wherever it could not infer a size at load."""
    return isinstance(ours, list) and not mismatch(ours[0], theirs[0]) and len(ours[1]) == len(theirs[1]) == 0


@difference("SplitToSequence")
def wider_split(node, ours, theirs):
    """It drops the axis for a split above 1 too, if a piece happens to allow it."""
    split = node.inputs[1]
    return node["keepdims"] == 0 and split is not None and split.ndim == 0 and split > 1
