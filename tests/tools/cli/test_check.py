"""`cuelight check`."""

import numpy as np
import pytest

from builders import floats, save_case
from programs import cuelight, report

SUBTRACT = "(float[1] a, float[1] b) => (float[1] y) { y = Sub(a, b) }"
RIGHT = ([floats(5), floats(2)], [floats(3)])
WRONG = ([floats(5), floats(2)], [floats(4)])
EXIT_STATUS = {"passed": 0, "wrong": 3, "refused": 1, "error": 1}


def assert_status(folder, status):
    """Returns the message."""
    (result,) = report("check", folder, status=EXIT_STATUS[status])["folders"]
    assert result["status"] == status
    return result["message"]


@pytest.mark.parametrize(
    ("actual", "expected", "status"),
    [
        (floats(1000.9, 9e-8), floats(1000, 0), "passed"),
        (floats(1001.1), floats(1000), "wrong"),
        (floats(2e-7), floats(0), "wrong"),
        (floats(np.nan, np.inf, -np.inf), floats(np.nan, np.inf, -np.inf), "passed"),
        (floats(np.nan), floats(1), "wrong"),
        (floats(1), floats(np.nan), "wrong"),
        (floats(1), floats(np.inf), "wrong"),
        (floats(-np.inf), floats(np.inf), "wrong"),
        (floats(1, 2), floats([1, 2]), "wrong"),
        (floats(1), np.array([1.0]), "wrong"),
        (np.array([2**60]), np.array([2**60]), "passed"),
        (np.array([2**60]), np.array([2**60 + 1]), "wrong"),
    ],
)
def test_comparison(tmp_path, actual, expected, status):
    kind = "float" if actual.dtype == np.float32 else "int64"
    graph = f"({kind}[n] x) => ({kind}[n] y) {{ y = Identity(x) }}"
    assert_status(save_case(tmp_path / "case", graph, ([actual], [expected])), status)


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ('{"rtol": 0.3}', "passed"),
        ('{"atol": 1.5}', "passed"),
        ('{"rtol": 0.1, "atol": 0.1}', "wrong"),
        ('{"rtol": "loose"}', "error"),
        ("{", "error"),
    ],
)
def test_tolerances_of_the_folder(tmp_path, settings, status):
    folder = save_case(tmp_path / "case", SUBTRACT, WRONG)
    (folder / "data.json").write_text(settings)
    assert_status(folder, status)


def test_inputs_match_by_name_and_override_defaults(tmp_path):
    graph = "(float[1] a, float[1] b = {1}) => (float[1] y) { y = Sub(a, b) }"
    default = ([floats(5)], [floats(4)])
    override = ([(floats(2), "b"), (floats(5), "a")], [floats(3)])
    assert_status(save_case(tmp_path / "case", graph, default, override), "passed")


def test_files_go_in_the_order_of_their_numbers(tmp_path):
    names = [f"x{index}" for index in range(12)]
    ports = ", ".join(f"float[1] {name}" for name in names)
    graph = f"({ports}) => (float[12] y) {{ y = Concat <axis = 0> ({', '.join(names)}) }}"
    data_set = ([floats(index) for index in range(12)], [floats(*range(12))])
    assert_status(save_case(tmp_path / "case", graph, data_set), "passed")


def test_every_data_set_counts(tmp_path):
    message = assert_status(save_case(tmp_path / "case", SUBTRACT, RIGHT, WRONG), "wrong")
    assert message == "test_data_set_1: output 'y': 1 of 1 values differ; at [0] got 3, expected 4"


def test_nothing_to_compare_is_no_pass(tmp_path):
    assert "test_data_set" in assert_status(save_case(tmp_path / "no data", SUBTRACT), "error")
    assert "output" in assert_status(save_case(tmp_path / "no outputs", SUBTRACT, (RIGHT[0], [])), "error")
    assert "No such file" in assert_status(tmp_path / "absent", "error")


def test_prints_a_line_for_each_folder_and_a_total(tmp_path):
    folders = [
        save_case(tmp_path / "a", SUBTRACT),
        save_case(tmp_path / "b", SUBTRACT.replace("Sub", "com.example.Warp"), RIGHT),
        save_case(tmp_path / "c", SUBTRACT, WRONG),
        save_case(tmp_path / "d", SUBTRACT, RIGHT),
    ]
    lines = cuelight("check", *folders, status=3).stdout.splitlines()
    assert [line.split()[0] for line in lines[:-1]] == ["error", "refused", "wrong", "passed"]
    assert lines[1].count(str(folders[1])) == 1
    assert lines[-1] == "1 passed, 1 wrong, 1 refused, 1 error"
    assert "Warp" in cuelight("check", folders[1], status=1).stderr


def test_a_folder_of_cases_stands_for_them(tmp_path):
    save_case(tmp_path / "b", SUBTRACT, WRONG)
    save_case(tmp_path / "a", SUBTRACT, RIGHT)
    (tmp_path / "README.md").write_text("Two cases.")
    found = [(case["folder"], case["status"]) for case in report("check", tmp_path, status=3)["folders"]]
    assert found == [(str(tmp_path / "a"), "passed"), (str(tmp_path / "b"), "wrong")]
