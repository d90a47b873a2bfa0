"""Strings, maps and the narrow floats, to and from Python."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import cuelight
from builders import floats
from clusters import addresses
from programs import ort_session
from python_models import model_bytes, session_of
from string_models import (
    ANIMALS,
    ECHO,
    WORDS,
    classifier,
    map_type,
    ml_model,
    vectorizer,
    with_string_constants,
)

FEED = {"x": {"a": 0.5, "unknown": 3, "b": np.float32(2)}}


def ports_of(session):
    return [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()]


def assert_same_values(ours, theirs):
    for mine, other in zip(ours, theirs, strict=True):
        assert type(mine) is type(other)
        if isinstance(other, list):
            assert [list(one) for one in mine] == [list(one) for one in other]
            assert mine == [pytest.approx(one, rel=1e-5) for one in other]
        else:
            np.testing.assert_array_equal(mine, other, strict=True)


@pytest.mark.parametrize(
    "given",
    [
        *(WORDS, WORDS.T, WORDS.tolist(), WORDS[0].astype(str), WORDS[0].astype(">U9"), ["ends\0"], []),
        *(np.array("one"), np.empty((2, 0), object), [1, 2], np.array([None, 2.5, np.nan, "a"], object)),
    ],
)
def test_strings_come_back_as_from_ort(given):
    ours = session_of(ECHO).run(None, {"x": given})
    if isinstance(given, np.ndarray):  # ONNX Runtime reads only this byte order.
        given = given.astype(given.dtype.newbyteorder("="))
    assert_same_values(ours, ort_session(model_bytes(ECHO)).run(None, {"x": given}))
    assert ours[0].flags.writeable


@pytest.mark.parametrize("given", [[b"a\xff", b"b"], np.array([b"a\xff", b"b"]), ("a\udcff", "b")])
def test_bytes_are_taken_as_they_are(given):
    assert session_of(ECHO).run(None, {"x": given})[0].tolist() == ["a\udcff", "b"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.ones(2), "is float64, but the model takes string"),
        ([["a"], ["b", "c"]], "lists differ in length"),
        (None, "only strings"),
        (["a", "\ud800"], "string 1 of 'x' cannot be encoded"),
    ],
)
def test_what_is_no_strings(given, message):
    with pytest.raises(cuelight.InvalidError, match=message):
        session_of(ECHO).run(None, {"x": given})


def test_constant_strings_outlast_a_plan(tmp_path):
    model, feed = with_string_constants().SerializeToString(), {"x": floats(1)}
    cuelight.compile(model, tmp_path / "model.plan")
    for source in (model, tmp_path / "model.plan"):
        assert_same_values(
            cuelight.InferenceSession(source).run(None, feed), ort_session(model).run(None, feed)
        )


@pytest.mark.parametrize("labels", [ANIMALS, np.int64([5, -1, 2**60 + 1])])
def test_maps_are_as_in_ort_from_a_file_a_plan_and_workers(labels, tmp_path, trio):
    model = classifier(labels).SerializeToString()
    cuelight.compile(model, tmp_path / "model.plan")
    theirs = ort_session(model)
    for ours in (
        cuelight.InferenceSession(model),
        cuelight.InferenceSession(tmp_path / "model.plan"),
        cuelight.InferenceSession(model, workers=addresses(trio)),
    ):
        assert ports_of(ours) == ports_of(theirs)
        assert_same_values(ours.run(None, FEED), theirs.run(None, FEED))


def test_long_strings_cross_links(worker):
    given = np.array([str(number) * number for number in range(400)], object)
    assert_same_values(session_of(ECHO, workers=[worker.address]).run(None, {"x": given}), [given])


@pytest.mark.parametrize(
    ("keys", "values", "given", "expected"),
    [
        (TensorProto.STRING, TensorProto.FLOAT, {}, floats(0, 0)),
        (TensorProto.STRING, TensorProto.DOUBLE, {"a": 0.1}, np.float64([0, 0.1])),
        (TensorProto.STRING, TensorProto.INT64, {"b": 2**60 + 1}, np.int64([2**60 + 1, 0])),
        (TensorProto.INT64, TensorProto.STRING, {np.int64(1): "one"}, np.array(["", "one"], object)),
    ],
)
def test_a_dict_takes_the_types_of_its_input(keys, values, given, expected):
    session = cuelight.InferenceSession(vectorizer(keys, values).SerializeToString())
    assert_same_values(session.run(None, {"x": given}), [expected[None]])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([{"a": 1}], "takes a dict"),
        ({1: 1}, "keys of input 'x' must be strings"),
        ({"a": "1"}, "only numbers"),
        ({"a": [1, 2]}, "input 'x'"),
    ],
)
def test_what_is_no_such_map(given, message):
    with pytest.raises(cuelight.InvalidError, match=message):
        cuelight.InferenceSession(vectorizer().SerializeToString()).run(None, {"x": given})


def test_a_sequence_of_maps_is_an_input_too():
    kind = helper.make_sequence_type_proto(map_type(TensorProto.INT64, TensorProto.FLOAT))
    x, y = (helper.make_value_info(name, kind) for name in "xy")
    model = ml_model([helper.make_node("Identity", ["x"], ["y"])], [x], [y])
    session = cuelight.InferenceSession(model.SerializeToString())
    for given in ([], [{2: 1.0, 1: 0.5}, {1: 3.0, 2: 4.0}]):
        assert session.run(None, {"x": given}) == [given]
    with pytest.raises(cuelight.UnsupportedError, match="same keys"):
        session.run(None, {"x": [{1: 1.0}, {2: 1.0}]})


def test_strings_are_a_state():
    session = session_of(
        "(string[n] past, string[1] x) => (string[m] all, string[1] y)"
        "{ all = Concat<axis = 0>(past, x) y = Identity(x) }",
        states={"past": ("all", np.array(["start"], object))},
    )
    for word in ("a", "bc"):
        session.run(None, {"x": [word]})
    assert session.states["past"].read().tolist() == ["start", "a", "bc"]


@pytest.mark.parametrize("model", ["echo", "classifier"])
def test_traces_replay(model, tmp_path):
    feed = {"x": WORDS} if model == "echo" else {"x": {"a": 0.5, "b": 2.0}}
    session = (
        session_of(ECHO) if model == "echo" else cuelight.InferenceSession(classifier().SerializeToString())
    )
    with session.record(tmp_path / "runs.trace"):
        outputs = session.run(None, feed)
    trace = cuelight.Trace(tmp_path / "runs.trace")
    np.testing.assert_equal(trace[0].inputs, feed)
    again = trace.replay(0)
    assert again.finding == "same"
    assert_same_values(again.outputs, outputs)


def test_a_nan_in_a_map_is_the_inputs_and_strings_have_none():
    session = cuelight.InferenceSession(classifier().SerializeToString())
    with session.check_overflow() as check, session.collect() as kept:
        session.run(None, FEED)
        session.run(None, {"x": {"a": np.nan}})
    assert [(found.run, found.op, found.tensor) for found in check.result] == [(1, "Input", "x")]
    assert list(kept.result[0]["scores"][0]) == sorted(ANIMALS)


def test_strings_count_towards_the_memory_cap():
    graph = "(string[1] x, int64[1] n) => (string[m] y) { y = Tile(x, n) }"
    session = session_of(graph, memory_cap=8 << 20)
    assert session.run(None, {"x": ["x" * 10_000], "n": [10]})[0].shape == (10,)
    with pytest.raises(cuelight.UnavailableError, match="memory cap"):
        session.run(None, {"x": ["x" * 10_000], "n": [10_000]})


@pytest.mark.parametrize(
    "name", ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "FLOAT8E8M0", "FLOAT4E2M1"]
)
def test_narrow_floats_are_those_of_ml_dtypes(name):
    dtype, kind = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name)), name.lower()
    graph = f"({kind}[n] x) => (float[n] y, {kind}[n] z) {{ y = Cast<to = 1>(x) z = Identity(x) }}"
    session = cuelight.InferenceSession(model_bytes(graph, opset=24))
    assert session.get_inputs()[0].type == f"tensor({kind})"
    given = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype)
    y, z = session.run(None, {"x": given})
    np.testing.assert_array_equal(y, given.astype(np.float32))
    assert (z.dtype, z.tobytes()) == (dtype, given.tobytes())
    assert session.run(None, {"x": [0.5, 4]})[0].tolist() == [0.5, 4]
    with pytest.raises(cuelight.InvalidError, match="holds a number"):
        session.run(None, {"x": [1e60]})
