"""The operators of ai.onnx.ml that prepare features and name results, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import cuelight
from builders import floats
from ml_cases import ml_node, normal
from reference_cases import by_ort, check_cases
from text_cases import strings, words

NUMBERS = ["float32", "float64", "int32", "int64"]
SHAPES = [(4,), (5, 4), (0, 4), (2, 4, 3)]


def exactly(cases):
    """A tree may compare these results with a threshold."""
    for case in cases:
        case.tolerance = {"rtol": 0, "atol": 0}
    return cases


def test_scaling_and_normalizing(tmp_path):
    random, cases = np.random.default_rng(0), []
    for shape, dtype, length in itertools.product(SHAPES, NUMBERS, [1, 4]):
        x = (random.standard_normal(shape) * 50).astype(dtype)
        cases.append(ml_node("Scaler", x, offset=normal(random, length), scale=normal(random, length)))
    rows = np.concatenate([normal(random, 5, 3) * 9, floats(0, 0, 0, -1, -2, -3, 0, -1, 0).reshape(3, 3)])
    for norm, dtype in itertools.product([None, "L1", "L2"], NUMBERS):
        cases += [ml_node("Normalizer", x.astype(dtype), norm=norm) for x in (rows, rows[0], rows[:0])]
    cases += [ml_node("Normalizer", floats(np.nan, 2, -np.inf), norm=norm) for norm in ("MAX", "L1", "L2")]
    for shape, threshold in itertools.product([(), *SHAPES], [None, 1.0]):
        cases.append(ml_node("Binarizer", normal(random, *shape).round(), threshold=threshold))
    cases += [
        ml_node(
            "Scaler", rows, offset=[0.0], scale=[1.0] * 3, expected="scale has 3 numbers, but offset has 1"
        ),
        ml_node("Scaler", rows, offset=[0.0] * 2, scale=[1.0] * 2, expected="but the input has 3 features"),
        ml_node("Normalizer", rows, norm="L3", expected="'norm' must be 'MAX', 'L1' or 'L2'"),
        ml_node("Normalizer", rows[None], expected="must be a vector or a matrix"),
        ml_node("Binarizer", floats(1, np.nan), expected="element 1 of the input is NaN"),
    ]
    check_cases(tmp_path, exactly(cases))


def test_imputing(tmp_path):
    random, cases = np.random.default_rng(1), []
    for shape, length in itertools.product(SHAPES, [1, 2, 4]):
        x, values = random.choice(floats(0, 1, 2, np.nan), shape), normal(random, length)
        for missing in (None, 2.0, np.nan):
            cases.append(ml_node("Imputer", x, imputed_value_floats=values, replaced_value_float=missing))
        x, values = random.integers(-1, 2, shape), 2**60 + np.arange(length)
        cases.append(ml_node("Imputer", x, imputed_value_int64s=values, replaced_value_int64=-1))
    for dtype, values in [
        ("float64", {"imputed_value_floats": [7.0]}),
        ("int32", {"imputed_value_int64s": [7]}),
    ]:
        cases.append(
            ml_node("Imputer", np.array([0, 1], dtype), expected=[np.array([7, 1], dtype)], **values)
        )
    cases.append(
        ml_node("Imputer", floats(1), imputed_value_int64s=[1], expected="needs imputed_value_floats")
    )
    check_cases(tmp_path, exactly(cases))


def test_joining_and_picking_features(tmp_path):
    random, cases = np.random.default_rng(2), []
    for dtype, widths in itertools.product(NUMBERS, [[2, 6, 1], [1, 8, 3], [0, 6, 1]]):
        inputs = [(normal(random, *shape) * 9).astype(dtype) for shape in [(3, 2), (3, 2, 3), (3, 1)]]
        cases.append(ml_node("FeatureVectorizer", *inputs, inputdimensions=widths))
    cases += [ml_node("FeatureVectorizer", floats(1, 2), inputdimensions=[width]) for width in (2, 3)]
    for shape, indices in itertools.product([*SHAPES, (9000, 3)], [2, [2, 0, 2], [[1], [0]]]):
        for x in (normal(random, *shape), random.integers(99, size=shape), words(random, *shape)):
            cases.append(ml_node("ArrayFeatureExtractor", x, indices, constants=[1] * (len(cases) % 2)))
    x = normal(random, 2, 3)
    cases += [
        ml_node("FeatureVectorizer", x, inputdimensions=[1, 2], expected="but inputdimensions is for 2"),
        ml_node("FeatureVectorizer", x, x.T, inputdimensions=[3, 2], expected="input 1 has 3 rows"),
        ml_node("FeatureVectorizer", x, inputdimensions=[-1], expected="inputdimensions has -1"),
        ml_node(
            "ArrayFeatureExtractor", x, [0, 3], expected="index 3 (element 1 of the indices) is out of range"
        ),
        ml_node("ArrayFeatureExtractor", x, [-1], expected="index -1"),
    ]
    check_cases(tmp_path, exactly(cases))


# Each has a repeated key, and ends in one that the tables leave out.
KEYS = {
    "strings": strings(["a", "", "é", "a", "other"]),
    "int64s": np.array([2**60, -1, 2**60 + 1, -1, 5]),
    "floats": floats(np.nan, -0.0, 1.5, 1.5, 3),
}


def test_label_encoders(tmp_path):
    cases = []
    defaults = {
        "strings": {"default_string": "?"},
        "int64s": {"default_int64": 9},
        "floats": {"default_float": 9.5},
    }
    for keys, values, version in itertools.product(KEYS, KEYS, [2, 4]):
        table = {f"keys_{keys}": KEYS[keys][:4], f"values_{values}": KEYS[values][1:]}
        cases.append(ml_node("LabelEncoder", KEYS[keys], version=version, **table))
        x = np.tile(abs(KEYS[keys]) if keys == "floats" else KEYS[keys], (2, 1))
        cases.append(ml_node("LabelEncoder", x, version=version, **table, **defaults[values]))
    texts, doubles, shorts = KEYS["strings"], np.array([np.nan, 0.1, 2, 3, 4]), np.arange(5, dtype=np.int16)
    for keys, values in [(texts, shorts), (texts, doubles), (doubles, texts), (doubles, KEYS["int64s"])]:
        tensors = {"keys_tensor": keys[:4], "values_tensor": values[:4], "default_tensor": values[4:]}
        for count in (2, 3):
            table = {name: numpy_helper.from_array(tensors[name]) for name in list(tensors)[:count]}
            cases.append(ml_node("LabelEncoder", keys, version=4, **table))
    for x, default in itertools.product([texts, np.arange(-1, 5), texts[:0]], [{}, defaults["strings"]]):
        cases.append(ml_node("LabelEncoder", x, classes_strings=texts[:4], **default))
        cases.append(
            ml_node("CategoryMapper", x, cats_strings=texts[:4], cats_int64s=[3, 1, 1, 0], **default)
        )
    table = {"version": 2, "keys_int64s": [1, 2]}
    cases += [
        ml_node("LabelEncoder", [1], values_floats=[1.0], expected="it has 2 keys, but 1 values", **table),
        ml_node("LabelEncoder", texts, values_int64s=[1, 2], expected="but the keys are int64", **table),
        ml_node("LabelEncoder", [1], expected="exactly one of values_floats", **table),
        ml_node(
            "CategoryMapper", [1], cats_strings=["a"], cats_int64s=[1, 2], expected="1 keys, but 2 values"
        ),
    ]
    check_cases(tmp_path, exactly(cases))


def test_one_hot_encoder(tmp_path):
    inputs = [np.array(3), np.array([[1, 9], [0, 3]]), floats(1.7, -0.5, np.nan, 1e30), np.zeros((0, 2, 2))]
    cases = [ml_node("OneHotEncoder", x, cats_int64s=[1, 0, 1, 3]) for x in inputs]
    texts = KEYS["strings"]
    cases += [
        ml_node("OneHotEncoder", texts[:, None], cats_strings=texts[:4]),
        ml_node("OneHotEncoder", texts, cats_strings=texts, zeros=0),
        ml_node("OneHotEncoder", texts, cats_int64s=[0]),
        ml_node("OneHotEncoder", texts, cats_strings=texts[:4], zeros=0, expected="'other' (element 4"),
        ml_node("OneHotEncoder", texts, expected="exactly one of cats_int64s, cats_strings"),
    ]
    check_cases(tmp_path, cases)


def by_cuelight(model, inputs):
    return cuelight.InferenceSession(model.SerializeToString()).run(None, inputs)


@pytest.mark.parametrize(
    "keys", [{"classlabels_int64s": [7, -1, 7]}, {"classlabels_strings": ["é", "z", "A"]}]
)
def test_zip_map(keys):
    for shape in [(3,), (4, 3), (0, 3)]:
        case = ml_node("ZipMap", normal(np.random.default_rng(3), *shape), **keys)
        ours, theirs = (run(case.model, case.inputs)[0] for run in (by_cuelight, by_ort))
        assert [list(row.items()) for row in ours] == [list(row.items()) for row in theirs]
    case = ml_node("ZipMap", floats(1, 2), **keys)
    with pytest.raises(cuelight.Error, match="for 3 labels must have"):
        by_cuelight(case.model, case.inputs)


def on_map(op, given, **attributes):
    types = {int: TensorProto.INT64, float: TensorProto.FLOAT, str: TensorProto.STRING}
    key, value = (types[type(item)] for item in next(iter(given.items())))
    model = ml_node(op, floats(0), **attributes).model
    model.graph.input[0].type.CopyFrom(
        helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))
    )
    return model, {"x0": given}


def test_operators_that_read_a_map():
    reals = {4: -2.75, 0: 1e9, 9: 0.1}
    cases = [on_map("DictVectorizer", reals, int64_vocabulary=[9, 1, 4, 9])]
    cases.append(on_map("DictVectorizer", {"b": 1.5, "é": 2.0, "z": 3.0}, string_vocabulary=["é", "a", "b"]))
    for to, form in itertools.product(["FLOAT", "INT64", "STRING"], ["DENSE", "SPARSE"]):
        cases.append(on_map("CastMap", reals, cast_to=f"TO_{to}", map_form=form, max_map=6))
    for case in cases:
        (ours,), (theirs,) = by_cuelight(*case), by_ort(*case)
        assert (ours.dtype, ours.tolist()) == (theirs.dtype, theirs.tolist())


def test_maps_of_strings_and_integers():
    """ONNX Runtime's Python takes no such maps."""
    texts = {2: " -2.75", 0: "1e3", 9: "12 apples"}
    for op, attributes, row in [
        ("DictVectorizer", {"int64_vocabulary": [9, 1, 0]}, ["12 apples", "", "1e3"]),
        ("CastMap", {}, [1000, -2.75, 12]),
        ("CastMap", {"cast_to": "TO_INT64"}, [1, -2, 12]),
        ("CastMap", {"cast_to": "TO_STRING", "map_form": "SPARSE", "max_map": 3}, ["1e3", "0.f", " -2.75"]),
    ]:
        assert by_cuelight(*on_map(op, texts, **attributes))[0].tolist() == [row]
    counts = on_map("DictVectorizer", {"b": 2**60 + 1}, string_vocabulary=["a", "b"])
    assert by_cuelight(*counts)[0].tolist() == [[0, 2**60 + 1]]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (on_map("DictVectorizer", {1: 1.0}, string_vocabulary=["a"]), "the map's keys are int64"),
        (on_map("CastMap", {-1: 1.0}, map_form="SPARSE"), "the map has the key -1"),
        (on_map("CastMap", {1: 1.0}, map_form="SPARSE", max_map=0), "max_map is 0"),
        (on_map("CastMap", {1: "pear"}), "pear"),
        (on_map("Binarizer", {1: 1.0}), "is a map, but must be a tensor"),
        (on_map("CastMap", {"a": 1.0}), "must be from int64"),
    ],
)
def test_maps_that_do_not_fit_are_refused(case, message):
    with pytest.raises(cuelight.Error, match=message):
        by_cuelight(*case)
