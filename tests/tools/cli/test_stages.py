"""Plans, observers, deadlines, clusters and Python, for models that run in stages."""

import json
import time
from collections import Counter

import numpy as np
import pytest

import cuelight as package
from benchmarks.accuracy import same_bits
from benchmarks.tensor_files import input_arguments
from builders import floats
from clusters import on
from dumps import read_index, read_statistics, save_configuration
from programs import cuelight, failure, report, run, run_ort
from staged_models import (
    ENDLESS,
    LOOKUPS,
    MIXED,
    MIXED_INPUTS,
    ONE,
    SQUARES,
    integer,
    integers,
    parse,
    save,
)

PLACES = pytest.mark.parametrize("place", [[], ["--local-workers", "2"]], ids=["here", "on workers"])


def test_plans_threads_and_workers_give_the_same_bits(tmp_path, trio):
    model, plan = save(tmp_path, MIXED), tmp_path / "plan"
    expected = run(model, MIXED_INPUTS)
    np.testing.assert_allclose(expected[0], run_ort(model, MIXED_INPUTS)[0], atol=1e-5)
    cuelight("compile", model, "-o", plan, "--input-shape", "x:3,8")
    assert same_bits(run(plan, MIXED_INPUTS, "--threads", "1"), expected)
    for options in ([on(*trio[:2])], [on(*trio)], [on(*trio), "--placement", "replicate"]):
        assert same_bits(run(model, MIXED_INPUTS, *options, "--record", tmp_path / "trace"), expected)
    assert report("replay", tmp_path / "trace")["runs"] == 3
    assert len(report("inspect", model, on(*trio))["parts"]) == 3


@PLACES
def test_a_dump_has_each_iteration_and_each_element(tmp_path, place):
    (y, _) = run(save(tmp_path, MIXED), MIXED_INPUTS, "--dump-dir", tmp_path / "dump", *place)
    index = read_index(tmp_path / "dump")
    found = {(at["tensor"], *at.get("iteration", []), at.get("element")): np.load(at["path"]) for at in index}
    assert len(found) == len(index)
    x, w = MIXED_INPUTS.values()
    carried = np.tanh(x @ w)
    for iteration in range(3):
        np.testing.assert_allclose(found["m", iteration, None], carried @ w, atol=1e-5)
        carried = carried @ w + x
        np.testing.assert_allclose(found["next", iteration, None], carried, atol=1e-5)
        assert same_bits([found["whole", iteration]], [found["next", iteration, None]])
    assert same_bits([found["y", None]], [y])
    assert {"repeat", "find", "join"} <= {line["node"] for line in index}


def test_statistics_and_diff_tell_iterations_apart(tmp_path):
    model = save(tmp_path, SQUARES)
    configuration = save_configuration(
        tmp_path / "acl.json",
        dump_path=str(tmp_path / "stats"),
        dump_data="stats",
        dump_list=[{"layer": ["multiply"]}],
    )
    run(model, {"n": integer(3), "x": floats(2, 1)}, "--dump", configuration)
    rows = read_statistics(tmp_path / "stats")
    assert [(row["iteration"], float(row["Max"])) for row in rows] == [("[0]", 4), ("[1]", 16), ("[2]", 256)]

    # The difference doubles with each square, and passes the tolerance in the third.
    for name, x in (("a", 1), ("b", 1.0002)):
        run(model, {"n": integer(5), "x": floats(x, 1)}, "--dump-dir", tmp_path / name)
    text = cuelight("diff", tmp_path / "a", tmp_path / "b", "--tolerance", "1e-3", status=3).stdout
    assert "'square@2'" in text


@PLACES
@pytest.mark.parametrize("check", ["--check-overflow", "--check-overflow=fast"])
def test_an_overflow_is_blamed_once_with_its_iteration(tmp_path, check, place):
    model = save(tmp_path, SQUARES)

    def overflows(x, status):
        inputs = input_arguments({"n": integer(5), "x": floats(1, x)}, tmp_path)
        found = report("run", model, *inputs, check, *place, status=status)["overflows"]
        return [(origin["node"], origin["iteration"], origin["index"]) for origin in found]

    assert overflows(1e6, 3) == [("multiply", [2], 1)]
    assert overflows(np.nan, 3) == [("x", [], 1)]
    assert overflows(2, 0) == []


@PLACES
def test_a_failure_in_a_loop_is_dumped_and_replayed(tmp_path, place):
    configuration = save_configuration(
        tmp_path / "acl.json", dump_path=str(tmp_path / "dump"), dump_scene="lite_exception"
    )
    inputs = input_arguments({"ids": integers(0, 7, 1)}, tmp_path)
    done = cuelight("run", save(tmp_path, LOOKUPS), *inputs, "--dump", configuration, *place, status=1)
    assert "in iteration 1 of node 'repeat' (Loop): node 'look' (Gather)" in done.stderr
    exception = json.loads(next(tmp_path.rglob("exception.json")).read_text())
    assert (exception["node"], exception["iteration"]) == ("look", [1])
    assert [np.load(line["path"]) for line in read_index(tmp_path / "dump") if line["tensor"] == "id"] == [7]
    again = cuelight("replay", next(tmp_path.rglob("exception.trace")), status=1)
    assert "in iteration 1 of node 'repeat'" in again.stdout + again.stderr


@PLACES
def test_a_profile_has_a_step_for_each_iteration(tmp_path, place):
    run(save(tmp_path, MIXED), MIXED_INPUTS, "--profile", tmp_path / "profile.json", *place)
    events = json.loads((tmp_path / "profile.json").read_text())["traceEvents"]
    steps = Counter(event["name"] for event in events if event.get("cat") == "step")
    assert (steps["project"], steps["mix"], steps["last"]) == (1, 3, 1)


def test_inspect_shows_each_stage_once(tmp_path):
    shown = report("inspect", save(tmp_path, MIXED))
    stages = {node: step["stage"] for step in shown["schedule"] for node in step["nodes"]}
    assert shown["has_stages"]
    assert [stages[node] for node in ("project", "mix", "step", "again", "last")] == [0, 1, 1, 2, 3]
    assert sum("mix" in step["nodes"] for step in shown["schedule"]) == 1


def test_only_a_tensor_of_the_main_graph_can_be_an_output(tmp_path):
    model, inputs = save(tmp_path, SQUARES), {"n": integer(2), "x": floats(2, 3)}
    assert run(model, inputs, "--outputs", "last")[0].tolist() == [16, 81]
    assert "'square' is inside a subgraph" in failure("inspect", model, "--outputs", "square")


@PLACES
@pytest.mark.parametrize("op", ["Neg", "Identity"], ids=["with a stage", "with none"])
def test_an_endless_loop_ends_at_the_deadline(tmp_path, op, place):
    inputs = input_arguments({"x": ONE}, tmp_path)
    assert "deadline of 0.2 s" in failure(
        "run", save(tmp_path, ENDLESS % op), *inputs, "--timeout", "0.2", *place
    )


@pytest.mark.parametrize("op", ["Neg", "Identity"], ids=["with a stage", "with none"])
def test_an_endless_loop_can_be_cancelled(op):
    session = package.InferenceSession(parse(ENDLESS % op).SerializeToString())
    options = package.RunOptions()
    pending = session.submit(None, {"x": ONE}, options)
    time.sleep(0.05)
    options.terminate = True
    with pytest.raises(package.CancelledError):
        pending.result()


def test_sequences_in_files(tmp_path):
    model = save(tmp_path, "(float[3,2] x) => (seq(float[]) y) { y = SplitToSequence <keepdims = 0> (x) }")
    x = floats(1, 2, 3, 4, 5, 6).reshape(3, 2)
    inputs = input_arguments({"x": x}, tmp_path)
    assert "y: a sequence of 3 tensors" in cuelight("run", model, *inputs, "-o", tmp_path / "npy").stdout
    assert [np.load(tmp_path / f"npy/output_0.{row}.npy").tolist() for row in range(3)] == x.tolist()
    cuelight("run", model, *inputs, "-o", tmp_path, "--format", "pb")
    model = save(tmp_path, "(seq(float[]) s) => (float[6] y) { y = ConcatFromSequence <axis = 0> (s) }")
    cuelight("run", model, "-i", tmp_path / "output_0.pb", "-o", tmp_path)
    assert np.load(tmp_path / "output_0.npy").tolist() == x.ravel().tolist()
    assert "but the model takes sequence(float32" in failure("run", model, "-i", tmp_path / "output_0.npy")


def test_python_takes_lists_and_none_and_shares_no_memory():
    text = """(seq(float[]) s, optional(float[1]) o, float[1] x)
        => (seq(float[]) y, optional(float[1]) p, float[1] z)
        <int64 zero = {0}, float[1] w = {5}> {
        y = SequenceInsert(s, x)  p = Identity(o)  ws = SequenceConstruct(w)  z = SequenceAt(ws, zero) }"""
    session = package.InferenceSession(parse(text).SerializeToString())
    assert [port.type for port in session.get_inputs()][:2] == [
        "seq(tensor(float))",
        "optional(tensor(float))",
    ]
    for o in (None, ONE):
        y, p, z = session.run(None, {"s": [floats(1, 2), [3]], "o": o, "x": floats(4)})
        assert ([part.tolist() for part in y], p, z) == ([[1, 2], [3], [4]], o, 5)
        assert p is None or not np.shares_memory(p, o)
        z[0] = 0
    with pytest.raises(package.InvalidError, match="takes a list"):
        session.run(None, {"s": ONE, "x": ONE})


def test_a_recurrent_layer_sees_the_deadline_between_its_time_steps(tmp_path):
    """It is one slice of hours."""
    text = """(float[1,1,1] x) => (float[1,1,4096] y) <int64[3] long = {20000000, 1, 1},
        int64[3] in = {1, 4096, 1}, int64[3] square = {1, 4096, 4096}> {
        xs = Expand(x, long)  w = ConstantOfShape(in)  r = ConstantOfShape(square)
        [layer] "", y = RNN <hidden_size = 4096> (xs, w, r) }"""
    inputs = input_arguments({"x": ONE.reshape(1, 1, 1)}, tmp_path)
    assert "deadline of 1 s" in failure("run", save(tmp_path, text), *inputs, "--timeout", "1")


def test_tensors_of_one_name_in_two_subgraphs_stay_apart():
    loop = """Loop(n, yes, %s) <body = body (int64 i, bool go, float[1] v) => (bool on, float[1] r) {
        on = Identity(go)  r = Add(v, v) }>"""
    head = "(float[1] x) => (float[1] y) <bool yes = {1}, int64 n = {1}>"
    session = package.InferenceSession(
        parse(f"{head} {{ [a] h = {loop % 'x'} [b] y = {loop % 'h'} }}").SerializeToString()
    )
    with session.collect() as seen:
        session.run(None, {"x": ONE})
    assert (seen.result[0]["r@0"], seen.result[0]["b/body/r@0"]) == (2, 4)


def test_a_sequence_and_an_optional_as_states():
    text = """(seq(float[]) s, optional(float[1]) o, float[1] x)
        => (seq(float[]) t, optional(float[1]) p, bool had) {
        t = SequenceInsert(s, x)  p = Optional(x)  had = OptionalHasElement(o) }"""
    session = package.InferenceSession(
        parse(text).SerializeToString(), states={"s": ("t", []), "o": ("p", None)}
    )
    assert [session.run(None, {"x": floats(x)})[0] for x in (1, 2)] == [False, True]
    assert session.states["s"].read() == [1, 2]


def test_a_nan_in_a_weight_is_found_where_a_node_between_stages_reads_it(tmp_path):
    text = """(float[1] x) => (float[3] y) <float[2] w = {1, nan}> {
        [list] s = SequenceConstruct(x, w)  j = ConcatFromSequence <axis = 0> (s)  y = Neg(j) }"""
    inputs = input_arguments({"x": ONE}, tmp_path)
    found = report("run", save(tmp_path, text), *inputs, "--check-overflow", status=3)["overflows"]
    assert [(it["node"], it["reader"], it["index"]) for it in found] == [("w", "list", 1)]


@pytest.mark.parametrize(
    ("nodes", "cause"), [("project|last", "another stage"), ("find", "between two stages")]
)
def test_a_strict_scope_cannot_leave_its_stage(tmp_path, nodes, cause):
    options = ("inspect", save(tmp_path, MIXED), "--scope", f"s=^({nodes})$")
    cuelight(*options)
    assert cause in failure(*options, "--strict-scope-check", "abort")
