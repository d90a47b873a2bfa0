"""Strings, maps and the narrow floats, in the command's files and reports."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from builders import parse_model, save_case, save_model, save_tensor
from dumps import read_index, read_statistics, save_configuration
from programs import cuelight, failure, report, run, run_ort
from string_models import ECHO, WORDS, classifier, saved, vectorizer

ROW = {"a": 0.5, "b": 2}


@pytest.fixture
def echo(tmp_path):
    return save_model(tmp_path / "echo.onnx", ECHO)


@pytest.fixture
def classify(tmp_path):
    """The arguments of a run from a map to a label and maps."""
    (tmp_path / "row.json").write_text(json.dumps(ROW))
    return [saved(classifier(), tmp_path), "-i", tmp_path / "row.json"]


@pytest.mark.parametrize(
    "given",
    [
        *(
            WORDS.astype(str),
            np.asfortranarray(WORDS.astype(">U300")),
            np.array("one"),
            np.empty((0, 2), "U1"),
        ),
        *(np.array(["a\udcff"]), np.asfortranarray([[b"a\xff", b""], [b"c\0d", "é".encode()]])),
    ],
)
def test_numpy_strings_come_back(echo, given):
    (answer,) = run(echo, {"x": given})
    if given.dtype.kind == "S":
        given = np.char.decode(given, "utf-8", "surrogateescape")
    assert (answer.dtype.kind, answer.shape, answer.tolist()) == ("U", given.shape, given.tolist())


def test_what_numpy_files_cannot_hold(echo, tmp_path):
    assert "astype(str)" in failure("run", echo, "-i", save_tensor(tmp_path / "x.npy", WORDS))
    assert "U+D800" in failure("run", echo, "-i", save_tensor(tmp_path / "x.npy", np.array(["\ud800"])))
    for texts, message in ((["a\0"], "end in a zero"), (["x" * 10_000] + [""] * 10_000, "would pad")):
        given = helper.make_tensor("", TensorProto.STRING, [len(texts)], [""] * len(texts))
        given.string_data[:] = [text.encode() for text in texts]
        onnx.save_tensor(given, tmp_path / "x.pb")
        command = ["run", echo, "-i", tmp_path / "x.pb", "-o", tmp_path / "out"]
        assert message in failure(*command)
        cuelight(*command, "--format=pb", "--dump-dir", tmp_path / "dump")
        assert onnx.load_tensor(tmp_path / "out/output_0.pb").string_data == given.string_data
    assert len(list(tmp_path.glob("dump/**/*.output0.pb"))) == 2


def test_strings_are_shown_without_their_control_codes(echo, tmp_path):
    given = save_tensor(tmp_path / "x.npy", np.array(["\x1b[2J", "é\n"]))
    assert cuelight("run", echo, "-i", given).stdout == 'y: string[2]\n  "\\x1b[2J" "é\\x0a"\n'
    assert report("run", echo, "-i", given)["outputs"] == [
        {"name": "y", "dtype": "string", "shape": [2], "first": ["\x1b[2J", "é\n"]}
    ]


def test_check_compares_the_texts(tmp_path):
    given = np.array(["ab", "cd"], object)
    cuelight("check", save_case(tmp_path / "same", ECHO, ([WORDS], [WORDS])))
    other = save_case(tmp_path / "other", ECHO, ([given], [np.array(["ab", "ce"], object)]))
    assert 'at [1] got "cd", expected "ce"' in cuelight("check", other, status=3).stdout


def test_diff_and_statistics_of_strings(echo, tmp_path):
    for name, texts in (("a", ["ab", "cd"]), ("b", ["ab", "ce"])):
        given = save_tensor(tmp_path / "x.npy", np.array(texts))
        cuelight("run", echo, "-i", given, "--dump-dir", tmp_path / name)
    cuelight("diff", tmp_path / "a", tmp_path / "a")
    assert (
        "element 1 is 'cd' in the first and 'ce'"
        in cuelight("diff", tmp_path / "a", tmp_path / "b", status=3).stdout
    )

    settings = save_configuration(
        tmp_path / "dump.json", dump_path=str(tmp_path / "c"), dump_data="stats", dump_list=[{}]
    )
    cuelight("run", echo, "-i", given, "--dump", settings)
    assert {
        (row["dtype"], row["count"], row["Max"], row["Nan"]) for row in read_statistics(tmp_path / "c")
    } == {("string", "2", "", "0")}


def test_maps_in_files_and_reports(classify, tmp_path):
    label, (scores,) = run_ort(classify[0], {"x": ROW})
    for _ in range(2):  # The second replaces the files of the first.
        shown = cuelight("run", *classify, "-o", tmp_path / "out").stdout
    assert f'label: string[1]\n  "{label[0]}"\nscores: a sequence of 1 map\n  {{"cat": 0.' in shown
    assert np.load(tmp_path / "out/output_1.keys.npy").tolist() == list(scores)
    np.testing.assert_allclose(np.load(tmp_path / "out/output_1.values.npy"), [list(scores.values())], 1e-5)
    assert report("run", *classify)["outputs"][1]["keys"]["first"] == list(scores)

    shown = cuelight("inspect", classify[0]).stdout
    assert "x: map(string,float32)" in shown
    assert "scores: sequence(map(string,float32))" in shown


def test_maps_in_onnx_own_files(classify, tmp_path):
    data = tmp_path / "test_data_set_0"
    data.mkdir()
    values = numpy_helper.from_list([np.array(value, np.float32) for value in ROW.values()])
    row = helper.make_map("x", TensorProto.STRING, [key.encode() for key in ROW], values)
    (data / "input_0.pb").write_bytes(row.SerializeToString())
    for _ in range(2):
        cuelight("run", classify[0], "-i", data / "input_0.pb", "-o", data, "--format=pb")
    cuelight("check", tmp_path)

    scores = onnx.SequenceProto.FromString((data / "output_1.pb").read_bytes())
    expected = run_ort(classify[0], {"x": ROW})[1][0]
    assert {
        key.decode(): float(value) for key, value in numpy_helper.to_dict(scores.map_values[0]).items()
    } == (pytest.approx(expected, rel=1e-5))
    scores.map_values[0].string_keys[0] = b"bat"
    (data / "output_1.pb").write_bytes(scores.SerializeToString())
    assert 'keys: 1 of 3 values differ; at [0] got "cat"' in cuelight("check", tmp_path, status=3).stdout


def test_maps_are_dumped_and_replayed(classify, tmp_path):
    cuelight("run", *classify, "--dump-dir", tmp_path / "dump", "--record", tmp_path / "runs.trace")
    dumped = [line for line in read_index(tmp_path / "dump") if line["tensor"] == "scores"]
    assert [(line["dtype"], line["shape"]) for line in dumped] == [("string", [3]), ("float32", [1, 3])]
    cuelight("replay", tmp_path / "runs.trace", "--check-overflow")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1]", "must hold a JSON object"),
        ('{"one": 1}', 'the key in "one": 1 must be int64'),
        ('{"1": 1e60}', "must be float32"),
        ("{", "not JSON"),
    ],
)
def test_wrong_json_maps(text, message, tmp_path):
    (tmp_path / "x.json").write_text(text)
    assert message in failure(
        "run", saved(vectorizer(TensorProto.INT64), tmp_path), "-i", tmp_path / "x.json"
    )


def test_strings_and_maps_are_made_up(classify, tmp_path):
    model = save_model(tmp_path / "cast.onnx", "(string[n] x) => (float[n] y) { y = Cast<to = 1>(x) }")
    cuelight("bench", model, "--seconds=0.05")
    cuelight("bench", classify[0], "--seconds=0.05")


@pytest.mark.parametrize("name", ["FLOAT8E5M2", "FLOAT4E2M1"])
@pytest.mark.parametrize("is_raw", [False, True])
def test_narrow_floats_in_onnx_own_files(name, is_raw, tmp_path):
    number, kind, values = getattr(TensorProto, name), name.lower(), [0.5, -6, 3]
    given = np.array(values, helper.tensor_dtype_to_np_dtype(number))
    model = parse_model(f"({kind}[3] x) => ({kind}[3] y) {{ y = Identity(x) }}", opset=24)
    proto = numpy_helper.from_array(given) if is_raw else helper.make_tensor("", number, [3], values)
    onnx.save_tensor(proto, tmp_path / "x.pb")
    command = ["run", saved(model, tmp_path), "-i", tmp_path / "x.pb", "-o", tmp_path]
    assert f"no {kind}; use .pb" in failure(*command)
    assert " 0.5 -6 3\n" in cuelight(*command, "--format=pb", "--dump-dir", tmp_path / "dump").stdout
    for path in (tmp_path / "output_0.pb", *tmp_path.glob("dump/**/*.pb")):
        assert numpy_helper.to_array(onnx.load_tensor(path)).tobytes() == given.tobytes()
