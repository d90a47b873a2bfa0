"""The harness of `tools/dev applications` must notice a wrong result, and a run on the wrong engine."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from applications import float64
from applications.comparing import judge, worst_difference
from applications.measuring import Report
from applications.running import ApplicationError, run_once
from applications.table import table_line
from benchmarks.baselines import ORT, OURS
from benchmarks.environments import ROOT
from benchmarks.models import noise
from benchmarks.verdicts import ort_session

SCORES = np.array([0.25, 0.75], np.float32)
RESULT = {"text": "seven", "tokens": [3, 1], "boxes": np.array([4, 9]), "scores": SCORES}


def test_floats_may_differ_by_rounding() -> None:
    difference = worst_difference([RESULT | {"scores": np.nextafter(SCORES, 1)}], [RESULT])
    assert difference.matches
    assert difference.error > 0


@pytest.mark.parametrize(
    "change",
    [
        {"text": "eleven"},
        {"tokens": [3, 2]},
        {"tokens": [3]},
        {"tokens": [3.0, 1.0]},
        {"boxes": np.array([4, 10])},
        {"boxes": np.array([4, 9], np.int32)},
        {"scores": SCORES + 1e-3},
        {"scores": SCORES[None]},
        {"scores": np.array([0.25, np.nan], np.float32)},
        {"scores": None},
    ],
    ids=repr,
)
def test_a_difference_is_found_and_named(change: dict[str, object]) -> None:
    difference = worst_difference([RESULT, RESULT | change], [RESULT, RESULT])
    assert not difference.matches
    assert difference.where.startswith(f"results[1][{next(iter(change))!r}]")


def test_missing_results_do_not_match() -> None:
    assert not worst_difference([RESULT], [RESULT, RESULT]).matches
    assert not worst_difference([{"text": "seven"}], [RESULT]).matches
    assert not worst_difference([[], {}], [[], {}]).matches


def test_floats_beyond_the_tolerance_match_only_if_as_near_to_float64() -> None:
    near, far = RESULT | {"scores": SCORES + 1e-4}, RESULT | {"scores": SCORES - 1e-3}
    assert judge([near], [far], lambda: RESULT)[0]
    assert not judge([near], [far])[0]
    assert not judge([far], [near], lambda: RESULT)[0]
    assert not judge([near | {"text": "eleven"}], [far], lambda: RESULT)[0]
    assert not judge([near], [far], lambda: RESULT | {"scores": SCORES[:1]})[0]


@pytest.mark.parametrize(
    "node",
    [
        "Conv<group = 2, pads = [1, 2], strides = [2], dilations = [3]>(x, w, b)",
        "ConvTranspose<pads = [1, 0], strides = [2]>(x, w)",
        "GlobalMaxPool(x)",
    ],
)
def test_the_float64_evaluator_agrees_with_ort(tmp_path: Path, node: str) -> None:
    graph = f"test (float[2,4,11] x, float[4,2,3] w, float[4] b) => (float[?,?,?] y) {{ y = {node} }}"
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), tmp_path / "m.onnx"
    )
    feed = {"x": noise(2, 4, 11), "w": noise(4, 2, 3), "b": noise(4)}
    exact = float64.Session(tmp_path / "m.onnx").run(None, feed)
    assert worst_difference(exact, ort_session(tmp_path / "m.onnx").run(None, feed)).matches


def test_speed_is_the_median_of_the_rounds_ratios() -> None:
    seconds = {OURS: [1, 4, 2], ORT: [3, 6, 1]}
    reports = {side: [Report([1], 0.5, work, 70, {side}) for work in seconds[side]] for side in seconds}
    line = table_line("app", "identical", reports)
    assert line == "| app | identical | 500 / 500 | 2000 / 3000 | 1.50 | 0.50 to 3.00 | 70 / 70 |"


def write_script(folder: Path, package: str) -> Path:
    demo = ROOT / "tools/demo"
    (path := folder / "script.py").write_text(f"""
import numpy, {package}
from applications.measuring import measure
measure(
    lambda: {package}.InferenceSession("{demo}/digits.onnx"),
    lambda session, pixels: session.run(None, {{"pixels": pixels}})[0].argmax(1).tolist(),
    [numpy.load("{demo}/digits.npy")],
)""")
    return path


@pytest.mark.parametrize("engine", [ORT, OURS])
def test_one_script_runs_on_either_engine(tmp_path: Path, engine: str) -> None:
    report = run_once(sys.executable, engine, [write_script(tmp_path, ORT)])
    assert (report.results, report.engines) == ([list(range(10))], {engine})


def test_a_run_on_the_wrong_engine_is_refused(tmp_path: Path) -> None:
    with pytest.raises(ApplicationError, match="came from \\['cuelight'\\]"):
        run_once(sys.executable, ORT, [write_script(tmp_path, OURS)])
