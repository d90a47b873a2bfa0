"""Streams, super kernels, scopes and core limits, as the command line sets them."""

import itertools
import re

import numpy as np
import pytest

from benchmarks.accuracy import TOLERANCE, relative_error, same_bits
from benchmarks.image_models import save_light_model
from benchmarks.models import random_input
from builders import floats, random_image, save_branches, save_case, save_chain, save_tensor
from programs import cuelight, failure, report, run, run_ort

PLAIN = ("--threads=1", "--streams=1", "--super-kernels=off")
AROUND_N3 = "--scope=s=n[1245]"


def scopes(result):
    """The nodes of each super kernel, by its name."""
    return {
        launch["scope"]: [node for step in launch["steps"] for node in result["schedule"][step]["nodes"]]
        for launch in result["launch_list"]
        if launch["scope"]
    }


def cuts(result):
    return [(launch["steps"][0], launch["cut"]) for launch in result["launch_list"] if launch["cut"]]


def assert_options_keep_the_bits(model, inputs, option_lists):
    expected = run(model, inputs, *PLAIN)
    assert relative_error(expected, run_ort(model, inputs)) <= TOLERANCE
    for options in option_lists:
        assert same_bits(run(model, inputs, *options, "--repeat=2"), expected), options


def combinations(streams, threads):
    for count, cores, fusing in itertools.product(streams, threads, ("auto", "off")):
        yield f"--streams={count}", f"--threads={cores}", f"--super-kernels={fusing}"


def test_eight_branches_have_the_same_bits_on_any_streams(tmp_path):
    model = save_branches(tmp_path / "model.onnx", "abcdefgh", length=3, width=128)
    for streams in range(1, 9):
        assert report("inspect", model, f"--streams={streams}", "--threads=2")["streams"] == streams
    assert_options_keep_the_bits(
        model, random_input(96, 128), combinations(["auto", *range(1, 9)], (1, 2, 3, 8))
    )


def test_inception_has_the_same_bits_on_any_streams(tmp_path):
    model = tmp_path / "model.onnx"
    inputs = {save_light_model(model, "inception_v1"): random_image(1)}
    assert report("inspect", model, "--streams=4")["streams"] == 4
    # Each count of streams meets one count of threads: all pairs would take minutes.
    pairs = zip(range(1, 9), (2, 2, 8, 3, 1, 2, 5, 8), strict=True)
    options = [both for streams, threads in pairs for both in combinations([streams], [threads])]
    assert_options_keep_the_bits(model, inputs, options)


def test_a_chain_stays_on_one_stream_and_is_one_super_kernel_unless_they_are_off(chain):
    def counts(*options):
        result = report("inspect", chain, *options)
        return [result[key] for key in ("steps", "launches", "streams", "events")]

    assert (
        counts() == counts("--streams=4") == counts("--streams=auto", "--super-kernels=auto") == [7, 1, 1, 0]
    )
    assert counts("--super-kernels=off") == [7, 7, 1, 0]


def test_a_plan_keeps_its_options_and_given_ones_replace_them(fork, tmp_path):
    def inspect(model, *options):
        result = report("inspect", model, "--threads=2", *options)
        return result["streams"], scopes(result), result["launch_list"], result["event_list"]

    plan = tmp_path / "model.plan"
    kept = {"--streams": "2", "--super-kernels": "off", "--scope": "left=^a", "--core-limit": "b=1"}

    def words(options):
        return ["--input-shape=x:20000,8", *(f"{key}={value}" for key, value in options.items())]

    cuelight("compile", fork, "-o", plan, "--threads=2", *words(kept))
    stored = inspect(plan)
    assert stored[:2] == (2, {"left": ["a0", "a1"]})
    assert stored == inspect(fork, *words(kept))
    others = {"--streams": "1", "--super-kernels": "auto", "--scope": "right=^b", "--core-limit": "a=1"}
    for key, value in others.items():
        assert inspect(plan, key, value) == inspect(fork, *words(kept | {key: value})) != stored, key


def test_scopes_are_formed_with_super_kernels_off(chain):
    result = report(
        "inspect", "--scope", "head=[01]", "--scope", "tail==|n[4-6]", chain, "--super-kernels=off"
    )
    assert scopes(result) == {"head": ["n0", "n1"], "tail": ["n4", "n5", "n6"]}
    assert (result["launches"], cuts(result)) == (4, [])


def test_an_obstacle_cuts_a_scope(chain):
    result = report("inspect", chain, AROUND_N3, "--super-kernels=off")
    assert scopes(result) == {"s_split_0_3": ["n1", "n2"], "s_split_3_6": ["n4", "n5"]}
    assert cuts(result) == [(4, "obstacle")]
    assert "'n3'" in result["launch_list"][3]["cut_detail"]
    assert cuelight("inspect", chain, AROUND_N3).stderr == ""


def test_bypass_leaves_the_scope_unfused_and_warns(chain):
    done = cuelight("inspect", chain, AROUND_N3, "--strict-scope-check=bypass")
    assert re.fullmatch(r".*warning.*'s'.*'n3'.*\n", done.stderr)
    result = report("inspect", chain, AROUND_N3, "--strict-scope-check=bypass")
    for step in (1, 2, 4, 5):
        assert result["launch_list"][result["schedule"][step]["launch"]]["steps"] == [step]
        assert (step, "bypass") in cuts(result)
    assert not re.search(r"s_split\S+ 1 step", done.stdout), "it is no super kernel"


@pytest.mark.parametrize("shape", ["[4,8]", "[n,8]"])
def test_abort_names_the_obstacle_and_writes_no_plan(tmp_path, shape):
    model, plan = save_chain(tmp_path / "model.onnx", 7, shape), tmp_path / "model.plan"
    for command in (["compile", "-o", plan], ["inspect"], ["bench"]):
        message = failure(*command, model, AROUND_N3, "--strict-scope-check=abort")
        assert "'s'" in message
        assert "'n3'" in message
    assert not plan.exists()
    cuelight("compile", model, "-o", plan, "--scope=s=n[12]", "--strict-scope-check=abort")


def test_a_scope_s_own_check_goes_before_the_general_one(chain):
    def arguments(*checks):
        labels = ["--scope=first=n[02]", "--scope=second=n[46]", "--super-kernels=off"]
        return ["inspect", chain, *labels, *(f"--strict-scope-check={check}" for check in checks)]

    assert "'n5'" in failure(*arguments("second=abort"))
    assert "'n5'" in failure(*arguments("first=bypass", "abort"))
    assert "'n1'" in failure(*arguments("abort", "second=bypass"))
    assert cuts(report(*arguments("first=bypass")))[-1] == (6, "obstacle")
    assert cuts(report(*arguments("abort", "first=bypass", "second=bypass"))) == [
        (step, "bypass") for step in (0, 2, 4, 6)
    ]


def test_a_scope_spans_streams_and_its_inner_events_are_in_memory(fork):
    options = ("--streams=2", "--scope=all=.")
    result = report("inspect", fork, *options)
    (launch,) = result["launch_list"]
    assert (launch["scope"], launch["streams"], len(launch["steps"])) == ("all", [0, 1], 6)
    assert [wait["in_memory"] for event in result["event_list"] for wait in event["waits"]] == [True, True]
    assert_options_keep_the_bits(fork, random_input(5, 8), [(*options, f"--threads={n}") for n in (1, 2, 4)])


def test_every_scope_of_two_nodes_finishes_with_the_same_bits(fork):
    pairs = itertools.combinations(["stem", "a0", "a1", "b0", "b1", "join"], 2)
    options = [
        ("--streams=2", f"--scope=s={first}|{second}", f"--threads={threads}", "--timeout=60")
        for first, second in pairs
        for threads in (1, 2)
    ]
    assert_options_keep_the_bits(fork, random_input(5, 8), options)


def test_core_limits_cap_the_matching_steps(tmp_path):
    model = save_chain(tmp_path / "model.onnx", 4, "[512,512]")
    limits = ("--threads=4", "--core-limit", "n0=1", "--core-limit", "=|n[12]=3", "--core-limit", "n3=99")
    assert [step["cores"] for step in report("inspect", model, "--threads=4")["schedule"]] == [4, 4, 4, 4]
    assert [step["cores"] for step in report("inspect", model, *limits)["schedule"]] == [1, 3, 3, 4]
    assert_options_keep_the_bits(model, {"x0": random_input(512, 512)["x"]}, [limits])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--scope=s=nowhere", "nowhere"),
        ("--scope=s=n(", "n("),
        ("--core-limit=nowhere=1", "nowhere"),
        ("--core-limit=n[=1", "n["),
        ("--scope=s=n1 --strict-scope-check=other=abort", "'other'"),
        ("--scope=s=n1 --scope=t=n[12]", "'n1'"),
    ],
)
def test_a_pattern_or_name_that_does_not_fit_the_model(chain, tmp_path, options, cause):
    for command in (["inspect"], ["compile", "-o", tmp_path / "model.plan"]):
        message = failure(*command, chain, *options.split())
        assert cause in message
        assert message.count("\n") == 1


def test_check_takes_the_options(tmp_path):
    graph = "(float[1] x) => (float[1] y, float[1] z) { [one] y = Neg(x) [two] z = Abs(x) }"
    folder = save_case(tmp_path / "case", graph, ([floats(2)], [floats(-2), floats(2)]))
    assert report("check", "--streams=2", "--scope", "s=one|two", folder)["passed"] == 1
    assert "three" in report("check", folder, "--scope=s=three", status=1)["folders"][0]["message"]


def test_each_binding_is_logged_once(fork, tmp_path):
    arguments = [
        "run",
        fork,
        "-i",
        save_tensor(tmp_path / "x.npy", np.ones((1, 8), np.float32)),
        "--streams=2",
    ]
    assert cuelight(*arguments).stderr == ""
    log = cuelight(*arguments, "--repeat=5", "--log-level=info").stderr
    bindings = re.findall(r"model '.+logical stream (\d+).+cpu.+stream (\d+)", log)
    assert [logical for logical, _ in bindings] == ["0", "1"], log
    assert len({real for _, real in bindings}) == 2


def test_a_timeout_says_what_each_stream_was_doing(tmp_path):
    model = save_branches(tmp_path / "model.onnx", "ab", length=2000, width=1024)
    x = save_tensor(tmp_path / "x.npy", np.ones((2048, 1024), np.float32))
    message = failure("run", model, "-i", x, "--streams=2", "--threads=2", "--timeout=2")
    assert "deadline" in message
    for stream in (0, 1):
        assert re.search(rf"stream {stream}\b[^\n]*'([ab]\d+|stem)'", message), message
