"""A loop writes over its carried tensor only where nothing can see the old value."""

import numpy as np
import onnxruntime
import pytest

import cuelight
from staged_models import integer, parse, ramp

ROWS, WIDTH = 40, 1024

UPDATES = {
    "rows": "at = Reshape(i, one_one)  next = ScatterND(v, at, row)",
    "added rows": 'at = Reshape(i, one_one)  next = ScatterND <reduction = "add"> (v, at, row)',
    "elements": "size = Shape(row)  at = Expand(i, size)  next = ScatterElements(v, at, row)",
    "appended": "next = Concat <axis = 0> (v, row)",
    "prepended": "next = Concat <axis = 0> (row, v)",
    "appended to itself": "front = Slice(v, zero, one)  next = Concat <axis = 0> (v, front, row)",
    "updated by itself": """count = Constant <value = int64 {39}> ()  down = Constant <value = int64 {-1}> ()
        order = Range(count, down, down)  at = Unsqueeze(order, one)  next = ScatterND(v, at, v)""",
}
# What each iteration also gives.
READS = {
    "the new value": "seen = ReduceMax(next, zero)",
    "the old value": "late = ReduceMax(next, zero)  both = Add(v, late)  seen = ReduceMax(both, zero)",
    "the old value in a later stage": """late = ReduceMax(next, zero)  where = NonZero(late)
        many = Size(where)  shift = Cast <to = 1> (many)  both = Add(v, shift)
        seen = ReduceMax(both, zero)""",
}


def loop(body, carried="v", results="next"):
    names = carried.split(", ")
    return parse(f"""(int64 n, float[?,?] x) => ({", ".join(f"float[?,?] last_{v}" for v in names)},
                                                float[?,?,?] all)
        <bool yes = {{1}}, int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[2] one_one = {{1, 1}}> {{
        {", ".join(f"last_{v}" for v in names)}, all = Loop(n, yes, {", ".join("x" for _ in names)})
        <body = body (int64 i, bool go, {", ".join(f"float[?,?] {v}" for v in names)})
            => (bool on, {", ".join(f"float[?,?] {v}" for v in results.split(", "))}, float[?,?] seen) {{
            on = Identity(go)  mean = ReduceMax(v, zero)  two = Add(mean, mean)  row = Neg(two)
            {body}
        }}>
    }}""").SerializeToString()


def check_like_ort(model, **options):
    inputs = {"n": integer(30), "x": ramp(ROWS, WIDTH)}
    expected = onnxruntime.InferenceSession(model).run(None, inputs)
    session = cuelight.InferenceSession(model, **options)
    for _ in range(2):
        for ours, theirs in zip(session.run(None, inputs), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(inputs["x"], ramp(ROWS, WIDTH))


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("update", UPDATES)
def test_an_update_gives_what_a_copy_would(update, read):
    check_like_ort(loop(f"{UPDATES[update]}  {READS[read]}"), streams=2)


@pytest.mark.parametrize("update", ["rows", "appended"])
def test_a_second_carried_name_keeps_the_old_value(update):
    body = f"{UPDATES[update]}  same = Identity(next)  seen = ReduceMin(old, zero)"
    check_like_ort(loop(body, "v, old", "next, same"))
    body = f"{UPDATES[update]}  same = Identity(v)  seen = ReduceMin(old, zero)"
    check_like_ort(loop(body, "v, old", "next, same"))


def test_two_tensors_that_grow_from_one_keep_their_own_rows():
    body = """next = Concat <axis = 0> (v, row)  other = Concat <axis = 0> (v, mean)
              seen = ReduceMin(old, zero)"""
    check_like_ort(loop(body, "v, old", "next, other"))


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("update", ["rows", "appended"])
def test_an_update_in_one_branch(update, read):
    changed = UPDATES[update].replace("next", "changed")
    body = f"""three = Constant <value = int64 {{3}}> ()  rest = Mod(i, three)  is_odd = Cast <to = 9> (rest)
        next = If(is_odd) <then_branch = a () => (float[?,?] changed) {{ {changed} }},
                           else_branch = b () => (float[?,?] same) {{ same = Identity(v) }}>"""
    check_like_ort(loop(f"{body}  {READS[read]}"))


def test_a_stacked_value_is_not_written_over():
    check_like_ort(loop(f"{UPDATES['rows']}  seen = Identity(next)"))


def test_an_update_needs_no_room_for_a_second_copy():
    # The loop starts from a tensor of the caller's, which is not counted. Copies would need two of 16 MiB.
    model = loop(f"{UPDATES['rows']}  {READS['the new value']}")
    inputs = {"n": integer(5), "x": ramp(4096, WIDTH)}
    outputs = cuelight.InferenceSession(model, memory_cap=24 << 20).run(None, inputs)
    np.testing.assert_array_equal(outputs[0], onnxruntime.InferenceSession(model).run(None, inputs)[0])
