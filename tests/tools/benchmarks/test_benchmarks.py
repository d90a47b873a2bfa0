"""The parts of tools/bench that its verdict rests on."""

import dataclasses
import math
import sys
from pathlib import Path

import onnx
import onnxruntime
import pytest

from benchmarks import traffic
from benchmarks.accuracy import TOLERANCE, relative_error
from benchmarks.baselines import OPENVINO, ORT, OURS, Result, measure
from benchmarks.cluster import SCENARIOS
from benchmarks.command import cuelight
from benchmarks.comparisons import COMPARISONS
from benchmarks.compiling import graph_size
from benchmarks.limits import Work, peak_per_second, work_of
from benchmarks.operators import loop_iteration, single_operator
from benchmarks.results_table import summary, table_line
from benchmarks.rounds import Settings, take_turns
from benchmarks.rows import ROWS
from benchmarks.traffic_inputs import TRAFFIC
from benchmarks.variants import compare, median_interval
from builders import floats
from programs import report, run, run_ort


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        (floats(2, -8), floats(1, -8), 1 / 8),
        (floats(0), floats(0), 0),
        (floats(1), floats(0), math.inf),
        (floats(math.nan, 1), floats(1, 1), math.inf),
        (floats([1]), floats(1), math.inf),
    ],
)
def test_relative_error_is_that_of_the_worst_output(actual, expected, error):
    assert relative_error([floats(100), actual], [floats(100), expected]) == error


@pytest.mark.parametrize("task", ["run", "start"])
def test_a_row_is_measured_on_both_engines(task):
    row = dataclasses.replace(ROWS["one-node"], task=task)
    result = measure(row, sys.executable, [ORT], threads=1, rounds=1, seconds=0.01)
    assert result.outputs_match
    assert result.versions[ORT] == onnxruntime.__version__
    assert result.speed(ORT) == result.ms[ORT][0] / result.ms[OURS][0]


def test_a_varied_row_gives_each_round_new_shapes_and_its_memory(minilm):
    result = measure(traffic.ROWS["varied-sentences"], sys.executable, [ORT], threads=1, rounds=2, seconds=0)
    assert result.outputs_match
    assert len(result.growth_mb[OURS]) == len(result.growth_mb[ORT]) == 2
    result = dataclasses.replace(result, growth_mb={OURS: [1, 2, 3, 4, 5, 6, 7, 8], ORT: [9]})
    assert "| 2, 4, 6, 8 | 9, 9, 9, 9 |" in traffic.table_line("varied-sentences", result)


@pytest.mark.parametrize("name", TRAFFIC)
def test_no_shape_of_a_varied_row_recurs_while_it_is_cached(name):
    assert len({next(iter(TRAFFIC[name](run).values())).shape for run in range(100)}) == 100


def test_the_work_of_mobilenet_is_the_published_one():
    work, peak = work_of(ROWS["mobilenet_v2"]), peak_per_second(1)
    assert work.multiply_adds == pytest.approx(300e6, rel=0.01)
    assert work.bytes == pytest.approx(4 * 3.47e6, rel=0.01)
    assert min(peak.multiply_adds, peak.bytes) > 0


def test_the_table_tells_a_miss_and_a_wrong_answer():
    times = {OURS: [2, 4, 2], ORT: [2, 2, 6], OPENVINO: [4, 8, 4]}
    result = Result({}, times, {OURS: 10, ORT: 20}, 0.5, False)
    line = table_line("vit", result, Work(1e6, 1e5), Work(1e9, 1e9))
    assert (
        line == "| vit | 2 | 1.00 | 0.50 to 3.00 | 1.15, missed | 2.00 | 50% | 5% | 10 / 20 | 5e-01 WRONG |"
    )
    faster = dataclasses.replace(result, ms=times | {OURS: [0.5, 1, 0.5]})
    assert "2.00 over ORT, 4.00 over OpenVINO" in summary(
        {"vit": result, "resnet50": faster, "one-node": faster}
    )


def test_the_order_is_reversed_every_round():
    assert "".join(take_turns("abc", rounds=3)) == "abccbaabc"


# The ranks are those of the sign test's tables.
@pytest.mark.parametrize(
    ("count", "ranks"), [(1, (1, 1)), (8, (1, 8)), (9, (2, 8)), (20, (6, 15)), (40, (14, 27))]
)
def test_the_interval_of_a_median(count, ranks):
    assert median_interval(range(count, 0, -1)) == ranks


def test_neither_engine_shortens_the_chain(tmp_path):
    model = ROWS["chain-1000"].model()
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    assert len(onnx.load(options.optimized_model_filepath).graph.node) == 1000
    assert report("inspect", model)["steps"] == 1000


def test_no_step_of_the_branches_is_split_between_cores():
    result = report("inspect", COMPARISONS["streams-branches"].row.model(), "--threads=2", "--streams=1")
    assert {step["cores"] for step in result["schedule"]} == {1}


@pytest.mark.parametrize(
    "row", [ROWS["chain-1000"], COMPARISONS["streams-branches"].row], ids=["chain", "branches"]
)
def test_a_generated_model_matches_ort_and_its_answer_depends_on_its_input(row):
    expected = run_ort(row.model(), row.inputs())
    assert relative_error(run(row.model(), row.inputs()), expected) <= TOLERANCE
    assert relative_error(run_ort(row.model(), {"x": -row.inputs()["x"]}), expected) > 100 * TOLERANCE


def test_a_variant_gets_an_empty_folder_at_each_timing(monkeypatch):
    calls = []

    def spy(*arguments):
        traces = [Path(word.split("=")[1]) for word in map(str, arguments) if word.startswith("--record=")]
        assert not any(trace.exists() for trace in traces)
        shown = cuelight(*arguments)
        assert all(trace.exists() for trace in traces)
        calls.extend(traces)
        return shown

    monkeypatch.setattr("benchmarks.variants.cuelight", spy)
    comparison = dataclasses.replace(COMPARISONS["record-resnet50"], row=ROWS["one-node"])
    assert compare(comparison, threads=1, rounds=2, seconds=0.01).outputs_match
    assert len(calls) == 3
    assert not any(trace.exists() for trace in calls)


def test_gains_are_ratios_of_speeds_within_a_round():
    def measure_once(name):
        outcome = compare(COMPARISONS[name], threads=1, rounds=1, seconds=0.01)
        assert outcome.outputs_match
        return [gain.median for gain in outcome.gains], {key: one for key, (one,) in outcome.timings.items()}

    gains, timings = measure_once("super-kernels")
    assert gains == pytest.approx([timings["off"].median_ms / timings["auto"].median_ms])
    gains, timings = measure_once("streams-branches")
    auto, one, two, pair, single = (timing.runs_per_s for timing in timings.values())
    assert gains == pytest.approx([two / one, auto / one, pair / single, two / one / (pair / single)])


def test_the_split_row_has_the_bits_of_one_process():
    comparison = dataclasses.replace(COMPARISONS["cluster-split"], row=ROWS["chain-1000"])
    outcome = compare(comparison, threads=1, rounds=1, seconds=0.01)
    split, replicated, alone = (timing.runs_per_s for (timing,) in outcome.timings.values())
    assert outcome.outputs_match
    assert [gain.median for gain in outcome.gains] == pytest.approx([split / alone, replicated / alone])


def test_a_soak_checks_its_answers_and_reads_each_process_twice():
    findings = SCENARIOS["cluster-soak"](Settings(rounds=1, seconds=0.01, soak_runs=5000))
    assert findings.outputs_match
    early, late = (list(findings.figures.values())[at::2] for at in (0, 1))
    assert len(early) == len(late) == 4
    assert all(0 < after < before + 5 for (before,), (after,) in zip(early, late, strict=True))


def test_a_single_operator_is_timed_in_each_round_and_checked():
    findings = single_operator(Settings(rounds=2, seconds=0.01, soak_runs=10))
    assert findings.outputs_match
    assert [len(times) for times in findings.figures.values()] == [2, 2]


def test_a_loop_and_large_graphs_are_timed():
    settings = Settings(rounds=1, seconds=0.01, soak_runs=10)
    figures = loop_iteration(settings).figures | graph_size(settings, sizes=[400]).figures
    assert len(figures) == 7
    assert all(values[0] > 0 for values in figures.values())
